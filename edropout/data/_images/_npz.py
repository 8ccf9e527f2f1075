"""Images and labels as arrays in one `.npz` file."""

import math
import re
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from edropout._errors import InputError
from edropout.data._containers import reading
from edropout.data._images._listing import ROLES, Listing, Part
from edropout.data._images._memory import refuse_too_large
from edropout.data._images._ranges import arrays_to_bytes

_MOST_CHANNELS = 4


def read_npz(file: Path | IO[bytes], where: str) -> Listing:
    with reading(where, "an .npz file of plain arrays"), zipfile.ZipFile(file) as npz:
        members = {name.lower().removesuffix(".npy"): name for name in npz.namelist()}
        endings = _endings_by_role(where, members)
        _refuse_too_large(where, npz, [members[f"x{ending}"] for ending in endings.values()])
        parts = {}
        for role, ending in endings.items():
            images, labels = (_read_array(npz, members[letter + ending]) for letter in "xy")
            parts[role] = Part(_one_label_each(where, ending, labels, len(images)), images)

        parts = Listing(where, parts).splits()
        arrays = {
            f"x{endings[role]}": _channels_last(f"x{endings[role]} in {where}", part.images)
            for role, part in parts.items()
            if isinstance(part.images, np.ndarray)
        }
        pixels, white, once_misread = arrays_to_bytes(where, arrays)
    parts = {role: Part(parts[role].labels, x) for role, x in zip(parts, pixels, strict=True)}
    files = [file] if isinstance(file, Path) else []
    return Listing(where, parts, files, white=white, once_misread=once_misread)


def _endings_by_role(where: str, members: dict[str, str]) -> dict[str, str]:
    """Return what follows `x` and `y` in the names of each split's arrays, such as `_val`."""
    endings = {
        role: name[1:]
        for name in members
        for role, word in ROLES.items()
        if re.fullmatch(f"x_{word}", name) and f"y{name[1:]}" in members
    }
    if "train" not in endings:
        raise InputError(
            f"{where} holds {', '.join(members) or 'nothing'}. Call the arrays x_train and "
            "y_train, and those of a test set x_test and y_test."
        )
    if "test" in endings:
        endings.pop("validation", None)
    return endings


def _refuse_too_large(where: str, npz: zipfile.ZipFile, members: list[str]) -> None:
    total = 0
    for member in members:
        with npz.open(member) as stream:
            is_old = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            (count, *shape), _, dtype = read_header(stream)
        total += count
        refuse_too_large(where, total, tuple(shape), dtype.itemsize)


def _read_array(npz: zipfile.ZipFile, member: str) -> np.ndarray:
    with npz.open(member) as stream:
        return npy.read_array(stream)


def _one_label_each(where: str, ending: str, labels: np.ndarray, count: int) -> np.ndarray:
    is_table = labels.ndim == 2 and labels.shape[1] > 1
    if is_table and (np.count_nonzero(labels, axis=1) == 1).all():
        labels = labels.argmax(1)  # one-hot
    if labels.size != count:
        raise InputError(
            f"{where} has {count:,} images in x{ending}, and y{ending} has shape {labels.shape}. "
            "Give each image one label."
        )
    return labels.ravel()


def _channels_last(where: str, array: np.ndarray) -> np.ndarray:
    """Take channels last, first or absent, or square grey images as rows."""
    if array.ndim == 2 and (side := math.isqrt(array.shape[1])) ** 2 == array.shape[1]:
        array = array.reshape(-1, side, side)
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim == 4 and array.shape[1] <= _MOST_CHANNELS < array.shape[3]:
        array = np.moveaxis(array, 1, -1)
    if array.ndim != 4 or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            f"{where} is {array.dtype} of shape {array.shape}. Save numbers of shape "
            "(example, height, width) or (example, height, width, channel)."
        )
    return array
