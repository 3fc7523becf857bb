"""Finding a run folder, and holding it while training."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from filelock import Timeout

from cifar10.config import PathLike, user_path
from cifar10.data.dataset import RULES
from cifar10.errors import Cifar10Error
from cifar10.io.files import explained_write_errors, file_lock
from cifar10.runs import checkpoints, metrics, resuming, stored_model
from cifar10.runs.length import change_length
from cifar10.runs.record import FILE_NAME, RunRecord, has_record, read_record, write_record

log = logging.getLogger("cifar10")

RUNS = Path("runs")


def choose_folder(record: RunRecord, train_dir: PathLike | None) -> Path:
    """Return `train_dir`, or the folder of the same run under runs/, or else a free name there."""
    if train_dir is not None:
        return user_path(train_dir)
    name, unreadable = _name(record.dataset, record.recipe.name), None
    for folder in _namesakes(name):
        try:
            if resuming.is_same_run(read_record(folder), record):
                return folder
        except Cifar10Error as error:
            if has_record(folder) or checkpoints.saved_steps(folder):
                unreadable = f"{error.args[0]}\nIt may be this very run. To start anew all the same"
    if unreadable:
        raise Cifar10Error(f"{unreadable}, move its folder out of {RUNS}, or pass a --train_dir.")
    names = (RUNS / (f"{name}-{number}" if number > 1 else name) for number in count(1))
    return next(folder for folder in names if not folder.exists())


def _name(dataset: str, recipe: str) -> str:
    return re.sub(r"[^\w.-]+", "_", f"{dataset}-{recipe}")[:100]


def _namesakes(name: str) -> list[Path]:
    pattern = rf"{re.escape(name)}(-\d+)?"
    return sorted(folder for folder in RUNS.glob("*") if re.fullmatch(pattern, folder.name))


def runs_named(dataset: str, recipe: str) -> dict[Path, RunRecord]:
    """Return the runs under runs/ whose folders have the name that this pair gives."""
    found = {}
    for folder in _namesakes(_name(dataset, recipe)):
        with suppress(Cifar10Error):  # choose_folder reports it
            found[folder] = read_record(folder)
    return found


def _point_to_runs_of_older_rules(record: RunRecord) -> None:
    for folder, old in runs_named(record.dataset, record.recipe.name).items():
        unfinished = old.steps not in checkpoints.saved_steps(folder)
        same_files = old.source.dataset == record.source.dataset
        read_otherwise = old.source.rules < RULES and old.fingerprint != record.fingerprint
        if same_files and unfinished and read_otherwise:
            log.warning(
                f"{folder} is unfinished, and read this data otherwise. This starts a new run; "
                f"--train_dir={folder} resumes that one, on the images that it had."
            )


@contextmanager
def claim_folder(record: RunRecord, train_dir: PathLike | None) -> Iterator[Path]:
    """Create or reopen the run's folder, and keep other trainers out of it.

    The operating system holds the lock, so it ends with the process, however that ends.
    """
    with ExitStack() as held:
        # Two commands started together must not both take the same free name.
        naming = file_lock(RUNS / ".lock") if train_dir is None else nullcontext()
        with explained_write_errors(Path(train_dir or RUNS)), naming:
            folder = choose_folder(record, train_dir)
            if not has_record(folder):
                _refuse_to_overwrite(folder)
                if train_dir is None:
                    _point_to_runs_of_older_rules(record)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(file_lock(folder / ".lock", timeout=0))
            except Timeout:
                raise Cifar10Error(
                    f"Another trainer is already running in {folder}. Wait for it or stop it, or "
                    "choose another --train_dir."
                ) from None
            _update_record(folder, record)
        yield folder


def _refuse_to_overwrite(folder: Path) -> None:
    for name in (
        metrics.FILE_NAME,
        metrics.VALIDATION_FILE_NAME,
        stored_model.FILE_NAME,
        checkpoints.FOLDER_NAME,
    ):
        if (folder / name).exists():
            raise Cifar10Error(
                f"{folder} has no {FILE_NAME}, so it is not one of our runs, and training would "
                f"write over its {name}. Choose another --train_dir."
            )


def _update_record(folder: Path, record: RunRecord) -> None:
    old = read_record(folder) if has_record(folder) else None
    if old:
        resuming.check_resumable(folder, old, record)
        record = replace(change_length(folder, old, record), preprocessing=old.preprocessing)
        if replace(record.source, rules=old.source.rules, white=old.source.white) == old.source:
            record = replace(record, source=old.source)
    if record != old:
        write_record(folder, record)


def newest_run() -> Path | None:
    """Return the run under runs/ that was trained most recently."""

    def last_written(record: Path) -> float:
        files = (record, record.with_name(metrics.FILE_NAME))
        return max(file.stat().st_mtime for file in files if file.exists())

    records = list(RUNS.glob(f"*/{FILE_NAME}"))
    return max(records, key=last_written).parent if records else None


def run_or_newest(checkpoint_dir: PathLike | None) -> Path:
    folder = newest_run() if checkpoint_dir is None else user_path(checkpoint_dir)
    if folder is None:
        raise Cifar10Error(
            f"There is no run in {RUNS.resolve()}. Train one first, or pass --checkpoint_dir."
        )
    if folder.name == checkpoints.FOLDER_NAME and has_record(folder.parent):
        return folder.parent
    return folder
