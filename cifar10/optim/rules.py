"""Update rules: each moves one variable, given its averaged gradient.

They are plain functions because Keras's optimizers combine the replicas' gradients themselves,
which is the very step that the towers do by hand.

Tutorial: docs/tutorial.md#loss-and-training
"""

from typing import NamedTuple

import tensorflow as tf

from cifar10.recipes import Recipe

Slots = dict[str, tf.Variable]  # what a rule remembers about one variable


class Moment(NamedTuple):
    """The point in the run at which an update is made."""

    recipe: Recipe
    rate: tf.Tensor
    step: tf.Tensor


def sgd(weight: tf.Variable, gradient: tf.Tensor, slots: Slots, now: Moment) -> None:
    if now.recipe.momentum:
        gradient = nesterov(slots["velocity"], gradient, now.recipe.momentum)
    weight.assign_sub(now.rate * gradient)


def adam(weight: tf.Variable, gradient: tf.Tensor, slots: Slots, now: Moment) -> None:
    """Kingma and Ba's rule: steps of about the same size for every weight."""
    updates = tf.cast(now.step + 1, tf.float32)

    def running_mean(slot: tf.Variable, value: tf.Tensor, keep: float) -> tf.Tensor:
        return slot.assign(keep * slot + (1 - keep) * value) / (1 - keep**updates)

    mean = running_mean(slots["mean"], gradient, now.recipe.momentum)
    square = running_mean(slots["square"], tf.square(gradient), 0.99)
    weight.assign_sub(now.rate * mean / (tf.sqrt(square) + 1e-8))


def muon(weight: tf.Variable, gradient: tf.Tensor, slots: Slots, now: Moment) -> None:
    """Keller Jordan's Muon for convolution kernels, and Nesterov SGD for everything else."""
    recipe = now.recipe
    if weight.shape.rank == 4:
        filters = weight.shape[-1]
        direction = nesterov(slots["velocity"], gradient, recipe.momentum)
        direction = tf.reshape(orthogonalize(tf.reshape(direction, [-1, filters])), weight.shape)
        # Batch norm cancels a kernel's size, so holding it fixed keeps the rate's meaning fixed.
        weight.assign(weight * (filters**0.5 / tf.norm(weight)) - now.rate * direction)
    else:
        rate_per_image = 0.3 if weight.shape.rank == 2 else 0.02  # the head; the offsets
        change = recipe.batch_size * (rate_per_image * gradient + 2e-6 * weight)
        annealing = now.rate / recipe.learning_rate
        weight.assign_sub(annealing * nesterov(slots["velocity"], change, 0.85))


def nesterov(velocity: tf.Variable, gradient: tf.Tensor, momentum: float) -> tf.Tensor:
    return gradient + momentum * velocity.assign(momentum * velocity + gradient)


def orthogonalize(matrix: tf.Tensor) -> tf.Tensor:
    """Move all singular values towards 1, by three Newton-Schulz steps."""
    matrix /= tf.norm(matrix) + 1e-7
    for _ in range(3):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = 3.4445 * matrix + matrix @ (-4.7750 * gram + 2.0315 * (gram @ gram))
    return matrix


RULES = {"sgd": sgd, "adam": adam, "muon": muon}


def slot_names(recipe: Recipe) -> tuple[str, ...]:
    if recipe.optimizer == "adam":
        return ("mean", "square")
    return ("velocity",) if recipe.optimizer == "muon" or recipe.momentum else ()
