"""The handwritten digits that ship with scikit-learn."""

from pathlib import Path

import numpy as np

from edropout.data._images._data import ImageData, Split, with_provenance

_ZOOM = 28 / 8  # to MNIST's size, so that the same network takes both
_BRIGHTEST = 16


class BundledDigits:
    """1,797 digits that need no download."""

    def load(self, name: str, data_dir: Path | None) -> ImageData:
        from scipy.ndimage import zoom
        from sklearn.datasets import load_digits

        digits = load_digits()
        enlarged = zoom(digits.images, (1, _ZOOM, _ZOOM), order=1, mode="nearest", grid_mode=True)
        images = np.rint(enlarged * (255 / _BRIGHTEST)).astype(np.uint8)[..., None]
        whole, names = Split(images, digits.target.astype(np.int32)), tuple("0123456789")
        return with_provenance(
            name, whole, classes=10, full_sizes=(1352, 445), files=[], class_names=names
        )

    def download(self, name: str, data_dir: Path | None) -> list[Path]:
        return []
