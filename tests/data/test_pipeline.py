from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from cifar10.data import augmentation
from cifar10.data.dataset import Split
from cifar10.data.pipeline import training_batches
from cifar10.data.preprocessing import Preprocessing
from cifar10.recipes import get_recipe

IMAGES = np.random.default_rng(0).integers(256, size=(10, 32, 32, 3), dtype=np.uint8)
SPLIT = Split.of(IMAGES, np.arange(10, dtype=np.int32))
CLASSIC = replace(get_recipe("classic"), batch_size=4)
UNSCALED = replace(get_recipe("quick"), batch_size=10, early_scales=(), shift=0)


def batches(recipe, steps, seed=0, share=slice(None)):
    preprocessing = Preprocessing.fit(recipe, SPLIT)
    return list(
        training_batches(SPLIT, recipe, preprocessing, seed, steps, share).as_numpy_iterator()
    )


def stream(*arguments, **options):
    return [np.concatenate(part) for part in zip(*batches(*arguments, **options), strict=True)]


def test_every_epoch_shows_every_image_once_in_a_new_order():
    first, second = stream(CLASSIC, range(5))[1].reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10)) and first != second


def test_an_image_depends_only_on_the_seed_and_its_position():
    whole = stream(CLASSIC, range(6))[0]
    np.testing.assert_array_equal(stream(replace(CLASSIC, batch_size=6), range(4))[0], whole)
    np.testing.assert_array_equal(stream(CLASSIC, range(3, 6))[0], whole[12:])
    np.testing.assert_array_equal(stream(CLASSIC, range(1, 2), share=slice(1, 3))[0], whole[5:7])
    assert not np.allclose(stream(CLASSIC, range(6), seed=1)[0], whole)


@pytest.mark.parametrize(("mirror", "expected"), [("alternating", [1] * 10), ("none", [0] * 10)])
def test_how_often_two_epochs_mirror_each_image(mirror, expected):
    plain = Preprocessing.fit(UNSCALED, SPLIT)(IMAGES).numpy()
    mirrored = [0] * 10
    for image, label in zip(*stream(replace(UNSCALED, mirror=mirror), range(2)), strict=True):
        if not np.allclose(image, plain[label], atol=1e-5):
            np.testing.assert_allclose(image[:, ::-1], plain[label], atol=1e-5)
            mirrored[label] += 1
    assert mirrored == expected


def test_early_images_are_smaller():
    recipe = replace(UNSCALED, early_scales=((0.25, 0.1), (0.5, 0.75)))
    assert [images.shape[1] for images, _ in batches(recipe, range(4))] == [16, 24, 32, 32]


def test_crops_reach_both_corners_and_shifts_reflect():
    where = np.array([[0, 0], [0.999, 0.999]])
    first, last = augmentation.random_crop(IMAGES[:2], (24, 24), 0, where)
    assert (first == IMAGES[0, :24, :24]).all() and (last == IMAGES[1, 8:, 8:]).all()
    shifted = augmentation.random_crop(IMAGES[:2], (32, 32), 2, where)[0]
    assert (shifted[2:, 2:] == IMAGES[0, :30, :30]).all() and (
        shifted[0, 2:] == IMAGES[0, 2, :30]
    ).all()


def test_colors_change_as_with_tf_image():
    images = IMAGES[:1].astype(np.float32)
    expected = tf.image.adjust_contrast(tf.image.adjust_brightness(images, 20), 0.4)
    ours = augmentation.adjust_colors(images, tf.constant([20.0]), tf.constant([0.4]))
    np.testing.assert_allclose(ours, expected, atol=1e-3)


def test_no_autotuning_thread_is_left_to_wait_for_at_the_end():
    dataset = training_batches(SPLIT, CLASSIC, Preprocessing.fit(CLASSIC, SPLIT), 0, range(1))
    assert dataset.options().autotune.enabled is False
