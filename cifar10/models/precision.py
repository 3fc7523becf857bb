"""Which numbers the towers compute in. The variables are float32 in every case.

Tutorial: docs/tutorial.md#mixed-precision-and-xla
"""

import keras

from cifar10.config import RunConfig
from cifar10.models.variables import all_layers
from cifar10.recipes import Recipe
from cifar10.runtime import has_fast_bfloat16


def tower_precision(config: RunConfig, recipe: Recipe, on_gpus: bool) -> str:
    """Return the name of a Keras dtype policy."""
    if config.use_fp16:
        return "mixed_float16"
    use_bf16 = config.use_bf16
    if use_bf16 is None:  # only the fast network is known to lose no accuracy by it
        use_bf16 = recipe.network == "fast" and not on_gpus and has_fast_bfloat16()
    return "mixed_bfloat16" if use_bf16 else "float32"


def set_precision(model: keras.Model, policy: str) -> None:
    for layer in all_layers(model):
        if not isinstance(layer, keras.layers.InputLayer):
            layer.dtype_policy = policy
