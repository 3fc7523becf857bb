"""Dynamic loss scaling, which keeps small gradients from rounding to zero in float16.

Tutorial: docs/tutorial.md#mixed-precision-and-xla
"""

import tensorflow as tf

FIRST_SCALE = 2.0**15
STEPS_BEFORE_DOUBLING = 2000


def adjust(scale: tf.Variable, good_steps: tf.Variable, finite: tf.Tensor) -> None:
    """Halve the scale after an overflow; double it after a long time without one."""
    streak = tf.where(finite, good_steps + 1, tf.zeros_like(good_steps))
    grow = streak >= STEPS_BEFORE_DOUBLING
    scale.assign(scale * tf.where(finite, tf.where(grow, 2.0, 1.0), 0.5))
    good_steps.assign(tf.where(grow, tf.zeros_like(streak), streak))
