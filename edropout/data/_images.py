"""Labelled images in memory, with a record of where they came from."""

import hashlib
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Split(NamedTuple):
    """`images` are uint8, laid out (example, height, width, channel); `labels` are int32."""

    images: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class ImageData:
    """A classification data set whose labels run from 0 to `classes - 1`.

    `provenance` is ready for JSON and tells one copy of the data from another: `name`,
    `train_size`, `test_size`, `sha256` (of the arrays), `complete` (whether the sizes are the
    publishers'; None where those are unknown) and `files`. It has a `warning` only if the images
    are known not to be the publisher's. `class_names[label]` names a class, where the data does.
    """

    name: str
    train: Split
    test: Split
    classes: int
    provenance: dict[str, Any]
    class_names: tuple[str, ...] | None = None


def with_provenance(
    name: str,
    train: Split,
    test: Split,
    *,
    classes: int,
    full_sizes: tuple[int, int] | None,
    files: list[dict[str, Any]],
) -> ImageData:
    sizes = len(train.labels), len(test.labels)
    provenance = {
        "name": name,
        "train_size": sizes[0],
        "test_size": sizes[1],
        "sha256": _hash_splits(train, test),
        "complete": None if full_sizes is None else sizes == full_sizes,
        "files": files,
    }
    return ImageData(name, train, test, classes, provenance)


def describe_files(paths: Iterable[Path], official: Collection[str] = ()) -> list[dict[str, Any]]:
    """Name, size and hash of each file, and whether the hash is among the `official` ones."""
    hashes = {path: hash_file(path) for path in paths}
    return [
        {
            "name": path.name,
            "bytes": path.stat().st_size,
            "sha256": sha,
            "official": sha in official,
        }
        for path, sha in hashes.items()
    ]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(split: Split) -> str:
    """A hash of the labelled images that does not depend on their order."""
    rows = np.fromiter(map(zlib.crc32, split.images, split.labels.tolist()), "<u4")
    return hashlib.sha256(np.sort(rows).data).hexdigest()[:16]


def hold_out_quarter(whole: Split) -> tuple[Split, Split]:
    """Make every fourth example of each class a test example.

    No random numbers are drawn, so no library's release can change the split.
    """
    held_out = np.zeros(len(whole.labels), bool)
    for label in np.unique(whole.labels):
        held_out[np.flatnonzero(whole.labels == label)[3::4]] = True
    return (
        Split(whole.images[~held_out], whole.labels[~held_out]),
        Split(whole.images[held_out], whole.labels[held_out]),
    )


def _hash_splits(*splits: Split) -> str:
    digest = hashlib.sha256()
    for images, labels in splits:
        digest.update(np.array(images.shape, "<i8").data)
        digest.update(np.ascontiguousarray(images).data)
        digest.update(np.ascontiguousarray(labels, "<i4").data)
    return digest.hexdigest()
