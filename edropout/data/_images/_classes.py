"""Numbering the classes: by their own order, or as the publisher of a named set does."""

import re
from collections.abc import Sequence

import numpy as np

from edropout._errors import InputError
from edropout.data._folders import tell


def numbered(where: object, labels: list[np.ndarray]) -> tuple[list[np.ndarray], Sequence[str]]:
    """Return each split's labels counted from 0, and their names in numeric or alphabetic order."""
    values, numbers = np.unique(np.concatenate(labels), return_inverse=True)
    if values.dtype.kind not in "biufSU" or (values.dtype.kind == "f" and (values % 1).any()):
        raise InputError(f"The labels in {where} must be whole numbers or class names.")
    names = (values.astype(np.int64) if values.dtype.kind == "f" else values).astype(str).tolist()
    if all(name.isdecimal() for name in names):  # so that folder 2 comes before folder 10
        order = np.argsort([int(name) for name in names], stable=True)
        names, numbers = [names[index] for index in order], np.argsort(order)[numbers]
    return np.split(numbers, [labels[0].size])[: len(labels)], names


def publishers_numbers(where: object, names: Sequence[str], official: Sequence[str]) -> np.ndarray:
    """Return the publisher's number of each class, which is known by its name or its number."""
    for keys in (official, range(len(official))):
        numbers = {_plain(key): number for number, key in enumerate(keys)}
        if all(_plain(name) in numbers for name in names):
            return np.array([numbers[_plain(name)] for name in names])
    if len(names) != len(official):
        raise InputError(f"{where} has {len(names):,} classes, not {len(official)}.")

    # Hugging Face's CIFAR-100 has "cra" for "crab". Such a name is known by the others' order.
    known = set(map(_plain, official))
    pairs = zip(names, official, strict=True)
    differing = [(name, proper) for name, proper in pairs if _plain(name) != _plain(proper)]
    if 2 * len(differing) < len(names) and not any(_plain(name) in known for name, _ in differing):
        spellings = ", ".join(f"{name!r} as {proper!r}" for name, proper in differing)
        tell(f"Reading the classes of {where} by the publisher's names: {spellings}")
        return np.arange(len(names))
    stranger = next(name for name in names if _plain(name) not in known)
    raise InputError(
        f"{where} has a class {stranger!r}, which the publisher does not. Rename the classes as "
        "the publisher does, or keep their names by giving that path as the data set."
    )


def _plain(name: object) -> str:
    """Drop case and punctuation, but not a number's minus sign."""
    return re.sub(r"(?<=\w)[\W_]+", "", str(name).lower())
