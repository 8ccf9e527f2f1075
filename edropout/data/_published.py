"""What is known of the published image sets, and decoding their publishers' files."""

import hashlib
import io
import math
import pickle
import re
import tomllib
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edropout._errors import InputError
from edropout.data._download import RemoteFile, hub_file
from edropout.data._files import (
    BadFileError,
    Blob,
    TooLargeError,
    read_archive,
    read_file,
    reading,
    refuse_oversized,
    standard_name,
)
from edropout.data._images import ImageData, Listing, Split, describe_files, gather, with_provenance
from edropout.data._own import read_npz

# In this order, since a training file that had arrived alone would pass for a copy.
HUB_FILES = ("test.parquet", "train.parquet")


class Edition(NamedTuple):
    """One form in which a set is published. Its files give images, labels, images, labels..."""

    files: list[str]
    kind: str
    parse: Callable[[str, bytes], list[np.ndarray]]


@dataclass(frozen=True)
class Publication:
    """An entry of `_published.toml`."""

    name: str
    class_names: tuple[str, ...]
    shape: tuple[int, int, int]
    full_sizes: tuple[int, int]  # training and test examples
    spelling: str  # a regular expression that is found in the names of its folders and files
    archive_stem: str  # one that matches the names of archives that hold an edition
    tfds_name: str
    editions: tuple[Edition, ...] = ()
    downloads: tuple[RemoteFile, ...] = ()  # from the publisher
    hub_downloads: tuple[RemoteFile, ...] = ()
    other_checksums: tuple[str, ...] = ()  # of official files that we read but do not download
    fingerprints: tuple[str, ...] = ()  # of the two splits, where we had a whole copy
    is_balanced: bool = False  # with as many images in each class

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @property
    def file_names(self) -> set[str]:
        return {file for edition in self.editions for file in edition.files}

    def read_listing(self, listing: Listing) -> ImageData:
        """Read a copy that is in one of the forms of the user's own images."""
        return gather(self.name, listing, self.class_names, self.shape, self.full_sizes)

    def read_files(self, paths: Sequence[Path]) -> ImageData:
        """Read an edition's files, or one archive that holds them."""
        if standard_name(paths[0].name) in self.file_names:
            blobs = {standard_name(path.name): read_file(path) for path in paths}
        else:
            blobs = read_archive(paths[0], self.file_names)
        edition = next((each for each in self.editions if set(each.files) <= set(blobs)), None)
        if not edition:
            raise BadFileError(f"{paths[0]} lacks {self.missing(set(blobs))}")
        official = {*(remote.sha256 for remote in self.downloads), *self.other_checksums}
        return with_provenance(
            self.name,
            *self._decode(edition, [blobs[file] for file in edition.files]),
            classes=self.classes,
            full_sizes=self.full_sizes,
            files=describe_files(paths, official),
            class_names=self.class_names,
        )

    def missing(self, present: set[str]) -> str:
        """Name the files that the most nearly present edition lacks."""
        nearest = max(self.editions, key=lambda edition: len(present.intersection(edition.files)))
        return ", ".join(name for name in nearest.files if name not in present)

    def identify(self, data: ImageData) -> str | None:
        """The set that the images are known to be, or None for none. A subset is taken on trust."""
        if {file["official"] for file in data.provenance["files"]} == {True}:
            return self.name
        splits = data.train, data.test
        prints = [fingerprint(split) for split in splits]
        for other in IMAGE_SOURCES.values():
            if other.name != self.name and set(prints) & set(other.fingerprints):
                return other.name
        checks = zip(splits, self.full_sizes, prints, self.fingerprints or prints, strict=True)
        for (_, labels), size, found, expected in checks:
            is_uneven = self.is_balanced and np.ptp(np.bincount(labels, minlength=self.classes))
            if labels.size > size or (labels.size == size and (found != expected or is_uneven)):
                return None
        return self.name

    def _decode(self, edition: Edition, blobs: Sequence[Blob]) -> list[Split]:
        """Return the training set, and the last images as the test set if there are others."""
        arrays = []
        for where, content in blobs:
            with reading(where, edition.kind):
                arrays += [(where, array) for array in edition.parse(where, content)]
        batches = [
            self._checked(" with ".join(dict.fromkeys([one, other])), images, labels)
            for (one, images), (other, labels) in zip(arrays[::2], arrays[1::2], strict=True)
        ]
        return [_joined(part) for part in (batches[:-1], batches[-1:]) if part]

    def _checked(self, where: str, images: np.ndarray, labels: np.ndarray) -> Split:
        if images.dtype != np.uint8 or images.shape[1:] != self.shape:
            found = f"{images.dtype} images of shape {images.shape[1:]}"
            raise BadFileError(f"{where} holds {found}, not uint8 images of shape {self.shape}")
        if labels.shape != images.shape[:1] or not labels.size:
            raise BadFileError(f"{where} holds {len(images):,} images but {labels.size:,} labels")
        if (strays := labels[~np.isin(labels, np.arange(self.classes))]).size:
            last = self.classes - 1
            raise BadFileError(f"{where} holds the label {strays[0]}, outside 0 to {last}")
        return Split(images, labels.astype(np.int32))


def fingerprint(split: Split) -> str:
    """A hash of the labelled images that does not depend on their order."""
    rows = np.fromiter(map(zlib.crc32, split.images, split.labels.tolist()), "<u4")
    return hashlib.sha256(np.sort(rows).data).hexdigest()[:16]


def _joined(batches: Sequence[Split]) -> Split:
    """Copy views of the files' bytes into one writable, row-major array."""
    labels = np.concatenate([batch.labels for batch in batches])
    images = np.empty((len(labels), *batches[0].images.shape[1:]), np.uint8)
    # A channel at a time gives NumPy long inner loops, where a whole pixel gives it loops of three.
    for channel in range(images.shape[-1]):
        np.concatenate([batch.images[..., channel] for batch in batches], out=images[..., channel])
    return Split(images, labels)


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
    record = _load_record(content)
    return [_from_planes(record["data"]), np.fromiter(record[label_key], np.int64)]


def _from_planes(rows: np.ndarray) -> np.ndarray:
    if rows.ndim != 2:
        raise ValueError(f"its pixels have shape {rows.shape}, not a row for each image")
    return rows.reshape(len(rows), 3, 32, 32).transpose(0, 2, 3, 1)


# CIFAR's pickles must not run code. They get no real NumPy constructor, because those can be made
# to treat bytes as pointers. They get stand-ins that only view bytes as an array of integers.


def _load_record(content: bytes) -> dict[str, Any]:
    """Unpickle a dictionary of plain values and integer arrays, from Python 2 or 3."""
    record = _Unpickler(io.BytesIO(content), encoding="bytes").load()
    if not isinstance(record, dict):
        raise pickle.UnpicklingError("it holds no dictionary")
    return {
        _text(key): value.array if isinstance(value, _Array) else value
        for key, value in record.items()
    }


class _IntegerType:
    def __init__(self, code: str | bytes, *_flags: Any) -> None:
        if not re.fullmatch("[iu][1248]", _text(code)):
            raise pickle.UnpicklingError(f"it holds an array of type {_text(code)}, not integers")
        self.dtype = np.dtype(_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if _text(state[1]) == ">" else "<")


class _Array:
    array: np.ndarray | None = None

    def __init__(self, *_placeholders: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _version, shape, kind, is_fortran, buffer = state
        flat = np.frombuffer(buffer, kind.dtype)
        self.array = flat.reshape(shape, order="F" if is_fortran else "C")


def _array_from_buffer(buffer: bytes, kind: _IntegerType, shape: Any, order: str) -> _Array:
    array = _Array()
    array.__setstate__((1, shape, kind, order == "F", buffer))
    return array


def _scalar(kind: _IntegerType, buffer: bytes) -> int:
    return np.frombuffer(buffer, kind.dtype).item()


def _latin1_bytes(text: str, _encoding: str) -> bytes:
    """How Python 3 writes bytes under protocol 2."""
    return text.encode("latin1")


_STAND_INS = {
    "numpy.dtype": _IntegerType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array_from_buffer,
    "_codecs.encode": _latin1_bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}")
        if stand_in is None:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which was refused")
        return stand_in


def _text(value: Any) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


_ENCODINGS: dict[str, tuple[str, Callable[[str, bytes], list[np.ndarray]]]] = {
    "idx": ("an IDX file", _parse_idx),
    "keras-npz": ("one of Keras's .npz files", _parse_npz),
    "svhn-mat": ("SVHN's cropped digits", _parse_svhn),
    "cifar10-binary": ("CIFAR-10", partial(_cifar_rows, 1)),
    "cifar10-pickles": ("CIFAR-10", partial(_cifar_pickle, "labels")),
    "cifar100-binary": ("CIFAR-100", partial(_cifar_rows, 2)),
    "cifar100-pickles": ("CIFAR-100", partial(_cifar_pickle, "fine_labels")),
}


def _publication(name: str, entry: dict[str, Any]) -> Publication:
    stem = name.replace("_", "[-_]?")
    entry = {"spelling": f"(?<![a-z]){stem}", "archive_stem": stem, "tfds_name": name} | entry
    editions = entry.get("editions", {}).items()
    entry["editions"] = [Edition(files, *_ENCODINGS[encoding]) for encoding, files in editions]
    folder = Path("" if name in SHARE_A_FOLDER else name.replace("_", "-"))
    entry["downloads"] = [
        RemoteFile(**file, saved_as=str(folder / Path(file["url"]).name))
        for file in entry.get("downloads", ())
    ]
    entry["hub_downloads"] = [
        hub_file(**file, saved_as=f"{name}-parquet/{saved_as}")
        for file, saved_as in zip(entry.get("hub_downloads", ()), HUB_FILES, strict=False)
    ]
    entry |= {key: tuple(value) for key, value in entry.items() if isinstance(value, list)}
    return Publication(name, **entry)


def mentioned(path: Path) -> str | None:
    """The set that the last telling part of `path` is named after. The longest match counts."""
    spellings = {name: about.spelling for name, about in IMAGE_SOURCES.items() if about.spelling}
    spellings["a lookalike"] = _LOOKALIKES
    for part in reversed(path.parts):
        matches = {name: re.search(each, part, re.IGNORECASE) for name, each in spellings.items()}
        if lengths := {name: len(match[0]) for name, match in matches.items() if match}:
            return max(lengths, key=lengths.__getitem__)
    return None


_KNOWN = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
SHARE_A_FOLDER, _LOOKALIKES = _KNOWN.pop("share_a_folder"), _KNOWN.pop("lookalikes")
IMAGE_SOURCES = {name: _publication(name, entry) for name, entry in _KNOWN.items()}
"""The named image sets. Its keys are the names that `load_images` takes."""
