"""Whether a command continues the run in a folder, and if not, what the difference is.

Tutorial: docs/tutorial.md#stopping-and-resuming
"""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cifar10.errors import Cifar10Error
from cifar10.runs.record import RunRecord

log = logging.getLogger("cifar10")


def fixed_settings(record: RunRecord) -> dict[str, Any]:
    """What stays the same for the life of a run."""
    recipe = asdict(record.recipe)
    del recipe["epochs"]
    return {
        "dataset": record.dataset,
        "holdout": record.source.holdout,
        "image_size": record.preprocessing.image_size,
        "the data's fingerprint": record.fingerprint,
        "recipe": recipe.pop("name"),
        **record.settings,
        **recipe,
    }


def all_settings(record: RunRecord) -> dict[str, Any]:
    """Everything but logging and saving."""
    return fixed_settings(record) | {"max_steps": record.steps} | record.execution


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [name for name in new if old.get(name) != new[name]]


def check_resumable(folder: Path, old: RunRecord, new: RunRecord) -> None:
    before, now = fixed_settings(old), fixed_settings(new)
    changed = differences(before, now)
    if "the data's fingerprint" not in changed and "dataset" in changed:
        changed.remove("dataset")  # the same data, in a renamed folder
    if changed == ["batch_size"]:
        raise Cifar10Error(_batch_advice(folder, old, new))
    if changed:
        # A whole recipe or data set differs in many values, which one name explains.
        causes = [name for name in changed if name in ("dataset", "recipe", "model")] or changed
        listed = "; ".join(f"{name} was {before.get(name)}, now {now[name]}" for name in causes)
        raise Cifar10Error(
            f"{folder} holds a run with other settings: {listed}. Give it the same settings and "
            "data to resume it, or choose another --train_dir."
        )
    if new.steps < old.steps:
        raise Cifar10Error(
            f"{folder} holds a run of {old.steps} steps, which cannot be cut to {new.steps}. "
            f"Pass --max_steps={old.steps} or more, or choose another --train_dir."
        )


def _batch_advice(folder: Path, old: RunRecord, new: RunRecord) -> str:
    towers = new.execution["num_gpus"] * new.execution["workers"]
    per_tower, left_over = divmod(old.recipe.batch_size, towers)
    fix = "Leave --batch_size out" if left_over else f"Pass --batch_size={per_tower}"
    return (
        f"{folder} has a global batch of {old.recipe.batch_size}, and this would make it "
        f"{new.recipe.batch_size}. {fix} to resume it on {towers} tower(s)."
    )


def announce_extension(old: RunRecord, new: RunRecord) -> None:
    if new.steps > old.steps:
        effect = (
            "The schedule stretches to the new length, so the rate rises again before it falls"
            if new.recipe.schedule == "linear"
            else "The schedule stays as it was, because it does not depend on the length"
        )
        log.info(f"Extending the run from {old.steps:,} to {new.steps:,} steps. {effect}.")
