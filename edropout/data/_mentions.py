"""Which published image set a file or folder is named after."""

import re
from pathlib import Path

# The first to match counts. Several data sets have MNIST's file names, and share its folder.
_MENTIONS = {
    "fashion_mnist": r"fashion|(?<![a-z])f[-_]?mnist",
    "another MNIST": r"kuzushiji|(?<![a-z])([ekq]|not)[-_]?mnist",
    "mnist": r"(?<![a-z])mnist",
    "svhn": "svhn",
    "cifar100": r"cifar[-_ ]?100",
    "cifar10": r"cifar[-_ ]?10",
}


def mentioned(path: Path) -> str | None:
    """The data set that the last telling part of `path` is named after."""
    for part in reversed(path.parts):
        for name, pattern in _MENTIONS.items():
            if re.search(pattern, part, re.IGNORECASE):
                return name
    return None
