"""From `classic` to `quick`, one idea at a time: python -m benchmarks.ladder [--data_dir=DIR]

Every rung trains on 45,000 images for as many epochs as `quick`, and is scored on the other 5,000.
All compute in float32.
"""

import json
from dataclasses import asdict

from absl import app, flags

from benchmarks.measuring import machine, measure
from cifar10 import get_recipe

DATA_DIR = flags.DEFINE_string("data_dir", "", "Where CIFAR-10 is kept.")

# Each rung takes these fields from `quick`, and sets those others.
RUNGS: list[tuple[str, str, dict[str, object]]] = [
    ("`classic`", "", {}),
    ("the rate falls to zero; no averages", "schedule hold average_decay", {}),
    ("whole images, only mirrored", "crop shift mirror brightness contrast normalize", {}),
    (
        "the fast network, with momentum",
        "network widths activation rectified_stem",
        {"kernel_before_pool": 3, "momentum": 0.9, "learning_rate": 0.3},
    ),
    (
        "Muon, with label smoothing",
        "optimizer momentum learning_rate batch_size label_smoothing",
        {},
    ),
    ("2x2 kernels before pooling", "kernel_before_pool", {}),
    ("smaller images at first: `quick`", "early_scales", {}),
]


def show(title: str, options: dict[str, object]) -> None:
    data = ("cifar10", DATA_DIR.value)
    run = measure("benchmarks.ours", "speed", *data, "classic", json.dumps(options))
    print(f"| {title} | {run['holdout_accuracy']:.1%} | {run['train_seconds']:.0f} |", flush=True)


def main(arguments: list[str]) -> None:
    print(f"{machine()}\n\n| after adding | holdout accuracy | seconds |\n| --- | --- | --- |")
    quick = asdict(get_recipe("quick"))
    recipe: dict[str, object] = {}
    for title, from_quick, others in RUNGS:
        recipe |= {name: quick[name] for name in from_quick.split()} | others
        options = {"recipe": recipe, "num_gpus": 2, "epochs": quick["epochs"], "holdout": 5000}
        show(title, options | {"use_bf16": False})


if __name__ == "__main__":
    app.run(main)
