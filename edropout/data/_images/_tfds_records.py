"""Reading a data set that TensorFlow Datasets (TFDS) has prepared, without TensorFlow."""

import io
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edropout._errors import InputError
from edropout.data._containers import BadFileError, reading
from edropout.data._images._classes import publishers_numbers
from edropout.data._images._data import ImageData, Split, describe_files, with_provenance
from edropout.data._images._memory import refuse_too_large

_TEST_SPLITS = ("test", "validation", "valid", "val")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def read_prepared(
    name: str,
    folder: Path,
    full_sizes: tuple[int, int] | None = None,
    official_names: tuple[str, ...] | None = None,
) -> ImageData:
    """Read the set in `folder`. A named set gives its publisher's sizes and class names."""
    try:
        with reading(folder, f"a prepared copy of {name}"):
            import tensorflow_datasets as tfds

            return _read(name, tfds.builder_from_directory(folder), full_sizes, official_names)
    except BadFileError as error:
        raise InputError(f"{error}. Move the folder away and prepare or copy it again.") from error


def image_and_label_keys(name: str, info: Any) -> tuple[str, str]:
    """The features to learn from and to predict."""
    from tensorflow_datasets import features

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
    keys = image_and_label_keys(name, info)
    counts = {split: about.num_examples for split, about in info.splits.items()}
    if not counts.get("train"):
        raise InputError(
            f"{name} has no training examples among its splits {sorted(counts)}. Choose a "
            "data set with a split called 'train'."
        )
    # Competitions publish a test split whose labels are all -1.
    tests = (
        s for s in _TEST_SPLITS if counts.get(s) and next(_examples(builder, s, *keys))[1] != -1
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
    """Decode the two features that are needed; TFDS's own decoder would do them all."""
    from tensorflow_datasets.proto import tf_example_pb2

    readers = {"array_record": _array_records, "tfrecord": _tfrecords}
    if (file_format := builder.info.file_format.value) not in readers:
        raise InputError(
            f"{builder.data_dir} is in the {file_format} format, which is not read here. Prepare "
            "it again with file_format='array_record'."
        )
    mode = _MODES[builder.info.features[image_key].shape[-1] or 3]
    for shard in _shards(builder, split):
        with reading(shard, "a file of records"):
            for record in readers[file_format](shard):
                features = tf_example_pb2.Example.FromString(record).features.feature
                encoded = io.BytesIO(features[image_key].bytes_list.value[0])
                if file_format == "tfrecord":  # whose own checksums are not read
                    Image.open(encoded).verify()
                image = np.asarray(Image.open(encoded).convert(mode))
                yield np.atleast_3d(image), features[label_key].int64_list.value[0]


def _shards(builder: Any, split: str) -> list[Path]:
    return [Path(builder.data_dir, name) for name in builder.info.splits[split].filenames]


def _array_records(path: Path) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    with closing(ArrayRecordReader(str(path))) as reader:
        for _ in range(reader.num_records()):
            yield reader.read()


def _tfrecords(path: Path) -> Iterator[bytes]:
    """TFDS reads its default format only through TensorFlow, but the framing is simple.

    Each record is an 8-byte length, a 4-byte checksum, the content and another checksum.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(12):
            length = int.from_bytes(header[:8], "little")
            if file.tell() + length + 4 > size:
                raise EOFError("it ends within a record")
            yield file.read(length + 4)[:length]
