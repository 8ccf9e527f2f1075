"""The publishers' file formats, decoded and checked by structure."""

import io
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from edropout.data._containers import MAX_FILE_BYTES, BadFileError, Blob
from edropout.data._images import Split
from edropout.data._pickles import load_record

MNIST_SHAPE = (28, 28, 1)
COLOUR_SHAPE = (32, 32, 3)
_CIFAR_PIXELS = math.prod(COLOUR_SHAPE)


class Layout(NamedTuple):
    """One way of storing a data set: its files, and how their contents become train and test."""

    files: tuple[str, ...]
    decode: Callable[[Sequence[Blob]], tuple[Split, Split]]


def idx_files() -> Layout:
    def decode_pair(images: Blob, labels: Blob) -> Split:
        pixels = _idx_array(images, rank=3)[..., None]
        where = f"{images.where} with {labels.where}"
        return _checked(where, pixels, _idx_array(labels, rank=1), MNIST_SHAPE, classes=10)

    kinds = ("images-idx3", "labels-idx1")
    return Layout(
        tuple(f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in kinds),
        lambda blobs: (_joined([decode_pair(*blobs[:2])]), _joined([decode_pair(*blobs[2:])])),
    )


def keras_mnist() -> Layout:
    def decode_split(blob: Blob, split: str) -> Split:
        with _parsing(blob, "Keras's MNIST file"), zipfile.ZipFile(io.BytesIO(blob.content)) as npz:
            if any(member.file_size > MAX_FILE_BYTES for member in npz.infolist()):
                raise ValueError("an array is too large")
            images, labels = (
                np.load(io.BytesIO(npz.read(f"{axis}_{split}.npy")), allow_pickle=False)
                for axis in "xy"
            )
        return _joined([_checked(blob.where, images[..., None], labels, MNIST_SHAPE, classes=10)])

    return Layout(
        ("mnist.npz",),
        lambda blobs: (decode_split(blobs[0], "train"), decode_split(blobs[0], "test")),
    )


def cifar_binary(files: Sequence[str], *, label_bytes: int, classes: int) -> Layout:
    """Each row is `label_bytes` labels, the finest last, and then the pixels."""

    def decode_batch(blob: Blob) -> Split:
        row_bytes = label_bytes + _CIFAR_PIXELS
        if len(blob.content) % row_bytes:
            raise BadFileError(
                blob.where,
                f"is cut short or is not CIFAR-{classes}: its {len(blob.content):,} bytes are no "
                f"whole number of rows of {row_bytes:,}",
            )
        rows = np.frombuffer(blob.content, np.uint8).reshape(-1, row_bytes)
        images = _from_planes(rows[:, label_bytes:])
        return _checked(blob.where, images, rows[:, label_bytes - 1], COLOUR_SHAPE, classes)

    return _batches([f"{name}.bin" for name in files], decode_batch)


def cifar_pickles(files: Sequence[str], *, label_key: str, classes: int) -> Layout:
    def decode_batch(blob: Blob) -> Split:
        with _parsing(blob, f"a CIFAR-{classes} pickle"):
            record = load_record(blob.content)
            images, labels = _from_planes(record["data"]), record[label_key]
            if not isinstance(labels, np.ndarray):
                labels = np.fromiter(labels, np.int64)
        return _checked(blob.where, images, labels, COLOUR_SHAPE, classes)

    return _batches(files, decode_batch)


def svhn_matrices() -> Layout:
    def decode_batch(blob: Blob) -> Split:
        from scipy.io import loadmat

        with _parsing(blob, "an SVHN file of cropped digits"):
            matrices = loadmat(io.BytesIO(blob.content), variable_names=("X", "y"))
            images, labels = np.moveaxis(matrices["X"], -1, 0), matrices["y"].ravel()
            labels = np.where(labels == 10, 0, labels)  # the digit 0 is labelled 10
        return _checked(blob.where, images, labels, COLOUR_SHAPE, classes=10)

    return _batches(["train_32x32.mat", "test_32x32.mat"], decode_batch)


def _batches(files: Sequence[str], decode_batch: Callable[[Blob], Split]) -> Layout:
    """A layout whose last file is the test set and whose others are the training set."""

    def decode(blobs: Sequence[Blob]) -> tuple[Split, Split]:
        *train, test = map(decode_batch, blobs)
        return _joined(train), _joined([test])

    return Layout(tuple(files), decode)


def _idx_array(blob: Blob, rank: int) -> np.ndarray:
    header_bytes = 4 + 4 * rank
    if not blob.content.startswith(bytes([0, 0, 8, rank])) or len(blob.content) < header_bytes:
        raise BadFileError(blob.where, f"is no IDX file of {'labels' if rank == 1 else 'images'}")
    shape = np.frombuffer(blob.content, ">u4", count=rank, offset=4).tolist()
    promised, present = math.prod(shape), len(blob.content) - header_bytes
    if promised != present:
        raise BadFileError(
            blob.where,
            f"is cut short or damaged: its header promises {promised:,} bytes of data, "
            f"but it has {present:,}",
        )
    return np.frombuffer(blob.content, np.uint8, offset=header_bytes).reshape(shape)


def _from_planes(rows: np.ndarray) -> np.ndarray:
    if rows.shape[1:] != (_CIFAR_PIXELS,):
        raise ValueError(f"its pixels have shape {rows.shape}, not rows of {_CIFAR_PIXELS}")
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def _checked(
    where: str, images: np.ndarray, labels: np.ndarray, shape: tuple[int, ...], classes: int
) -> Split:
    if images.dtype != np.uint8 or images.shape[1:] != shape:
        found = f"{images.dtype} images of shape {images.shape[1:]}"
        raise BadFileError(where, f"holds {found}, not uint8 images of shape {shape}")
    if labels.shape != images.shape[:1]:
        raise BadFileError(where, f"holds {len(images):,} images but {labels.size:,} labels")
    if not len(images):
        raise BadFileError(where, "holds no images")
    if (strays := labels[~np.isin(labels, np.arange(classes))]).size:
        raise BadFileError(where, f"holds the label {strays[0]}, outside 0 to {classes - 1}")
    return Split(images, labels.astype(np.int32))


def _joined(batches: Sequence[Split]) -> Split:
    """Copy views of the files' bytes into one writable, row-major array."""
    labels = np.concatenate([batch.labels for batch in batches])
    images = np.empty((len(labels), *batches[0].images.shape[1:]), np.uint8)
    # A channel at a time gives NumPy long inner loops, where a whole pixel gives it loops of three.
    for channel in range(images.shape[-1]):
        np.concatenate([batch.images[..., channel] for batch in batches], out=images[..., channel])
    return Split(images, labels)


@contextmanager
def _parsing(blob: Blob, kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # these parsers raise nearly every type on damaged input
        reason = f"missing: {error}" if isinstance(error, KeyError) else error
        raise BadFileError(blob.where, f"is cut short or is not {kind} ({reason})") from error
