"""Images given by path: which form they are in, and their classes and pixels."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from edropout._errors import InputError
from edropout.data._containers import BadFileError
from edropout.data._folders import tell, visible_files
from edropout.data._images._data import ImageData, Split, describe_files, with_provenance
from edropout.data._images._forms import (
    IMAGE_SUFFIXES,
    Listing,
    Part,
    read_class_folders,
    read_npz,
    read_parquet,
    role_of,
)
from edropout.data._images._pixels import Shape, common_shape, decode_images


def load_path(path: Path) -> ImageData:
    try:
        name = path.stem if path.is_file() else path.resolve().name
        return gather(name, list_path(path))
    except BadFileError as error:
        raise InputError(f"{error}. Replace or remove it.") from error


def list_path(path: Path) -> Listing:
    if path.is_file():
        if path.suffix.lower() == ".parquet":
            return read_parquet(path, [path])
        if path.suffix.lower() == ".npz":
            return read_npz(path, str(path))
        raise InputError(f"{path} is no .npz or .parquet file. If it is an archive, unpack it.")
    files = visible_files(path, depth=16)
    tables = [file for file in files if file.suffix == ".parquet" and file.stem != "metadata"]
    has_images = any(file.suffix.lower() in IMAGE_SUFFIXES for file in files)
    if tables and (not has_images or any(role_of(str(t.relative_to(path))) for t in tables)):
        return read_parquet(path, tables)
    return read_class_folders(path, files)


def gather(
    name: str,
    listing: Listing,
    official_names: Sequence[str] | None = None,
    shape: Shape | None = None,
    full_sizes: tuple[int, int] | None = None,
) -> ImageData:
    """Read the pixels and number the classes, as the publisher does if this is a named set."""
    parts = listing.splits()
    labels, names = _numbered(listing, [part.labels for part in parts.values()])
    if official_names:
        numbers, names = _official_numbers(listing.where, names, official_names)
        labels = [numbers[each] for each in labels]
    elif not listing.names and (strays := np.setdiff1d(labels[-1], labels[0])).size:
        raise InputError(
            f"{listing.where} has test images of the class {names[strays[0]]!r}, but no training "
            "images of it. Add some, or spell the class alike in both."
        )
    if np.unique(labels[0]).size < 2:
        raise InputError(f"{listing.where} has training images of one class only. Add another.")
    if len(parts) == 1:
        tell(f"{listing.where} has no labelled test set; a quarter of each class is held out")
    pixels = _pixels(listing.where, list(parts.values()), shape)
    return with_provenance(
        name,
        *(Split(x, y.astype(np.int32)) for x, y in zip(pixels, labels, strict=True)),
        classes=len(names),
        full_sizes=full_sizes,
        files=describe_files(listing.files),
        class_names=tuple(names),
        test_split=list(parts)[-1],
    )


def _numbered(listing: Listing, labels: list[np.ndarray]) -> tuple[list[np.ndarray], Sequence[str]]:
    """Return labels that count from 0, and their names in the order of numbers or of letters."""
    values, numbers = np.unique(np.concatenate(labels), return_inverse=True)
    if listing.names:
        if not np.isin(values, np.arange(len(listing.names))).all():
            raise InputError(f"Some images in {listing.where} have no class. Label or remove them.")
        return labels, listing.names
    if values.dtype.kind not in "biufSU" or (values.dtype.kind == "f" and (values % 1).any()):
        raise InputError(f"The labels in {listing.where} must be whole numbers or class names.")
    names = (values.astype(np.int64) if values.dtype.kind == "f" else values).astype(str).tolist()
    if all(name.isdecimal() for name in names):  # so that folder 2 comes before folder 10
        order = np.argsort([int(name) for name in names], stable=True)
        names, numbers = [names[index] for index in order], np.argsort(order)[numbers]
    return np.split(numbers, [labels[0].size])[: len(labels)], names


def _official_numbers(
    where: object, names: Sequence[str], official: Sequence[str]
) -> tuple[np.ndarray, Sequence[str]]:
    """Match classes by name or else by number. Others of the right count keep their own names."""

    def plain(name: object) -> str:
        return re.sub(r"(?<=\w)[\W_]+", "", str(name).lower())

    for keys in (official, range(len(official))):
        numbers = {plain(key): number for number, key in enumerate(keys)}
        if all(plain(name) in numbers for name in names):
            return np.array([numbers[plain(name)] for name in names]), official
    if len(names) != len(official):
        raise InputError(f"{where} has {len(names):,} classes, not {len(official)}.")
    return np.arange(len(names)), names


def _pixels(where: object, parts: Sequence[Part], expected: Shape | None) -> Iterator[np.ndarray]:
    if files := [part.images() for part in parts if callable(part.images)]:
        shape = common_shape(where, chain(*files), sum(part.labels.size for part in parts))
        shape = (*shape[:2], (expected or shape)[2])  # MNIST's images are often saved as colour
    for labels, images in parts:
        found = shape if callable(images) else images.shape[1:]
        if found != (expected := expected or found):
            raise InputError(f"{where} has images of shape {found}, where {expected} is needed.")
        yield decode_images(images(), labels.size, shape) if callable(images) else images
