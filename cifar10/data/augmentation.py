"""Distortions of whole batches of training images. The caller brings the random numbers.

Tutorial: docs/tutorial.md#model-inputs
"""

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cifar10.data.dataset import Images


def random_crop(
    images: Images, size: tuple[int, ...], shift: int, where: NDArray[np.float64]
) -> Images:
    """Cut a window of `size` from each image. `where` [batch, 2] in [0, 1) places the windows."""
    if shift:
        images = np.pad(images, [(0, 0), (shift, shift), (shift, shift), (0, 0)], mode="reflect")
    windows = sliding_window_view(images, (1, *size, 3))[:, :, :, 0, 0]  # [image, top, left, ...]
    top, left = (where * windows.shape[1:3]).astype(int).T
    return windows[np.arange(len(images)), top, left]


def mirror(images: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
    """Mirror the images for which `chosen` [batch] is true."""
    count = tf.shape(images)[0]
    both = tf.concat([images, tf.reverse(images, axis=[2])], axis=0)
    return tf.gather(both, tf.range(count) + count * tf.cast(chosen, tf.int32))


def adjust_colors(images: tf.Tensor, brightness: tf.Tensor, contrast: tf.Tensor) -> tf.Tensor:
    """Add `brightness` [batch], and stretch each channel about its mean by `contrast` [batch]."""
    mean = tf.reduce_mean(images, axis=[1, 2], keepdims=True)
    return (images - mean) * contrast[:, None, None, None] + mean + brightness[:, None, None, None]


def shrink(images: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """Scale images down, but not below the 16 pixels that three poolings need."""
    size = tf.shape(images)[1:3]
    scaled = tf.cast(tf.round(tf.cast(size, tf.float64) * scale), tf.int32)
    return tf.image.resize(images, tf.minimum(size, tf.maximum(scaled, 16)))
