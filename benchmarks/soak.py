"""Kill a run again and again, then compare it with an undisturbed one: python -m benchmarks.soak

It saves at every step. Every other kill aims at a save: it waits for a half-written file.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags

from cifar10.runs import checkpoints, metrics

KILLS = flags.DEFINE_integer("kills", 50, "How often to send SIGKILL.")
SEED = flags.DEFINE_integer("seed", 0, "Decides the moments.")


def start(folder: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "cifar10", "train", "--dataset=shapes", "--num_gpus=2"]
    command += ["--batch_size=16", "--checkpoint_steps=1", "--log_frequency=1"]
    command += [f"--max_steps={10 * KILLS.value}", f"--train_dir={folder}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def half_written(folder: Path) -> bool:
    return any((folder / checkpoints.FOLDER_NAME).glob("*.partial"))


def kill_once(folder: Path, moments: random.Random, at_a_save: bool) -> None:
    with start(folder) as process:
        assert process.stdout
        # Some kills land while the folder is being reopened, and the others among the steps.
        cue = b"Folder:" if not at_a_save and moments.random() < 0.3 else b"sec/batch"
        if not any(cue in line for line in process.stdout):
            sys.exit("The run ended before it could be killed.")
        time.sleep(moments.uniform(0, 0.2))
        while at_a_save and not half_written(folder) and process.poll() is None:
            pass
        process.kill()


def outcome(folder: Path) -> tuple[str, list[tuple[float, float]]]:
    process = start(folder)
    process.communicate()
    if process.returncode:
        sys.exit("The run failed.")
    last = checkpoints.load(folder, checkpoints.saved_steps(folder)[-1])
    losses = [(row["step"], row["loss"]) for row in metrics.read_metrics(folder)]
    return checkpoints.checksum(last.arrays), losses


def main(arguments: list[str]) -> None:
    moments = random.Random(SEED.value)
    with tempfile.TemporaryDirectory() as scratch:
        killed, undisturbed = Path(scratch, "killed"), Path(scratch, "undisturbed")
        saves_cut = 0
        for kill in range(KILLS.value):
            was_cut = half_written(killed) and checkpoints.saved_steps(killed)
            kill_once(killed, moments, at_a_save=kill % 2 == 1)
            saves_cut += half_written(killed) and checkpoints.saved_steps(killed) != was_cut
            for step in checkpoints.saved_steps(killed):
                checkpoints.load(killed, step)  # raises if it is damaged
        same = outcome(killed) == outcome(undisturbed)
    verdict = "identical to" if same else "DIFFERENT from"
    print(
        f"{KILLS.value} kills, {saves_cut} in mid-save: state and losses {verdict} the other run's"
    )
    sys.exit(not same)


if __name__ == "__main__":
    app.run(main)
