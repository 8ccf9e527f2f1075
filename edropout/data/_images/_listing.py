"""What a folder or file of the user's images holds, before the pixels are decoded."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edropout._errors import InputError
from edropout.data._images._pixels import Encoded
from edropout.data._images._ranges import BYTE_WHITE

ROLES = {"train": "train(ing)?", "test": "test(ing)?", "validation": "val(id|idation)?"}
UNLABELLED = -1  # what contests put in place of their test set's labels


class Part(NamedTuple):
    """Labels as the source has them, and pixels or a function that yields the image files."""

    labels: np.ndarray
    images: np.ndarray | Callable[[], Iterator[Encoded]]


class Listing(NamedTuple):
    """The splits of one data set.

    Attributes:
        where: How to name the data set in a message.
        parts: The splits, by their keys in `ROLES`.
        files: The files to record in the provenance.
        names: The declared class names, if any. The labels are then positions in them.
        white: The stored value that became 255, where the pixels came as arrays.
        once_misread: As in `ImageData`.
    """

    where: object
    parts: dict[str, Part]
    files: Sequence[Path] = ()
    names: tuple[str, ...] | None = None
    white: int = BYTE_WHITE
    once_misread: tuple[str, ...] = ()

    def splits(self) -> dict[str, Part]:
        """Return the training set, then the test set if there is a labelled one."""
        if "train" not in self.parts or not self.parts["train"].labels.size:
            raise InputError(f"{self.where} has no training images. Add some, and call them train.")
        no_class = {UNLABELLED} - set(self.parts["train"].labels.tolist())
        scored = [role for role in ("test", "validation") if role in self.parts]
        scored = [role for role in scored if set(self.parts[role].labels.tolist()) - no_class]
        return {role: self.parts[role] for role in ["train", *scored[:1]]}


def role_of(name: str) -> str | None:
    """Which split a name such as `Training`, `seg_test` or `val-00001.parquet` stands for."""
    for role, word in ROLES.items():
        if re.search(rf"(?<![a-z]){word}(?![a-z])", name, re.IGNORECASE):
            return role
    return None


def refuse_rivals(role: str, folders: Collection[Path]) -> None:
    if len(folders) > 1:
        one, other, *_ = sorted(folders)
        raise InputError(f"Both {one} and {other} hold a {role} set. Give or keep only one.")
