"""TensorFlow Datasets (TFDS) as a source: finding a prepared set, preparing one, and reading it."""

import difflib
import io
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edropout._errors import InputError
from edropout.data._download import DownloadError, RemoteFile, fetch, mirror
from edropout.data._files import BadFileError, reading, tell
from edropout.data._images import (
    UNLABELLED,
    ImageData,
    Split,
    describe_files,
    publishers_numbers,
    with_provenance,
)
from edropout.data._pixels import refuse_too_large

PREFIX = "tfds:"

# Leaves out `namespace:name`, which makes TFDS fetch and run code from the web.
_NAME = re.compile(r"(?P<dataset>[a-z]\w*)(/[\w.-]+)?(?P<version>:\d+\.(\d+|\*)\.(\d+|\*))?")
_TEST_SPLITS = ("test", "validation", "valid", "val")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class MissingLibraryError(InputError):
    """TFDS is not installed, or needs TensorFlow for this."""


def _import_tfds() -> Any:
    try:
        import tensorflow_datasets
    except ImportError as error:
        raise MissingLibraryError(
            f"TensorFlow Datasets cannot be imported ({error}). It needs array-record, which has "
            "no build for Python 3.15. Install edropout with its dependencies on an older Python."
        ) from error
    return tensorflow_datasets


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
            tfds = _import_tfds()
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
    tfds, root = _import_tfds(), roots[0]
    try:
        if not sys.stderr.isatty():
            tfds.disable_progress_bar()  # its bars flood a job's log
        builder = tfds.builder(tfds_name, data_dir=str(root))
        _refuse_before_downloading(tfds_name, builder)
        tell(f"Found no prepared {tfds_name} in {root}; TensorFlow Datasets prepares it there")
        manual_dir = (
            _fetch_from_mirror(builder, root / "downloads" / "manual") if mirror() else None
        )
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


def _fetch_from_mirror(builder: Any, manual_dir: Path) -> Path:
    """Download the builder's files to where TFDS takes them from, since it knows no mirror."""
    if not builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
        manual_dir /= builder.name  # MNIST and its likes use the same file names
    listed = builder.url_infos or {}
    names = Counter(info.filename for info in listed.values())
    left = []
    for url, info in listed.items():
        if not info.filename or names[info.filename] > 1:
            left.append(url)
            continue
        try:
            fetch([RemoteFile(url, int(info.size), info.checksum, info.filename)], manual_dir)
        except DownloadError:
            left.append(url)
            # The list covers every config, and does not say which files this one needs.
            if len(builder.BUILDER_CONFIGS) < 2 or len(left) == len(listed):
                raise
    if left or not listed:
        files = ", ".join(left) or f"the files of {builder.name}, which lists none"
        tell(f"EDROPOUT_MIRROR cannot give {files}. If need be, TFDS asks the publisher.")
    return manual_dir


def _refuse_before_downloading(tfds_name: str, builder: Any) -> None:
    image_key, _ = _image_and_label_keys(tfds_name, builder.info)
    shape = builder.info.features[image_key].shape
    if None in shape:
        raise InputError(
            f"The images of {tfds_name} have no fixed size (their shape is {shape}). Choose a set "
            "or a config whose images have one."
        )


def _failure(action: str, error: Exception) -> InputError:
    if isinstance(error, ImportError) and re.search(r"\btensorflow\b", str(error), re.IGNORECASE):
        return MissingLibraryError(
            f"TensorFlow Datasets needs TensorFlow to {action}. Run `pip install tensorflow`. A "
            "set that is prepared as ArrayRecord files is read without it, and so are the sets "
            "that go by a plain name, as `mnist` in place of `tfds:mnist`."
        )
    return InputError(f"TensorFlow Datasets could not {action}: {error}")


def read_prepared(
    name: str,
    folder: Path,
    full_sizes: tuple[int, int] | None = None,
    official_names: tuple[str, ...] | None = None,
) -> ImageData:
    """Read the set in `folder`. A named set gives its publisher's sizes and class names."""
    try:
        with reading(folder, f"a prepared copy of {name}"):
            builder = _import_tfds().builder_from_directory(folder)
            return _read(name, builder, full_sizes, official_names)
    except BadFileError as error:
        raise InputError(f"{error}. Move the folder away and prepare or copy it again.") from error


def _image_and_label_keys(name: str, info: Any) -> tuple[str, str]:
    """The features to learn from and to predict."""
    features = _import_tfds().features
    by_key = dict(info.features.items()) if isinstance(info.features, features.FeaturesDict) else {}

    def choose(kind: type, usual_key: str) -> str:
        keys = [key for key, feature in by_key.items() if isinstance(feature, kind)]
        preferred = [key for key in (*(info.supervised_keys or ()), usual_key) if key in keys]
        if not preferred and len(keys) != 1:
            raise InputError(
                f"{name} is not an image classification set: it needs one {kind.__name__} feature, "
                f"and has {len(keys)} among {sorted(by_key)}. Choose another data set."
            )
        return (preferred or keys)[0]

    image_key, label_key = choose(features.Image, "image"), choose(features.ClassLabel, "label")
    if (dtype := np.dtype(by_key[image_key].np_dtype)) != np.uint8:
        raise InputError(f"{name} has {dtype} pixels. Choose a data set with 8-bit images.")
    if (by_key[label_key].num_classes or 0) < 2:
        raise InputError(f"{name} declares fewer than two classes. Choose another data set.")
    return image_key, label_key


def _read(
    name: str,
    builder: Any,
    full_sizes: tuple[int, int] | None,
    official_names: tuple[str, ...] | None,
) -> ImageData:
    info = builder.info
    keys = _image_and_label_keys(name, info)
    counts = {split: about.num_examples for split, about in info.splits.items()}
    if not counts.get("train"):
        raise InputError(
            f"{name} has no training examples among its splits {sorted(counts)}. Choose a "
            "data set with a split called 'train'."
        )
    # Competitions publish a test split whose labels are all -1.
    tests = (
        s
        for s in _TEST_SPLITS
        if counts.get(s) and next(_examples(builder, s, *keys))[1] != UNLABELLED
    )
    used = ["train", *islice(tests, 1)]
    shape = next(_examples(builder, "train", *keys))[0].shape
    refuse_too_large(name, sum(counts[split] for split in used), shape)

    splits, classes = [], info.features[keys[1]]
    names = official_names or tuple(classes.names)
    numbers = np.arange(len(names))
    if official_names:
        numbers = publishers_numbers(builder.data_dir, classes.names, official_names)
    for split in used:
        images, labels = np.empty((counts[split], *shape), np.uint8), []
        for row, (image, label) in zip(images, _examples(builder, split, *keys), strict=True):
            if image.shape != shape:
                raise InputError(
                    f"The images of {name} have no fixed size: there are {shape} and "
                    f"{image.shape}. Choose a set or a config whose images have one."
                )
            if not 0 <= label < classes.num_classes:
                raise InputError(
                    f"Some {split} images of {name} have no class. Choose another set."
                )
            row[:] = image
            labels.append(label)
        splits.append(Split(images, numbers[labels].astype(np.int32)))
    return with_provenance(
        name,
        *splits,
        classes=len(names),
        full_sizes=full_sizes,
        files=describe_files(path for split in used for path in _shards(builder, split)),
        class_names=names,
        tfds=info.full_name,
        test_split=used[-1],
    )


def _examples(
    builder: Any, split: str, image_key: str, label_key: str
) -> Iterator[tuple[np.ndarray, int]]:
    """Decode two features. TFDS would do them all, with whichever image library it finds."""
    from tensorflow_datasets.proto import tf_example_pb2

    mode = _MODES[builder.info.features[image_key].shape[-1] or 3]
    for record in _records(builder, split):
        features = tf_example_pb2.Example.FromString(record).features.feature
        image = Image.open(io.BytesIO(features[image_key].bytes_list.value[0])).convert(mode)
        yield np.atleast_3d(np.asarray(image)), features[label_key].int64_list.value[0]


def _records(builder: Any, split: str) -> Iterable[bytes]:
    tfds = _import_tfds()
    if builder.info.file_format != tfds.core.FileFormat.TFRECORD:
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        return builder.as_data_source(split, deserialize_method=raw)
    try:
        import tensorflow as tf
    except ImportError as error:
        raise _failure(f"read the TFRecord files in {builder.data_dir}", error) from error
    with suppress(RuntimeError):  # the user's own program has started TensorFlow
        tf.config.set_visible_devices([], "GPU")  # or it takes the memory that JAX needs
    return tf.data.TFRecordDataset(list(map(str, _shards(builder, split)))).as_numpy_iterator()


def _shards(builder: Any, split: str) -> list[Path]:
    return [Path(builder.data_dir, name) for name in builder.info.splits[split].filenames]
