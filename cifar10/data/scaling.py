"""Bringing a data set that was read as arrays to another image size, the way photos are."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cifar10.data.dataset import Dataset, Split
from cifar10.data.decoding import decode_once
from cifar10.data.images import fit_image

THREADED_SIDE = 128  # below this, scaling is mostly Python code and threads gain nothing


def scale_dataset(dataset: Dataset, size: int, origin: str) -> Dataset:
    if dataset.image_shape == (size, size, 3):
        return dataset
    train, test = dataset.train, dataset.test

    def read(row: int) -> NDArray[np.uint8]:
        split, index = (train, row) if row < len(train) else (test, row - len(train))
        return fit_image(Image.fromarray(split.pixels[split.rows[index]]), size, size)

    rows = np.arange(len(train) + len(test))
    stamps = rows.astype(np.uint64) ^ np.uint64(int(dataset.fingerprint, 16))
    threads = max(size, *dataset.image_shape) >= THREADED_SIDE
    scaled = decode_once(origin, stamps, read, size, threads=threads)
    splits = (
        Split(scaled.pixels, rows[: len(train)], train.labels),
        Split(scaled.pixels, rows[len(train) :], test.labels),
    )
    fingerprint = scaled.fingerprint(dataset.class_names, *splits)
    return replace(dataset, train=splits[0], test=splits[1], fingerprint=fingerprint)
