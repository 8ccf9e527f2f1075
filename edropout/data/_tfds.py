"""TensorFlow Datasets (TFDS) as a source: finding a prepared copy, or having one prepared."""

import difflib
import importlib
import inspect
import os
import re
import sys
from pathlib import Path
from typing import Any

from edropout._errors import InputError
from edropout.data._folders import existing_folder, tell
from edropout.data._images import ImageData
from edropout.data._tfds_records import image_and_label_keys, read_prepared
from edropout.data._transport import MIRROR_VARIABLE, TransferError, file_name, guarded_tfds

PREFIX = "tfds:"

# Leaves out `namespace:name`, which makes TFDS fetch and run code from the web.
_NAME = re.compile(r"(?P<dataset>[a-z]\w*)(/[\w.-]+)?(:\d+\.(\d+|\*)\.(\d+|\*))?")


class TfdsImages:
    """Any image classification set that TFDS knows, or that is prepared on this machine."""

    def load(self, name: str, data_dir: Path | None) -> ImageData:
        folder = None if data_dir is None else existing_folder(data_dir)
        tfds_name = name.removeprefix(PREFIX)
        prepared = find_prepared(tfds_name, folder) or _prepare(tfds_name, folder)
        return read_prepared(name, prepared, full_sizes=None)

    def download(self, name: str, data_dir: Path | None) -> list[Path]:
        folder = None if data_dir is None else Path(data_dir).expanduser()
        tfds_name = name.removeprefix(PREFIX)
        prepared = find_prepared(tfds_name, folder) or _prepare(tfds_name, folder)
        read_prepared(name, prepared, full_sizes=None)  # fail here, not on the offline node
        return [prepared]


def find_prepared(tfds_name: str, data_dir: Path | None) -> Path | None:
    """The folder of a prepared copy in `data_dir` or under TFDS_DATA_DIR, if there is one."""
    parsed = _NAME.fullmatch(tfds_name)
    if not parsed:
        raise InputError(
            f"{tfds_name!r} is not a name of the form NAME, NAME/CONFIG or NAME:1.2.3. Community "
            "sets (NAMESPACE:NAME) are not fetched: prepare one with TFDS, then use its plain name."
        )
    for root in (data_dir and Path(data_dir).expanduser(), _default_root()):
        # Importing TFDS takes a second or two, so look before asking it.
        if root and any((root / parsed["dataset"]).glob("**/features.json")):
            import tensorflow_datasets as tfds

            try:
                with guarded_tfds():
                    builder = tfds.core.read_only_builder.builder_from_files(
                        tfds_name, data_dir=str(root.absolute())
                    )
            except tfds.core.DatasetNotFoundError:
                continue
            except Exception as error:
                raise _failure(f"open its copy of {tfds_name} in {root}", error) from error
            return Path(builder.data_dir)
    return None


def _default_root() -> Path | None:
    """TFDS's own folder, unless that is a bucket."""
    root = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    return None if "://" in root else Path(root).expanduser()


def _prepare(tfds_name: str, data_dir: Path | None) -> Path:
    root = data_dir or _default_root()
    if root is None:
        raise InputError(
            "TFDS_DATA_DIR names a remote location, and only local folders are read. Copy or mount "
            "the data set, and give that folder as --data-dir."
        )
    import tensorflow_datasets as tfds

    try:
        with guarded_tfds():
            builder = tfds.builder(tfds_name, data_dir=str(root.absolute()), try_gcs=False)
            _refuse_before_downloading(tfds_name, builder)
            tell(f"Found no prepared {tfds_name} in {root}; TensorFlow Datasets prepares it there")
            builder.download_and_prepare(
                file_format="array_record",
                download_config=tfds.download.DownloadConfig(try_download_gcs=False),
            )
    except InputError:
        raise
    except tfds.core.DatasetNotFoundError as error:
        known = tfds.list_builders(with_community_datasets=False)
        close = difflib.get_close_matches(tfds_name, known, n=1)
        raise InputError(
            f"TensorFlow Datasets has no data set {tfds_name!r}, and none is prepared in {root}. "
            + (f"Did you mean {PREFIX}{close[0]}?" if close else "Check TFDS_DATA_DIR.")
        ) from error
    except TransferError as error:
        raise InputError(
            f"Could not download {file_name(error.url)} ({error.url}): {error}.\n"
            f"Try again, or run `edropout download {PREFIX}{tfds_name} --data-dir DIR` on a "
            f"machine that is online and copy DIR's contents to {root}\n"
            f"{MIRROR_VARIABLE} sets another download host, and `make demo` needs no download."
        ) from error
    except Exception as error:  # a builder is other people's code, and may raise anything
        raise _failure(f"prepare {tfds_name} in {root}", error) from error
    return Path(builder.data_dir)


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
