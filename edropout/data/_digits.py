"""The handwritten digits that ship with scikit-learn."""

from pathlib import Path

import numpy as np

from edropout.data._images import ImageData, Split, hold_out_quarter, with_provenance

_ZOOM = 28 / 8  # to MNIST's size, so that the same network takes both
_BRIGHTEST = 16


class BundledDigits:
    """1,797 digits that need no download."""

    def load(self, name: str, data_dir: Path | None) -> ImageData:
        from scipy import ndimage
        from sklearn.datasets import load_digits

        digits = load_digits()
        enlarged = ndimage.zoom(
            digits.images, (1, _ZOOM, _ZOOM), order=1, mode="nearest", grid_mode=True
        )
        images = np.rint(enlarged * (255 / _BRIGHTEST)).astype(np.uint8)[..., None]
        train, test = hold_out_quarter(Split(images, digits.target.astype(np.int32)))
        sizes = len(train.labels), len(test.labels)
        return with_provenance(name, train, test, classes=10, full_sizes=sizes, files=[])

    def download(self, name: str, data_dir: Path | None) -> list[Path]:
        return []
