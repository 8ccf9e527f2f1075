"""Labelled images in memory, with a record of where they came from."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edropout._errors import InputError
from edropout.data._containers import hash_file


class Split(NamedTuple):
    """The training or the test part of an image set.

    Attributes:
        images: uint8 pixels, laid out (example, height, width, channel).
        labels: An int32 class number for each image.
    """

    images: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class ImageData:
    """A data set for image classification, held in memory.

    Attributes:
        name: The data set's name, or that of its file or folder.
        train: The training images and labels.
        test: The test images and labels.
        classes: How many classes there are. Labels run from 0 to `classes - 1`.
        provenance: A record, ready for JSON, that tells one copy of the data from another. It has
            `name`, `train_size`, `test_size`, `sha256` (of the arrays), `files` and `complete`.
            The last says whether this is all of the publisher's set, and is None where that is
            unknown. It has a `warning` only if the images are known not to be the publisher's.
        class_names: The name of each class, by label.
        once_misread: Why a run of stored format 1 or 2 on these files cannot be resumed, if that
            is so.
    """

    name: str
    train: Split
    test: Split
    classes: int
    provenance: dict[str, Any]
    class_names: tuple[str, ...] | None = None
    once_misread: tuple[str, ...] = ()


def with_provenance(
    name: str,
    train: Split,
    test: Split | None = None,
    *,
    classes: int,
    full_sizes: tuple[int, int] | None = None,
    files: list[dict[str, Any]],
    class_names: tuple[str, ...] | None = None,
    once_misread: tuple[str, ...] = (),
    **origin: Any,
) -> ImageData:
    """Gather a data set. Without a test set, a quarter of the images is held out."""
    if test is None:
        train, test = _hold_out_quarter(name, train)
        origin |= {"test_split": "a quarter of train"} if origin else {}
    digest = hashlib.sha256()
    for images, labels in (train, test):
        digest.update(np.array(images.shape, "<i8").data)
        digest.update(np.ascontiguousarray(images).data)
        digest.update(np.ascontiguousarray(labels, "<i4").data)
    sizes = len(train.labels), len(test.labels)
    provenance = {
        "name": name,
        "train_size": sizes[0],
        "test_size": sizes[1],
        "sha256": digest.hexdigest(),
        "complete": None if full_sizes is None else sizes == full_sizes,
        "files": files,
    }
    return ImageData(name, train, test, classes, provenance | origin, class_names, once_misread)


def describe_files(paths: Iterable[Path], official: Collection[object] = ()) -> list[dict]:
    """Name, size and hash of each file, and whether the hash is among the `official` ones."""
    return [
        {"name": p.name, "bytes": p.stat().st_size, "sha256": sha, "official": sha in official}
        for p, sha in ((path, hash_file(path)) for path in paths)
    ]


def _hold_out_quarter(name: str, whole: Split) -> list[Split]:
    """Every fourth example of each class: with no random numbers, no library can change it."""
    held_out = np.zeros(len(whole.labels), bool)
    for label in np.unique(whole.labels):
        held_out[np.flatnonzero(whole.labels == label)[3::4]] = True
    if not held_out.any():
        raise InputError(f"{name} has no test set, and too few images to hold any out. Add some.")
    return [Split(whole.images[rows], whole.labels[rows]) for rows in (~held_out, held_out)]
