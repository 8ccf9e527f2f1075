"""TensorFlow Datasets (TFDS) as a source: finding a prepared copy, or having one prepared."""

import difflib
import importlib
import inspect
import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from edropout._errors import InputError
from edropout.data._downloads import DownloadError, RemoteFile, fetch, mirror
from edropout.data._folders import tell
from edropout.data._images._data import ImageData
from edropout.data._images._tfds_records import image_and_label_keys, read_prepared

PREFIX = "tfds:"

# Leaves out `namespace:name`, which makes TFDS fetch and run code from the web.
_NAME = re.compile(r"(?P<dataset>[a-z]\w*)(/[\w.-]+)?(?P<version>:\d+\.(\d+|\*)\.(\d+|\*))?")


def obtain(name: str, data_dir: Path | None) -> tuple[ImageData, Path]:
    """Read any image classification set that TFDS knows, or that is prepared on this machine."""
    tfds_name = name.removeprefix(PREFIX)
    prepared = find_prepared(tfds_name, data_dir) or _prepare(tfds_name, _roots(data_dir))
    return read_prepared(name, prepared), prepared


def find_prepared(tfds_name: str, data_dir: Path | None) -> Path | None:
    """The folder of a prepared copy in `data_dir` or under TFDS_DATA_DIR, if there is one."""
    if not (parsed := _NAME.fullmatch(tfds_name)):
        raise InputError(
            f"{tfds_name!r} is not a name of the form NAME, NAME/CONFIG or NAME:1.2.3. Community "
            "sets (NAMESPACE:NAME) are not fetched: prepare one with TFDS, then use its plain name."
        )
    for root in _roots(data_dir):
        # Importing TFDS takes a second or two, so look before asking it.
        if any((root / parsed["dataset"]).glob("**/features.json")):
            import tensorflow_datasets as tfds

            try:  # Given a version, TFDS looks at the files first, so an older copy is found too.
                any_version = tfds_name if parsed["version"] else f"{tfds_name}:*.*.*"
                builder = tfds.builder(any_version, data_dir=str(root))
            except (tfds.core.DatasetNotFoundError, AssertionError):  # no such set, or version
                continue
            except Exception as error:
                raise _failure(f"open its copy of {tfds_name} in {root}", error) from error
            if builder.is_prepared():
                return Path(builder.data_dir)
    return None


def _roots(data_dir: Path | None) -> list[Path]:
    """The user's folder, and TFDS's own unless that is a bucket."""
    roots = [data_dir, os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"]
    return [Path(root).expanduser().absolute() for root in roots if root and "://" not in str(root)]


def _prepare(tfds_name: str, roots: list[Path]) -> Path:
    if not roots:
        raise InputError(
            "TFDS_DATA_DIR names a remote location, and only local folders are read. Copy or mount "
            "the data set, and give that folder as --data-dir."
        )
    import tensorflow_datasets as tfds

    root = roots[0]
    try:
        if not sys.stderr.isatty():
            tfds.disable_progress_bar()  # its bars flood a job's log
        builder = tfds.builder(tfds_name, data_dir=str(root))
        _refuse_before_downloading(tfds_name, builder)
        tell(f"Found no prepared {tfds_name} in {root}; TensorFlow Datasets prepares it there")
        manual_dir = _fetch_beforehand(builder, root / "downloads" / "manual")
        config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
        builder.download_and_prepare(file_format="array_record", download_config=config)
    except InputError:
        raise
    except tfds.core.DatasetNotFoundError as error:
        known = tfds.list_builders(with_community_datasets=False)
        close = difflib.get_close_matches(tfds_name, known, n=1)
        raise InputError(
            f"TensorFlow Datasets has no data set {tfds_name!r}, and none is prepared in {root}. "
            + (f"Did you mean {PREFIX}{close[0]}?" if close else "Check TFDS_DATA_DIR.")
        ) from error
    except Exception as error:  # a builder is other people's code, and may raise anything
        raise _failure(f"prepare {tfds_name} in {root}", error) from error
    finally:
        tfds.enable_progress_bar()
    return Path(builder.data_dir)


def _fetch_beforehand(builder: Any, manual_dir: Path) -> Path:
    """Download the builder's files to where TFDS takes them from, since it knows no mirror."""
    if not builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
        manual_dir /= builder.name  # MNIST and its likes use the same file names
    listed = builder.url_infos or {}
    names = Counter(info.filename for info in listed.values())
    # The list covers every config, and does not say which files this one needs.
    all_are_needed = len(builder.BUILDER_CONFIGS) < 2
    left = []
    for url, info in listed.items():
        is_reachable = mirror() or (all_are_needed and "drive.google.com" not in url)
        if not (is_reachable and info.filename and names[info.filename] == 1):
            left.append(url)
            continue
        try:
            fetch(RemoteFile(url, int(info.size), info.checksum, info.filename), manual_dir)
        except DownloadError:
            if all_are_needed or len(left) + 1 == len(listed):
                raise
            left.append(url)
    if mirror() and (left or not listed):
        files = ", ".join(left) or f"the files of {builder.name}, which lists none"
        tell(f"EDROPOUT_MIRROR cannot give {files}. If need be, TFDS asks the publisher.")
    return manual_dir


def _refuse_before_downloading(tfds_name: str, builder: Any) -> None:
    image_key, _ = image_and_label_keys(tfds_name, builder.info)
    shape = builder.info.features[image_key].shape
    if None in shape:
        raise InputError(
            f"The images of {tfds_name} have no fixed size (their shape is {shape}). Choose a set "
            "or a config whose images have one."
        )
    # TFDS itself would notice that TensorFlow is missing only after the download.
    module = sys.modules[type(builder).__module__]
    if module.__name__.startswith("tensorflow_datasets.") and "tf.io." in inspect.getsource(module):
        importlib.import_module("tensorflow")


def _failure(action: str, error: Exception) -> InputError:
    if isinstance(error, ImportError) and re.search(r"\btensorflow\b", str(error), re.IGNORECASE):
        return InputError(
            f"TensorFlow Datasets needs TensorFlow to {action}. Run `pip install tensorflow`, or "
            "prepare the set elsewhere and copy it there: reading it needs no TensorFlow. Nor do "
            "the data sets that go by a plain name, as `mnist` in place of `tfds:mnist`."
        )
    return InputError(f"TensorFlow Datasets could not {action}: {error}")
