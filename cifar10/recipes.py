"""Recipes: what is learned. Each is a set of plain values, which the run folder keeps a copy of.

Tutorial: docs/tutorial.md#from-hours-to-minutes
"""

from dataclasses import dataclass, replace
from typing import Any

from cifar10.errors import require_choice


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Vary one with `dataclasses.replace(get_recipe("quick"), momentum=0.7)`."""

    name: str

    network: str  # "classic", "fast", or "custom" for the user's own model
    widths: tuple[int, ...] = ()  # of the fast network's groups
    kernel_before_pool: int = 2  # the size of each fast group's first kernel
    activation: str = "relu"  # in the fast network's groups; or "silu"
    rectified_stem: bool = True  # ReLU after the whitening, which doubles its channels

    crop: float = 1.0  # the share of each side that the network sees
    shift: int = 0  # pixels by which a training image may move, beyond what the crop allows
    mirror: str = "random"  # or "alternating" from epoch to epoch, or "none"
    brightness: float = 0.0  # largest change, on the scale of 0 to 255
    contrast: float = 0.0  # largest change of the factor from 1
    normalize: str = "per_channel"  # or "per_image"
    early_scales: tuple[tuple[float, float], ...] = ()  # (until this share of the run, shrink to)

    optimizer: str  # "sgd", "muon" or "adam"
    learning_rate: float
    momentum: float = 0.0
    schedule: str  # "staircase" or "linear"
    warm_up: float = 0.0  # linear: the share of the run in which the rate rises from zero
    hold: float = 0.0  # linear: the share of the run after which it starts to fall
    label_smoothing: float = 0.0
    average_decay: float | None = None  # None keeps no moving averages of the weights

    batch_size: int  # global: all towers together
    epochs: float

    def __post_init__(self) -> None:
        require_choice("network", self.network, ("classic", "fast", "custom"))
        require_choice("activation", self.activation, ("relu", "silu"))
        require_choice("mirror", self.mirror, ("random", "alternating", "none"))
        require_choice("normalize", self.normalize, ("per_channel", "per_image"))
        require_choice("optimizer", self.optimizer, ("sgd", "muon", "adam"))
        require_choice("schedule", self.schedule, ("staircase", "linear"))


_CLASSIC = Recipe(
    name="classic",
    network="classic",
    crop=24 / 32,
    brightness=63,
    contrast=0.8,
    normalize="per_image",
    optimizer="sgd",
    learning_rate=0.1,
    schedule="staircase",
    average_decay=0.9999,
    batch_size=128,
    epochs=256,
)

# The fast recipes follow Keller Jordan's airbench (arXiv 2404.00498), retuned for a CPU.
_QUICK = Recipe(
    name="quick",
    network="fast",
    widths=(32, 64, 160),
    activation="silu",
    rectified_stem=False,
    mirror="alternating",
    early_scales=((0.4, 24 / 32),),
    optimizer="muon",
    learning_rate=0.11,
    momentum=0.75,
    schedule="linear",
    hold=0.3,
    label_smoothing=0.3,
    batch_size=400,
    epochs=3.5,
)

_ACCURATE = replace(
    _QUICK,
    name="accurate",
    widths=(64, 192, 320),
    rectified_stem=True,
    shift=3,
    early_scales=((0.45, 24 / 32),),
    momentum=0.7,
    learning_rate=0.1,
    hold=0.15,
    batch_size=512,
    epochs=20,
)

RECIPES = {recipe.name: recipe for recipe in (_QUICK, _CLASSIC, _ACCURATE)}


def get_recipe(name: str) -> Recipe:
    """Return the recipe `quick`, `classic` or `accurate`."""
    require_choice("recipe", name, RECIPES)
    return RECIPES[name]


def for_custom_model(recipe: Recipe) -> Recipe:
    """Keep the augmentation, batch and length; swap in an optimizer that suits most networks."""
    return replace(
        recipe,
        network="custom",
        widths=(),
        early_scales=(),
        optimizer="adam",
        learning_rate=0.003,
        momentum=0.9,
        schedule="linear",
        warm_up=0.1,
        hold=0.1,
    )


def recipe_from_json(values: dict[str, Any]) -> Recipe:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return Recipe(**{name: frozen(value) for name, value in values.items()})
