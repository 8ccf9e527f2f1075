"""Reading a data set that TensorFlow Datasets (TFDS) has prepared, without TensorFlow."""

import math
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edropout._errors import InputError
from edropout.data._images import (
    ImageData,
    Split,
    describe_files,
    hold_out_quarter,
    with_provenance,
)
from edropout.data._pixels import decode_image
from edropout.data._transport import guarded_tfds

_TEST_SPLITS = ("test", "validation", "valid", "val")
_UNLABELLED = -1


def read_prepared(name: str, folder: Path, full_sizes: tuple[int, int] | None) -> ImageData:
    import tensorflow_datasets as tfds

    try:
        with guarded_tfds():
            return _read(name, tfds.builder_from_directory(folder), full_sizes)
    except InputError:
        raise
    except Exception as error:  # protobuf, ArrayRecord and Pillow each have their own types
        raise InputError(
            f"The prepared copy of {name} in {folder} is cut short or damaged ({error}). Move the "
            "folder away and prepare or copy it again."
        ) from error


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


def _read(name: str, builder: Any, full_sizes: tuple[int, int] | None) -> ImageData:
    info = builder.info
    keys = image_and_label_keys(name, info)
    if "train" not in info.splits or not info.splits["train"].num_examples:
        raise InputError(
            f"{name} has no training examples among its splits {sorted(info.splits)}. Choose a "
            "data set with a split called 'train'."
        )

    def first(split: str) -> tuple[np.ndarray, int]:
        return next(_examples(builder, split, *keys))

    # Competitions publish a test split without labels.
    candidates = [s for s in _TEST_SPLITS if s in info.splits and info.splits[s].num_examples]
    test_split = next((split for split in candidates if first(split)[1] != _UNLABELLED), None)
    used = ["train", test_split] if test_split else ["train"]
    shape = first("train")[0].shape
    _refuse_too_large(name, sum(info.splits[split].num_examples for split in used), shape)

    splits = [_read_split(name, builder, split, keys, shape) for split in used]
    train, test = splits if test_split else hold_out_quarter(splits[0])
    if not len(test.labels):
        raise InputError(f"{name} has no test split, and too few examples to hold any out.")
    files = describe_files(path for split in used for path in _shards(builder, split))
    classes = info.features[keys[1]].num_classes
    data = with_provenance(name, train, test, classes=classes, full_sizes=full_sizes, files=files)
    origin = {"tfds": info.full_name, "test_split": test_split or "a quarter of train"}
    return replace(data, provenance=data.provenance | origin)


def _read_split(
    name: str, builder: Any, split: str, keys: tuple[str, str], shape: tuple[int, ...]
) -> Split:
    count = builder.info.splits[split].num_examples
    images, labels = np.empty((count, *shape), np.uint8), np.empty(count, np.int32)
    read = 0
    for image, label in _examples(builder, split, *keys):
        if image.shape != shape:
            raise InputError(
                f"The images of {name} have no fixed size: there are {shape} and {image.shape}. "
                "Choose a set or a config whose images have one."
            )
        images[read], labels[read] = image, label
        read += 1
    if read != count:
        raise ValueError(f"its {split} split has {read:,} of {count:,} examples")
    if labels.min() < 0 or labels.max() >= builder.info.features[keys[1]].num_classes:
        raise InputError(f"Some {split} images of {name} have no class. Choose another data set.")
    return Split(images, labels)


def _examples(
    builder: Any, split: str, image_key: str, label_key: str
) -> Iterator[tuple[np.ndarray, int]]:
    """Decode the two features that are needed; TFDS's own decoder would do them all."""
    from tensorflow_datasets.proto import tf_example_pb2

    channels = builder.info.features[image_key].shape[-1] or 3
    for record in _records(builder, split):
        features = tf_example_pb2.Example.FromString(record).features.feature
        image = decode_image(features[image_key].bytes_list.value[0], channels)
        yield image, features[label_key].int64_list.value[0]


def _records(builder: Any, split: str) -> Iterator[bytes]:
    file_format = builder.info.file_format.value
    readers = {"array_record": _array_records, "tfrecord": _tfrecords}
    if file_format not in readers:
        raise InputError(
            f"{builder.data_dir} is in the {file_format} format, which is not read here. Prepare "
            "it again with file_format='array_record'."
        )
    for shard in _shards(builder, split):
        try:
            yield from readers[file_format](shard)
        except (RuntimeError, OSError, EOFError) as error:
            raise ValueError(f"{shard.name}: {error}") from error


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


def _refuse_too_large(name: str, count: int, shape: tuple[int, ...]) -> None:
    needed, limit = count * math.prod(shape), memory_bytes() // 2  # training makes a second copy
    if needed > limit:
        raise InputError(
            f"{name} does not fit in memory: {count:,} images of shape {shape} take "
            f"{needed / 1e9:.3g} GB, and the limit is half of this machine's memory, "
            f"{limit / 1e9:.3g} GB. Choose a smaller set or config."
        )


def memory_bytes() -> int:
    """The machine's memory, or the container's allowance if that is less."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return physical
