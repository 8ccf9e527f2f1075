"""Images given by path: which form they are in, and their classes and pixels."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from edropout._errors import InputError
from edropout.data._containers import BadFileError, needing_memory
from edropout.data._folders import tell, visible_files
from edropout.data._images._class_folders import IMAGE_SUFFIXES, read_class_folders
from edropout.data._images._classes import numbered, publishers_numbers
from edropout.data._images._data import ImageData, Split, describe_files, with_provenance
from edropout.data._images._listing import Listing, Part, role_of
from edropout.data._images._memory import Shape
from edropout.data._images._npz import read_npz
from edropout.data._images._parquet import read_parquet
from edropout.data._images._pixels import Survey, decode_images, survey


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
    splits = listing.splits()
    parts = list(splits.values())
    labels, names = _labels(listing, parts, official_names)
    if len(parts) == 1:
        tell(f"{listing.where} has no labelled test set; a quarter of each class is held out")
    with needing_memory(listing.where):
        pixels, found = _pixels(listing, parts, shape)
        return with_provenance(
            name,
            *(Split(x, y.astype(np.int32)) for x, y in zip(pixels, labels, strict=True)),
            classes=len(names),
            full_sizes=full_sizes,
            files=describe_files(listing.files),
            class_names=tuple(names),
            once_misread=listing.once_misread + found.once_misread,
            test_split=list(splits)[-1],
            pixel_range=[0, found.white],
        )


def _labels(
    listing: Listing, parts: Sequence[Part], official_names: Sequence[str] | None
) -> tuple[list[np.ndarray], Sequence[str]]:
    """Return each part's labels, counted from 0, and the names of the classes."""
    labels = [part.labels for part in parts]
    labels, names = (labels, listing.names) if listing.names else numbered(listing.where, labels)
    if official_names:
        numbers = publishers_numbers(listing.where, names, official_names)
        labels, names = [numbers[each.astype(int)] for each in labels], official_names
    elif not listing.names and (strays := np.setdiff1d(labels[-1], labels[0])).size:
        raise InputError(
            f"{listing.where} has test images of the class {names[strays[0]]!r}, but no training "
            "images of it. Add some, or spell the class alike in both."
        )
    if np.unique(labels[0]).size < 2:
        raise InputError(f"{listing.where} has training images of one class only. Add another.")
    return labels, names


def _pixels(
    listing: Listing, parts: Sequence[Part], expected: Shape | None
) -> tuple[list[np.ndarray], Survey]:
    """Return each part's pixels, and how they were read. All parts are arrays, or all are files."""
    arrays = [part.images for part in parts if isinstance(part.images, np.ndarray)]
    if arrays:
        shape = expected or arrays[0].shape[1:]
        for array in arrays:
            _require_shape(listing.where, array.shape[1:], shape)
        return arrays, Survey(shape, listing.white, ())

    files = [part.images for part in parts if callable(part.images)]
    counts = [part.labels.size for part in parts]
    found = survey(listing.where, lambda: chain(*(each() for each in files)), sum(counts))
    shape = (*found.shape[:2], (expected or found.shape)[2])  # MNIST is often saved as colour
    _require_shape(listing.where, shape, expected or shape)
    pairs = zip(files, counts, strict=True)
    return [decode_images(each(), count, shape, found.white) for each, count in pairs], found


def _require_shape(where: object, found: Shape, needed: Shape) -> None:
    if found != needed:
        raise InputError(f"{where} has images of shape {found}, where {needed} is needed.")
