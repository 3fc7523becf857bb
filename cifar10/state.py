"""The variables that the towers share, which are also everything that a checkpoint holds.

Tutorial: docs/tutorial.md#loss-and-training
"""

import keras
import numpy as np
import tensorflow as tf

from cifar10.models.variables import Tensors, named_weights
from cifar10.optim import loss_scale, rules, schedules
from cifar10.recipes import Recipe


class TrainState:
    """Created on whichever device, or under whichever strategy, is current."""

    def __init__(self, model: keras.Model, recipe: Recipe, use_fp16: bool = False) -> None:
        start = {name: weight.numpy() for name, weight in named_weights(model).items()}
        trainable = [name for name, weight in named_weights(model).items() if weight.trainable]
        self.recipe = recipe
        self.use_fp16 = use_fp16
        self.step = tf.Variable(0, dtype=tf.int64)  # times the batch: the position in the data
        self.weights = {name: tf.Variable(value) for name, value in start.items()}
        self.slots = {
            name: {s: tf.Variable(np.zeros_like(start[name])) for s in rules.slot_names(recipe)}
            for name in trainable
        }
        self.averages = {n: tf.Variable(start[n]) for n in trainable if recipe.average_decay}
        self.loss_scale = tf.Variable(loss_scale.FIRST_SCALE if use_fp16 else 1.0)
        self.good_steps = tf.Variable(0, dtype=tf.int64)

    def update(self, gradients: Tensors, statistics: Tensors, rate: tf.Tensor) -> None:
        """Make one update from the towers' averaged gradients and batch-norm statistics."""
        if self.use_fp16:  # an overflow is routine here: skip the batch, and scale the loss less
            finite = all_finite(gradients)
            tf.cond(finite, lambda: self._apply(gradients, statistics, rate), lambda: None)
            loss_scale.adjust(self.loss_scale, self.good_steps, finite)
        else:
            self._apply(gradients, statistics, rate)
        self.step.assign_add(1)

    def _apply(self, gradients: Tensors, statistics: Tensors, rate: tf.Tensor) -> None:
        rule = rules.RULES[self.recipe.optimizer]
        now = rules.Moment(self.recipe, rate, self.step)
        for name, gradient in gradients.items():
            rule(self.weights[name], gradient, self.slots[name], now)
        for name, value in statistics.items():
            self.weights[name].assign(value)
        if self.recipe.average_decay:
            decay = schedules.average_decay(self.recipe.average_decay, self.step)
            for name, average in self.averages.items():
                average.assign_sub((1 - decay) * (average - self.weights[name]))

    def variables(self) -> dict[str, tf.Variable]:
        """List every variable under its name in a checkpoint."""
        return {
            "step": self.step,
            "loss_scale": self.loss_scale,
            "good_steps": self.good_steps,
            **{f"weights/{name}": weight for name, weight in self.weights.items()},
            **{f"averages/{name}": average for name, average in self.averages.items()},
            **{
                f"optimizer/{name}/{slot}": variable
                for name, slots in self.slots.items()
                for slot, variable in slots.items()
            },
        }

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(variable.numpy()) for name, variable in self.variables().items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, variable in self.variables().items():
            variable.assign(arrays[name])


def all_finite(tensors: Tensors) -> tf.Tensor:
    """One NaN or infinity anywhere spoils the sum, which is cheaper to look at than each value."""
    return tf.math.is_finite(tf.add_n([tf.reduce_sum(tensor) for tensor in tensors.values()]))
