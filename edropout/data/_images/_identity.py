"""Telling the published data sets apart by their images."""

import hashlib
import zlib

import numpy as np

from edropout.data._images._data import ImageData, Split

# Of the training and the test set, computed from whole copies. There was none of the other sets.
FINGERPRINTS = {
    "mnist": ("2e141b97ecca6bc0", "f38f8aab38e092f5"),
    "fashion_mnist": ("a313f83ee66b58dc", "27b655f5882a4f74"),
    "cifar100": ("f77e728d45d3ce56", "34ece3a172c1378d"),
}
_BALANCED = ("cifar10",)  # as many images in each class


def fingerprint(split: Split) -> str:
    """A hash of the labelled images that does not depend on their order."""
    rows = np.fromiter(map(zlib.crc32, split.images, split.labels.tolist()), "<u4")
    return hashlib.sha256(np.sort(rows).data).hexdigest()[:16]


def true_name(data: ImageData, full_sizes: tuple[int, int]) -> str | None:
    """The set that the images are known to be, or None for none. A subset is taken on trust."""
    splits = data.train, data.test
    prints = [fingerprint(split) for split in splits]
    for name, known in FINGERPRINTS.items():
        if name != data.name and set(prints) & set(known):
            return name
    expected = FINGERPRINTS.get(data.name, prints)
    for (_, labels), size, found, own in zip(splits, full_sizes, prints, expected, strict=True):
        is_uneven = data.name in _BALANCED and np.ptp(np.bincount(labels, minlength=data.classes))
        if labels.size > size or (labels.size == size and (found != own or is_uneven)):
            return None
    return data.name
