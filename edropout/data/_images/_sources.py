"""The image data sets, by name. A new one is one more entry in `_sources.toml`."""

import os
import tomllib
from pathlib import Path
from typing import Any

from edropout._errors import InputError
from edropout.data._downloads import RemoteFile
from edropout.data._folders import existing_folder, suggestion
from edropout.data._images import _tfds
from edropout.data._images._data import ImageData
from edropout.data._images._digits import BundledDigits
from edropout.data._images._formats import LAYOUTS
from edropout.data._images._own import load_path
from edropout.data._images._published import PublishedImages


def _published(entry: dict[str, Any]) -> PublishedImages:
    entry["downloads"] = [RemoteFile(**file) for file in entry["downloads"]]
    entry["layouts"] = [LAYOUTS[layout] for layout in entry["layouts"]]
    entry |= {key: tuple(value) for key, value in entry.items() if isinstance(value, list)}
    return PublishedImages(**entry)


_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
IMAGE_SOURCES: dict[str, PublishedImages | BundledDigits] = {
    **{name: _published(entry) for name, entry in _TABLE.items()},
    "digits": BundledDigits(),
}


def load_images(name: str | os.PathLike[str], data_dir: Path | None = None) -> ImageData:
    """Read a data set into memory, downloading it only if no copy is found.

    Args:
        name: A key of `IMAGE_SOURCES`, `"tfds:NAME"` for a TensorFlow Datasets set, or the path
            of an `.npz` file, of Parquet files or of a folder that has a folder for each class.
        data_dir: An existing folder to search and to download to. The default is the cache.

    >>> digits = load_images("digits")
    >>> digits.train.images.shape, digits.test.labels.shape, digits.classes
    ((1352, 28, 28, 1), (445,), 10)
    """
    if isinstance(name, str) and name.startswith(_tfds.PREFIX):
        return _tfds.obtain(name, data_dir and existing_folder(data_dir))[0]
    if isinstance(name, str) and name in IMAGE_SOURCES:
        return IMAGE_SOURCES[name].load(name, data_dir)
    return load_path(_existing_path(name, data_dir))


def download_images(name: str, data_dir: Path | None = None) -> list[Path]:
    """Make `load_images(name, data_dir)` work offline, and return the paths that it will read.

    `data_dir` is created if need be. A copy that is already there is checked and kept.

    >>> download_images("digits")  # these ship with scikit-learn
    []
    """
    if name.startswith(_tfds.PREFIX):
        return [_tfds.obtain(name, data_dir)[1]]
    if name in IMAGE_SOURCES:
        return IMAGE_SOURCES[name].download(name, data_dir)
    return [_existing_path(name, data_dir)]


def _existing_path(name: str | os.PathLike[str], data_dir: Path | None) -> Path:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)
    for place in (path, Path(data_dir or "").expanduser() / path):
        if name and os.path.exists(place):  # noqa: PTH110
            return place
    raise InputError(
        f"There is no data set, file or folder {os.fspath(name)!r}.{suggestion(path)} Choose from "
        f"{', '.join(IMAGE_SOURCES)}, write {_tfds.PREFIX}NAME for one from TensorFlow Datasets, "
        "or give the path of your own images."
    )
