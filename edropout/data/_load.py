"""Loading an image set by its name or path: from a copy on this machine, or by download."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edropout._errors import InputError
from edropout.data import _tfds
from edropout.data._copies import Copy, LocalCopies
from edropout.data._download import (
    AUTO,
    HUGGING_FACE,
    PUBLISHER,
    DownloadError,
    chosen_source,
    fetch,
    require_only_source,
)
from edropout.data._files import (
    BadFileError,
    TooLargeError,
    existing_folder,
    folder_or_cache,
    suggestion,
    tell,
)
from edropout.data._images import ImageData, Split, gather, with_provenance
from edropout.data._own import list_path, read_parquet
from edropout.data._published import HUB_FILES, IMAGE_SOURCES, Publication

_DIGITS = "digits"
_BRIGHTEST_DIGIT = 16
_FROM = {AUTO: "", PUBLISHER: " from its publisher", HUGGING_FACE: " from Hugging Face"}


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
            The last takes any copy on this machine. Without one it asks Hugging Face, and the
            publisher if that fails. The default is `EDROPOUT_SOURCE`, or else `"auto"`.
        resuming: The `provenance` that a run recorded. Copies of a published set differ in the
            order of their rows, so this picks the run's copy, and refuses a `source` that names the
            other. If that copy was the user's own and is gone, another may be returned: compare
            the `sha256`.

    Returns:
        The training and the test set, with a record of where they came from.

    Raises:
        InputError: If the data is missing, damaged, ambiguous or too large for memory.

    Examples:
        >>> from edropout.data import load_images
        >>> digits = load_images("digits")
        >>> digits.train.images.shape, digits.test.labels.shape, digits.classes
        ((1352, 28, 28, 1), (445,), 10)
    """
    if isinstance(name, str) and name in IMAGE_SOURCES and name != _DIGITS:
        data_dir = data_dir and existing_folder(data_dir)
        return _load_published(IMAGE_SOURCES[name], data_dir, chosen_source(source), resuming).data
    require_only_source(name, source)
    if name == _DIGITS:
        return _load_digits()
    if isinstance(name, str) and name.startswith(_tfds.PREFIX):
        return _tfds.obtain(name, data_dir and existing_folder(data_dir))[0]
    path = _existing_path(name, data_dir)
    try:
        return gather(path.stem if path.is_file() else path.resolve().name, list_path(path))
    except BadFileError as error:
        raise InputError(f"{error}. Replace or remove it.") from error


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
        >>> from edropout.data import download_images
        >>> download_images("digits")  # these ship with scikit-learn
        []
    """
    if name in IMAGE_SOURCES and name != _DIGITS:
        about, source = IMAGE_SOURCES[name], chosen_source(source)
        # A copy is read, so that a damaged one fails here and not on the offline node.
        copy = _find(about, data_dir, source, use_prepared=data_dir is None)
        return (copy or _download(about, data_dir, source)).paths
    require_only_source(name, source)
    if name == _DIGITS:
        return []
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


def _load_digits() -> ImageData:
    from scipy.ndimage import zoom
    from sklearn.datasets import load_digits

    about, digits = IMAGE_SOURCES[_DIGITS], load_digits()
    factor = about.shape[0] / digits.images.shape[1]  # so that MNIST's network takes them
    enlarged = zoom(digits.images, (1, factor, factor), order=1, mode="nearest", grid_mode=True)
    images = np.rint(enlarged * (255 / _BRIGHTEST_DIGIT)).astype(np.uint8)[..., None]
    return with_provenance(
        about.name,
        Split(images, digits.target.astype(np.int32)),
        classes=about.classes,
        full_sizes=about.full_sizes,
        files=[],
        class_names=about.class_names,
    )


def _load_published(
    about: Publication, data_dir: Path | None, source: str, recorded: Mapping[str, Any] | None
) -> Copy:
    if recorded and recorded.get("name") == about.name:
        source = _source_to_resume(recorded, source)
        if copy := LocalCopies(about, data_dir).with_hash(recorded.get("sha256")):
            return copy
    if copy := _find(about, data_dir, source, use_prepared=True):
        return copy
    if data_dir and not os.access(data_dir, os.W_OK):
        tell(f"{data_dir} holds no {about.name} and is read-only, so the cache is used instead")
        return _load_published(about, None, source, recorded)
    return _download(about, data_dir, source)


def _source_to_resume(recorded: Mapping[str, Any], chosen: str) -> str:
    """Return the source whose download the recorded copy may be. Without one, the choice stands."""
    names = tuple(file["name"] for file in recorded.get("files", ()))
    has_publishers_format = "test_split" not in recorded  # which all other forms record
    if not recorded.get("complete") or not (names == HUB_FILES or has_publishers_format):
        return chosen
    began_on = PUBLISHER if has_publishers_format else HUGGING_FACE
    if chosen not in (AUTO, began_on):
        raise InputError(
            f"This run began on {recorded['name']}{_FROM[began_on]}, and the copy{_FROM[chosen]} "
            f"may have its rows in another order. Name the source {began_on}, as in "
            f"EDROPOUT_SOURCE={began_on}, or name none."
        )
    return began_on


def _find(
    about: Publication, data_dir: Path | None, source: str, use_prepared: bool
) -> Copy | None:
    if source != HUGGING_FACE:
        return LocalCopies(about, data_dir, use_prepared, source == PUBLISHER).best()
    paths = [folder_or_cache(data_dir) / remote.name for remote in about.hub_downloads]
    return _from_hub(about, data_dir) if paths and all(map(os.path.exists, paths)) else None


def _download(about: Publication, data_dir: Path | None, source: str) -> Copy:
    folder = folder_or_cache(data_dir)
    use_hub = about.hub_downloads and source != PUBLISHER
    use_publisher = about.downloads and source != HUGGING_FACE
    if not (use_hub or use_publisher):
        raise InputError(f"{folder} holds no {about.name}, and none is offered{_FROM[source]}.")
    tell(f"Found no {about.name}{_FROM[source]} in {folder}; downloading it there")
    if use_hub:
        try:
            return _from_hub(about, folder)
        except DownloadError as error:
            if not use_publisher:
                raise
            tell(f"{str(error).splitlines()[0]} Trying the publisher in place of Hugging Face.")
    paths = fetch(about.downloads, folder)
    return Copy(about.read_files(paths), paths)


def _from_hub(about: Publication, data_dir: Path | None) -> Copy:
    """These files are not the publisher's, so their images are checked too."""
    paths = [folder_or_cache(data_dir) / remote.name for remote in about.hub_downloads]
    were_there = set(filter(os.path.lexists, paths))
    fetch(about.hub_downloads, data_dir)
    try:
        data = about.read_listing(read_parquet(paths[0].parent, paths))
        if not data.provenance["complete"] or about.identify(data) != about.name:
            raise InputError(f"they are not the images of {about.name}.")
    except TooLargeError:
        raise
    except InputError as error:
        for path in set(paths) - were_there:
            path.unlink(missing_ok=True)
        if were_there:
            raise InputError(
                f"The files in {paths[0].parent} are not Hugging Face's: {str(error).rstrip('.')}. "
                "Move them away to download those, or name no source to use your own."
            ) from error
        raise DownloadError(f"Hugging Face's files were discarded: {error}") from error
    return Copy(data, [paths[0].parent])
