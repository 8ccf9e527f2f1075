"""The image data sets, by name. A new one is one more entry in `_sources.toml`."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edropout._errors import InputError
from edropout.data._downloads import RemoteFile, require_only_source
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
"""The named image sets. Its keys are the names that `load_images` takes."""


def load_images(
    name: str | os.PathLike[str],
    data_dir: Path | None = None,
    *,
    source: str | None = None,
    resuming: Mapping[str, Any] | None = None,
) -> ImageData:
    """Read a data set into memory, downloading it only if no copy is found.

    Args:
        name: A key of `IMAGE_SOURCES`, `"tfds:NAME"` for a TensorFlow Datasets set, or the path
            of an `.npz` file, of Parquet files or of a folder that has a folder for each class.
        data_dir: An existing folder to search and to download to. The default is the cache.
        source: Whose copy of a published set to use: `"publisher"`, `"huggingface"` or `"auto"`.
            The last takes any copy on this machine. Without one it asks the publisher, and then
            Hugging Face if the publisher's host fails or is slow. The default is the variable
            `EDROPOUT_SOURCE`, or else `"auto"`.
        resuming: The `provenance` that a run recorded. Copies of a published set differ in the
            order of their rows, so this picks the run's copy, whatever `source` says. If that copy
            is gone and cannot be downloaded, another may be returned: compare the `sha256`.

    Returns:
        The training and the test set, with a record of where they came from.

    Raises:
        InputError: If the data is missing, damaged, ambiguous or too large for memory.

    Examples:
        >>> digits = load_images("digits")
        >>> digits.train.images.shape, digits.test.labels.shape, digits.classes
        ((1352, 28, 28, 1), (445,), 10)
    """
    entry = IMAGE_SOURCES.get(name) if isinstance(name, str) else None
    if isinstance(entry, PublishedImages):
        return entry.load(str(name), data_dir, source=source, resuming=resuming)
    require_only_source(name, source)
    if entry:
        return entry.load(str(name), data_dir)
    if isinstance(name, str) and name.startswith(_tfds.PREFIX):
        return _tfds.obtain(name, data_dir and existing_folder(data_dir))[0]
    return load_path(_existing_path(name, data_dir))


def download_images(
    name: str, data_dir: Path | None = None, *, source: str | None = None
) -> list[Path]:
    """Make `load_images` work offline. A copy that is already there is checked and kept.

    Args:
        name: As in `load_images`.
        data_dir: The folder to fill, which is created if need be. The default is the cache.
        source: As in `load_images`.

    Returns:
        The files or the folder that `load_images` will read, given the same arguments.

    Raises:
        InputError: If the download fails, or the copy that is there is damaged.

    Examples:
        >>> download_images("digits")  # these ship with scikit-learn
        []
    """
    entry = IMAGE_SOURCES.get(name)
    if isinstance(entry, PublishedImages):
        return entry.download(name, data_dir, source=source)
    require_only_source(name, source)
    if entry:
        return entry.download(name, data_dir)
    if name.startswith(_tfds.PREFIX):
        return [_tfds.obtain(name, data_dir)[1]]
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
