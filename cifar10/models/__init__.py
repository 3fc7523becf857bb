"""Keras 3 models: they take normalised float images and give logits."""

import keras
import tensorflow as tf

from cifar10.models.classic import classic_network
from cifar10.models.custom import ModelSource, custom_network
from cifar10.models.fast import fast_network
from cifar10.recipes import Recipe


def build_model(
    recipe: Recipe, size: tuple[int, ...], num_classes: int, custom: ModelSource | None = None
) -> keras.Model:
    """Build the recipe's network, or the user's own, for images of `size` (height, width)."""
    with tf.device("/CPU:0"):
        if custom is not None:
            return custom_network(custom, (*size, 3), num_classes)
        if recipe.network == "classic":
            return classic_network((*size, 3), num_classes)
        return fast_network(recipe, num_classes)
