from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf

from cifar10.optim import rules
from cifar10.optim.schedules import learning_rate
from cifar10.recipes import get_recipe
from cifar10.state import TrainState

CLASSIC = get_recipe("classic")


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("sgd", lambda: keras.optimizers.SGD(0.1, momentum=0.9, nesterov=True)),
        ("adam", lambda: keras.optimizers.Adam(0.1, beta_2=0.99, epsilon=1e-8)),
    ],
)
def test_rules_equal_kerass(name, reference):
    recipe, optimizer = replace(CLASSIC, optimizer=name, momentum=0.9), reference()
    ours, theirs = tf.Variable(tf.ones(5)), keras.Variable(np.ones(5, np.float32))
    slots = {slot: tf.Variable(tf.zeros(5)) for slot in rules.slot_names(recipe)}
    for step, gradient in enumerate(tf.random.stateless_normal((4, 5), [0, 0])):
        rules.RULES[name](ours, gradient, slots, rules.Moment(recipe, 0.1, tf.constant(step)))
        optimizer.apply([gradient], [theirs])
    np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)


def test_orthogonalize_keeps_directions_and_evens_out_their_strengths():
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(20, 4)), False)
    matrix = (left * [10, 5, 1, 0.5]) @ right
    result = left.T @ rules.orthogonalize(tf.constant(matrix, tf.float32)).numpy() @ right.T
    np.testing.assert_allclose(result, np.diag(np.diag(result)), atol=1e-4)
    assert all(0.65 < strength < 1.25 for strength in np.diag(result))


@pytest.mark.parametrize("batch_size", [128, 1024])
def test_the_staircase_counts_images(batch_size):
    recipe = replace(CLASSIC, batch_size=batch_size)
    rates = [learning_rate(recipe, seen, 1000, 10**7) for seen in (0, 349_999, 350_000, 700_000)]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 0.001])


def test_the_linear_schedule_rises_holds_and_falls():
    recipe = replace(CLASSIC, schedule="linear", warm_up=0.1, hold=0.5, batch_size=10)
    rates = [learning_rate(recipe, seen, 50, 1000) for seen in (0, 90, 500, 750, 990)]
    assert rates == pytest.approx([0.01, 0.1, 0.1, 0.05, 0.002])


def test_averages_follow_the_originals_decay():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    state, weight, average = TrainState(model, CLASSIC), 0, 0
    for step in range(3):
        state.update({"dense/bias": tf.constant([-1.0])}, {}, tf.constant(1.0))
        weight, decay = weight + 1, (1 + step) / (10 + step)
        average = decay * average + (1 - decay) * weight
    assert state.averages["dense/bias"].numpy() == pytest.approx([average])
