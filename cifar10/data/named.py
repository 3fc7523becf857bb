import os
from pathlib import Path

from cifar10.data.cifar import CIFAR10_BINARY
from cifar10.data.dataset import Dataset
from cifar10.errors import Cifar10Error


class DataUnavailable(Cifar10Error):
    """A named data set is not on this machine and cannot be downloaded."""


def find_named(name: str, data_dir: str | os.PathLike[str] | None = None) -> Path | None:
    folders = [Path(data_dir), Path(data_dir, "cifar-10-batches-bin")] if data_dir else []
    return next((folder for folder in folders if (folder / CIFAR10_BINARY.test).exists()), None)


def load_named(name: str, data_dir: Path | None) -> Dataset:
    folder = find_named(name, data_dir)
    if folder is None:
        raise DataUnavailable(
            "CIFAR-10 was not found. Unpack cifar-10-binary.tar.gz in --data_dir."
        )
    return CIFAR10_BINARY.read(folder)
