import keras
import numpy as np
import pytest
import tensorflow as tf

from cifar10 import get_recipe
from cifar10.models import build_model, convolution, fourier, winograd
from cifar10.models.convolution import Convolution, direct_convolution
from cifar10.models.precision import set_precision


def outputs_and_gradients(convolve, maps, kernel):
    with tf.GradientTape() as tape:
        tape.watch([maps, kernel])
        outputs = convolve(maps, kernel)
    upstream = tf.random.stateless_normal(outputs.shape, [0, 3])
    return outputs, *tape.gradient(outputs, [maps, kernel], upstream)


@pytest.mark.parametrize(
    ("convolve", "tolerance"),
    [(direct_convolution, 1e-5), (fourier.convolve, 1e-5), (winograd.convolve, 3e-4)],
    ids=["direct", "fourier", "winograd"],
)
@pytest.mark.parametrize(
    ("height", "width", "size", "pad"),
    [
        (12, 12, 5, 2),
        (15, 16, 3, 1),
        (15, 11, 2, 0),
        (7, 7, 3, 1),
        (7, 7, 2, 0),
        (6, 9, 3, 0),
        (5, 2, 3, 1),
        (2, 2, 5, 2),
        (1, 1, 3, 1),
    ],
)
def test_outputs_and_gradients_are_tensorflows(convolve, tolerance, height, width, size, pad):
    maps = tf.random.stateless_normal([3, height, width, 4], [0, 1])
    kernel = tf.random.stateless_normal([size, size, 4, 6], [0, 2])
    found = outputs_and_gradients(lambda x, k: convolve(x, k, pad), maps, kernel)
    expected = outputs_and_gradients(
        lambda x, k: tf.nn.conv2d(x, k, 1, "SAME" if pad else "VALID"), maps, kernel
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())


def test_waves_in_bfloat16_stay_within_two_percent():
    maps = tf.random.stateless_normal([8, 7, 7, 64], [0, 1])
    kernel = tf.random.stateless_normal([3, 3, 64, 64], [0, 2])

    def rounded(maps, kernel):
        outputs = fourier.convolve(tf.cast(maps, tf.bfloat16), tf.cast(kernel, tf.bfloat16), 1)
        return tf.cast(outputs, tf.float32)

    found = outputs_and_gradients(rounded, maps, kernel)
    expected = outputs_and_gradients(lambda x, k: tf.nn.conv2d(x, k, 1, "SAME"), maps, kernel)
    for ours, theirs in zip(found, expected, strict=True):
        assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


@pytest.fixture
def methods(monkeypatch):
    """Trace a network, and spell the methods that its layers choose: d, f or w for each."""
    letters = {direct_convolution: "d", fourier.convolve: "f", winograd.convolve: "w"}
    chosen, choose = [], convolution.cheapest_method

    def noted(*arguments):
        chosen.append(choose(*arguments))
        return chosen[-1]

    def trace(recipe, side, training=True, policy="float32", batch=4):
        model = build_model(get_recipe(recipe), (side, side), 10)
        set_precision(model, policy)
        monkeypatch.setattr(convolution, "cheapest_method", noted)
        call = tf.function(lambda images: model(images, training=training), autograph=False)
        call.get_concrete_function(tf.TensorSpec([batch, side, side, 3]))
        return "".join(letters[method] for method in chosen)

    return trace


@pytest.mark.parametrize(
    ("recipe", "side", "expected"),
    [
        ("classic", 24, "dw"),
        ("quick", 32, "ddwwf"),
        ("accurate", 32, "dwwwwf"),
        ("quick", 448, "ddddw"),
    ],
)
def test_only_small_maps_take_a_short_cut(methods, recipe, side, expected):
    assert methods(recipe, side) == expected


def test_bfloat16_has_too_few_digits_for_winograd(methods):
    assert methods("quick", 32, policy="mixed_bfloat16") == "ddfff"


@pytest.mark.parametrize(
    ("case", "expected"),
    [({"training": False}, ""), ({"policy": "mixed_float16"}, "dd"), ({"batch": None}, "dd")],
    ids=str,
)
def test_short_cuts_are_for_training_at_a_known_size_and_not_in_float16(methods, case, expected):
    assert methods("classic", 24, **case) == expected


def test_gpus_keep_their_own_convolution(methods, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [f"a {kind}"])
    assert methods("classic", 24) == "dd"


def test_a_kernel_wider_than_any_tile_still_trains():
    maps = tf.random.stateless_normal([2, 7, 7, 64], [0, 1])
    layer = Convolution(64, 11, padding="same")
    np.testing.assert_allclose(layer(maps, training=True), layer(maps), atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"strides": 2}, {"dilation_rate": 2}, {"kernel_size": 2}, {"kernel_size": (3, 1)}, {}],
    ids=str,
)
def test_the_layer_takes_all_that_conv2d_takes(options):
    options = {"filters": 4, "kernel_size": 3, "padding": "same"} | options
    maps = tf.random.stateless_normal([2, 7, 7, 4], [0, 1])
    ours, theirs = Convolution(**options), keras.layers.Conv2D(**options)
    expected = theirs(maps)
    ours.build(maps.shape)
    ours.set_weights(theirs.get_weights())
    np.testing.assert_allclose(ours(maps, training=True), expected, atol=1e-5)
