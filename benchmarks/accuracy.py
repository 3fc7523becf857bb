"""Time to accuracy: python -m benchmarks.accuracy [--recipe=quick] [--seeds=5] [--data_dir=DIR]

Runs the real command on two towers, and times stock Keras before and after each run.
"""

import statistics
import tempfile

from absl import app, flags

from benchmarks.measuring import EPOCH, machine, measure, spread

RECIPE = flags.DEFINE_string("recipe", "quick", "The recipe.")
SEEDS = flags.DEFINE_integer("seeds", 5, "Runs, with the seeds 0, 1, 2 and so on.")
DATA_DIR = flags.DEFINE_string("data_dir", "", "Where CIFAR-10 is kept.")


def keras_epoch() -> float:
    return EPOCH / measure("benchmarks.stock_keras", "cifar10", DATA_DIR.value)["images_per_sec"]


def main(arguments: list[str]) -> None:
    print(machine())
    print("\n| seed | accuracy | with TTA | training, s | Keras epochs | the rest, s | peak, GiB |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    options = ["--dataset=cifar10", f"--recipe={RECIPE.value}", "--num_gpus=2", "--json"]
    options += [f"--data_dir={DATA_DIR.value}"] * bool(DATA_DIR.value)
    units, accuracies, costs = [keras_epoch()], [], []
    for seed in range(SEEDS.value):
        with tempfile.TemporaryDirectory() as folder:
            run = measure("cifar10", "train", *options, f"--seed={seed}", f"--train_dir={folder}")
            units.append(keras_epoch())
            tta = measure("cifar10", "eval", f"--checkpoint_dir={folder}", "--tta", "--json")
        seconds = run["train_seconds"]
        accuracies.append(run["accuracy"])
        costs.append(seconds / statistics.mean(units[-2:]))
        print(
            f"| {seed} | {run['accuracy']:.2%} | {tta['accuracy']:.2%} | {seconds:.0f} "
            f"| {costs[-1]:.2f} | {run['wall_seconds'] - seconds:.0f} | {run['peak_gib']:.2f} |",
            flush=True,
        )
    print(
        f"\nMean accuracy {statistics.mean(accuracies):.2%}, in {spread(costs, '.2f')} Keras epochs"
    )
    print(f"One Keras epoch: {spread(units)} s")


if __name__ == "__main__":
    app.run(main)
