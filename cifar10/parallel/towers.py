"""Data-parallel training by hand: each tower takes a shard of the batch, and the CPU averages.

Tutorial: docs/tutorial.md#training-a-model-using-multiple-gpu-cards
"""

from collections.abc import Callable
from typing import NamedTuple

import keras
import tensorflow as tf

from cifar10.models.variables import Tensors, call_with
from cifar10.parallel.shards import Tower
from cifar10.state import TrainState, all_finite


class TowerResult(NamedTuple):
    loss: tf.Tensor
    gradients: Tensors  # frozen and unused weights have none
    statistics: Tensors  # batch norm's moving mean and variance, after this shard
    finite: tf.Tensor


class StepResult(NamedTuple):
    losses: tf.Tensor  # [towers]
    finite: tf.Tensor  # [towers]: whether each tower's gradients were
    gradients: Tensors  # averaged


TowerFunction = Callable[[Tensors, tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor], TowerResult]


def train_step(
    state: TrainState,
    towers: list[Tower],
    compute: TowerFunction,
    images: tf.Tensor,
    labels: tf.Tensor,
    rate: tf.Tensor,
) -> StepResult:
    """Make one update from one global batch: images [batch, height, width, 3], labels [batch]."""
    results = [run_tower(state, tower, compute, images, labels) for tower in towers]

    # The towers meet here. Nothing above depends on another tower, so they all run at once.
    with tf.device("/CPU:0"):
        gradients = average_gradients([result.gradients for result in results], towers)
        statistics = average_gradients([result.statistics for result in results], towers)
        state.update(gradients, statistics, rate)
    losses = tf.stack([result.loss for result in results])
    return StepResult(losses, tf.stack([result.finite for result in results]), gradients)


def run_tower(
    state: TrainState, tower: Tower, compute: TowerFunction, images: tf.Tensor, labels: tf.Tensor
) -> TowerResult:
    """Send the shared weights and one shard to a tower's device, and compute there."""
    shard = images[tower.shard], labels[tower.shard]
    weights = {name: tf.convert_to_tensor(weight) for name, weight in state.weights.items()}
    seed, loss_scale = tower.seed(state.step), tf.convert_to_tensor(state.loss_scale)
    with tf.device(tower.device), tf.name_scope(f"tower_{tower.index}"):
        return compute(weights, *shard, seed, loss_scale)


def average_gradients(per_tower: list[Tensors], towers: list[Tower]) -> Tensors:
    """Average name by name. A tower counts by its share of the batch, as shards may be uneven."""
    pairs = list(zip(per_tower, towers, strict=True))
    return {
        name: tf.add_n([tower.share * values[name] for values, tower in pairs])
        for name in per_tower[0]
    }


def tower_loss(logits: tf.Tensor, labels: tf.Tensor, label_smoothing: float) -> tf.Tensor:
    """Return the mean cross-entropy of logits [shard, classes] against labels [shard]."""
    classes = logits.shape[-1]
    targets = tf.one_hot(labels, classes) * (1 - label_smoothing) + label_smoothing / classes
    return -tf.reduce_mean(tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=1))


def tower_function(model: keras.Model, state: TrainState, xla: bool = False) -> TowerFunction:
    """Return what one tower computes. It takes values, not variables, so XLA can compile it."""

    def compute(
        weights: Tensors, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor, scale: tf.Tensor
    ) -> TowerResult:
        weights = {name: tf.identity(value) for name, value in weights.items()}  # one copy here
        trainable = {name: weights[name] for name in state.slots}
        with tf.GradientTape() as tape:
            tape.watch(trainable)
            logits, weight_decay, statistics = call_with(model, weights, images, seed)
            loss = tower_loss(logits, labels, state.recipe.label_smoothing) + weight_decay
        # This must run inside the tower's tf.device too, or the backward pass moves to the CPU.
        found = tape.gradient(loss, trainable, output_gradients=scale)
        gradients = {n: tf.convert_to_tensor(g) / scale for n, g in found.items() if g is not None}
        return TowerResult(loss, gradients, statistics, all_finite(gradients))

    return tf.function(compute, jit_compile=True, autograph=False) if xla else compute
