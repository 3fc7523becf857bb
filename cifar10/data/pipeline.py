"""The input pipeline: one endless, seeded stream of augmented images, cut into batches.

Every image in the stream has a position: 0, 1, 2 and on through the epochs. The seed and the
position decide which image it is and how it is distorted. So the stream has no state to save, and
is the same however many towers share it.

Tutorial: docs/tutorial.md#model-inputs
"""

from functools import lru_cache

import numpy as np
import tensorflow as tf

from cifar10.data import augmentation
from cifar10.data.dataset import Indices, Split
from cifar10.data.preprocessing import Preprocessing
from cifar10.recipes import Recipe

DRAWS_PER_IMAGE = 5  # top, left, mirror, brightness, contrast


def training_batches(
    split: Split,
    recipe: Recipe,
    preprocessing: Preprocessing,
    seed: int,
    steps: range,
    share: slice = slice(None),
) -> tf.data.Dataset:
    """Yield (float images, labels) for each of `steps`, which end where the run ends.

    `share` is the part of each global batch that this process needs.
    """

    def read(step: int) -> tuple[np.ndarray, ...]:
        first = step * recipe.batch_size
        positions = np.arange(first, first + recipe.batch_size)[share]
        indices = shuffled_indices(seed, len(split), positions)
        draws = random_draws(seed, positions)
        images = augmentation.random_crop(
            split.images(indices), preprocessing.crop_size, recipe.shift, draws[:, :2]
        )
        mirrored = (draws[:, 2] < 0.5) & (recipe.mirror != "none")
        if recipe.mirror == "alternating":  # two epochs then show every image both ways
            mirrored = (first_mirror(seed, len(split))[indices] + positions // len(split)) % 2 == 1
        jitter = (2 * draws[:, 3:] - 1).astype(np.float32)
        scales = (scale for until, scale in recipe.early_scales if step < until * steps.stop)
        return images, split.labels[indices], mirrored, jitter, np.array(next(scales, 1), float)

    def batch(step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        types = [tf.uint8, tf.int32, tf.bool, tf.float32, tf.float64]
        images, labels, mirrored, jitter, scale = tf.numpy_function(read, [step], types)
        count = len(range(recipe.batch_size)[share])
        images.set_shape([count, *preprocessing.crop_size, 3])
        images = tf.cast(augmentation.mirror(images, tf.reshape(mirrored, [count])), tf.float32)
        if recipe.brightness or recipe.contrast:
            brightness, contrast = tf.unstack(tf.reshape(jitter, [count, 2]), axis=1)
            images = augmentation.adjust_colors(
                images, recipe.brightness * brightness, 1 + recipe.contrast * contrast
            )
        images = preprocessing.normalize(images)
        if recipe.early_scales:
            images = augmentation.shrink(images, scale)
        return images, tf.reshape(labels, [count])

    options = tf.data.Options()
    options.autotune.enabled = False  # its sleeping thread can delay a run's end by up to a minute
    step_numbers = tf.data.Dataset.range(steps.start, steps.stop).with_options(options)
    return step_numbers.map(batch, num_parallel_calls=2, deterministic=True).prefetch(2)


def shuffled_indices(seed: int, count: int, positions: Indices) -> Indices:
    """Say which of `count` images stands at each position. Each epoch has its own order."""
    epochs, places = np.divmod(positions, count)
    indices = np.empty_like(positions)
    for epoch in np.unique(epochs):
        indices[epochs == epoch] = epoch_order(seed, count, int(epoch))[places[epochs == epoch]]
    return indices


def random_draws(seed: int, positions: Indices) -> np.ndarray:
    """Return numbers in [0, 1) for consecutive positions, by jumping ahead in one sequence."""
    sequence = np.random.PCG64([seed, 1]).advance(int(positions[0]) * DRAWS_PER_IMAGE)
    return np.random.Generator(sequence).random((len(positions), DRAWS_PER_IMAGE))


@lru_cache(maxsize=2)
def epoch_order(seed: int, count: int, epoch: int) -> Indices:
    return np.random.default_rng([seed, 2, epoch]).permutation(count)


@lru_cache(maxsize=1)
def first_mirror(seed: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 3]).integers(2, size=count, dtype=np.uint8)
