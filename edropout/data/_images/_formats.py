"""The publishers' file formats, decoded and checked by structure."""

import io
import math
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from edropout._errors import InputError
from edropout.data._containers import BadFileError, Blob, TooLargeError, reading, refuse_oversized
from edropout.data._images._data import Split
from edropout.data._images._npz import read_npz
from edropout.data._images._pickles import load_record


class Layout(NamedTuple):
    """One way of storing a data set. In order, its files give images, labels, images, labels..."""

    kind: str
    files: list[str]
    parse: Callable[[str, bytes], list[np.ndarray]]

    def decode(self, blobs: Sequence[Blob], shape: tuple[int, ...], classes: int) -> list[Split]:
        """Return the training set, and the last images as the test set if there are others."""
        arrays = []
        for where, content in blobs:
            with reading(where, self.kind):
                arrays += [(where, array) for array in self.parse(where, content)]
        batches = [
            _checked(" with ".join(dict.fromkeys([one, other])), images, labels, shape, classes)
            for (one, images), (other, labels) in zip(arrays[::2], arrays[1::2], strict=True)
        ]
        return [_joined(part) for part in (batches[:-1], batches[-1:]) if part]


def _parse_idx(where: str, content: bytes) -> list[np.ndarray]:
    if content[:4] not in (b"\0\0\x08\x01", b"\0\0\x08\x03"):
        raise ValueError("its header is of another kind")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if math.prod(shape) != values.size:
        raise ValueError(f"its header promises {math.prod(shape):,} bytes, not {values.size:,}")
    return [values.reshape(*shape, 1) if len(shape) == 3 else values]


def _parse_npz(where: str, content: bytes) -> list[np.ndarray]:
    with zipfile.ZipFile(io.BytesIO(content)) as npz:
        refuse_oversized(where, max(member.file_size for member in npz.infolist()))
    try:
        parts = read_npz(io.BytesIO(content), where).splits()
    except TooLargeError:
        raise
    except InputError as error:
        raise BadFileError(str(error).rstrip(".")) from error
    return [array for part in parts.values() for array in (np.asarray(part.images), part.labels)]


def _parse_svhn(where: str, content: bytes) -> list[np.ndarray]:
    from scipy.io import loadmat, whosmat

    refuse_oversized(where, max(math.prod(shape) for _, shape, _ in whosmat(io.BytesIO(content))))
    matrices = loadmat(io.BytesIO(content), variable_names=("X", "y"))
    labels = matrices["y"].ravel()
    return [np.moveaxis(matrices["X"], -1, 0), np.where(labels == 10, 0, labels)]  # 10 means 0


def _cifar_rows(label_bytes: int, where: str, content: bytes) -> list[np.ndarray]:
    """Each row is `label_bytes` labels, the finest last, and then the pixels."""
    rows = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + 3 * 32 * 32)
    return [_from_planes(rows[:, label_bytes:]), rows[:, label_bytes - 1]]


def _cifar_pickle(label_key: str, where: str, content: bytes) -> list[np.ndarray]:
    record = load_record(content)
    return [_from_planes(record["data"]), np.fromiter(record[label_key], np.int64)]


def _from_planes(rows: np.ndarray) -> np.ndarray:
    if rows.ndim != 2:
        raise ValueError(f"its pixels have shape {rows.shape}, not a row for each image")
    return rows.reshape(len(rows), 3, 32, 32).transpose(0, 2, 3, 1)


_IDX = [f"{s}-{kind}-ubyte" for s in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
_TEN = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
LAYOUTS = {
    "idx": Layout("an IDX file", _IDX, _parse_idx),
    "keras-mnist": Layout("Keras's MNIST file", ["mnist.npz"], _parse_npz),
    "svhn": Layout("SVHN's cropped digits", ["train_32x32.mat", "test_32x32.mat"], _parse_svhn),
    "cifar10-binary": Layout("CIFAR-10", [f"{n}.bin" for n in _TEN], partial(_cifar_rows, 1)),
    "cifar10-pickles": Layout("CIFAR-10", _TEN, partial(_cifar_pickle, "labels")),
    "cifar100-binary": Layout("CIFAR-100", ["train.bin", "test.bin"], partial(_cifar_rows, 2)),
    "cifar100-pickles": Layout(
        "CIFAR-100", ["train", "test"], partial(_cifar_pickle, "fine_labels")
    ),
}


def _checked(
    where: str, images: np.ndarray, labels: np.ndarray, shape: tuple[int, ...], classes: int
) -> Split:
    if images.dtype != np.uint8 or images.shape[1:] != shape:
        found = f"{images.dtype} images of shape {images.shape[1:]}"
        raise BadFileError(f"{where} holds {found}, not uint8 images of shape {shape}")
    if labels.shape != images.shape[:1] or not labels.size:
        raise BadFileError(f"{where} holds {len(images):,} images but {labels.size:,} labels")
    if (strays := labels[~np.isin(labels, np.arange(classes))]).size:
        raise BadFileError(f"{where} holds the label {strays[0]}, outside 0 to {classes - 1}")
    return Split(images, labels.astype(np.int32))


def _joined(batches: Sequence[Split]) -> Split:
    """Copy views of the files' bytes into one writable, row-major array."""
    labels = np.concatenate([batch.labels for batch in batches])
    images = np.empty((len(labels), *batches[0].images.shape[1:]), np.uint8)
    # A channel at a time gives NumPy long inner loops, where a whole pixel gives it loops of three.
    for channel in range(images.shape[-1]):
        np.concatenate([batch.images[..., channel] for batch in batches], out=images[..., channel])
    return Split(images, labels)
