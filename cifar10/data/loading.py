"""`load_dataset`: from a name or a path to the reader that understands it."""

import os
from dataclasses import replace
from pathlib import Path

from cifar10.data.dataset import Dataset, Source
from cifar10.data.fingerprint import fingerprint
from cifar10.data.named import load_named
from cifar10.data.splitting import hold_out


def load_dataset(
    dataset: str | os.PathLike[str] = "cifar10",
    data_dir: str | os.PathLike[str] | None = None,
    *,
    image_size: int = 32,
    skip_bad_images: bool = False,
    holdout: int = 0,
) -> Dataset:
    folder = Path(data_dir).expanduser().resolve() if data_dir else None
    name = os.fspath(dataset)
    source = Source(name, folder and str(folder), image_size, skip_bad_images, holdout)
    loaded = _draw_shapes() if name == "shapes" else load_named(name, folder)
    loaded = replace(loaded, name=name, source=source)
    return hold_out(loaded, holdout) if holdout else loaded


def _draw_shapes() -> Dataset:
    from cifar10.data.shapes import CLASS_NAMES, draw_shapes

    train, test = draw_shapes()
    names = tuple(CLASS_NAMES)
    return Dataset("shapes", names, train, test, fingerprint(names, train, test), Source("shapes"))
