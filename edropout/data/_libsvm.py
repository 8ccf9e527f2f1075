"""Reading LIBSVM's text format, a piece at a time, so that a fault is reported when it is met."""

import hashlib
import io
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edropout._errors import InputError
from edropout.data._files import BadFileError, decompressed, describe_file, reading
from edropout.data._splits import random_fifth

if TYPE_CHECKING:  # SciPy is slow to import, and images need none of it
    from scipy import sparse

MAX_INDEX = 2**26 - 1  # so that the matrix is never wider than `edropout.linear` allows
_MAX_CLASSES = 1000
_PIECE_CHARACTERS = 2**20
_MAX_LINE_CHARACTERS = 2**26

_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)
_INDEX = re.compile(r"\+?\d+", re.ASCII)
# Joined files keep their byte-order marks, DOS ends a file with Ctrl-Z, and editors restyle minus.
_STRAYS = str.maketrans({"\ufeff": None, "\x1a": None, "\u2212": "-"})
_FORM = "Write each line as `LABEL INDEX:VALUE INDEX:VALUE ...`, and start comments with #."

_ENDINGS = re.compile(r"(\.(txt|dat|data|svm|libsvm|svmlight))?(\.(gz|bz2|xz))?$", re.IGNORECASE)
_ROLES = {
    "train": r"(^|[._-])train(ing)?(?=$|[._-])|\.tr$",
    "test": r"(^|[._-])test(ing)?(?=$|[._-])|\.t$",
    "validation": r"(^|[._-])val(id|idation)?(?=$|[._-])",
}


@dataclass(frozen=True)
class SparseSplit:
    """Examples as CSR rows of float64, and their labels as the file has them."""

    features: "sparse.csr_array"
    labels: np.ndarray


@dataclass(frozen=True)
class SparseData:
    """Labelled data whose training and test rows have the same columns.

    Attributes:
        name: The data set's name, taken from its training file.
        train: The training rows as `features`, a SciPy CSR array, and their `labels`.
        test: The test rows, in the same form.
        provenance: A record of the files, ready for JSON. Its `sha256` is of the examples as read,
            before any split. So it does not depend on how the files are compressed or laid out.
    """

    name: str
    train: SparseSplit
    test: SparseSplit
    provenance: dict[str, Any]


def read_libsvm(
    train_path: str | os.PathLike[str],
    test_path: str | os.PathLike[str] | None = None,
    *,
    seed: int = 0,
    zero_based: bool | None = None,
) -> SparseData:
    """Read UTF-8 files of `LABEL INDEX:VALUE ...` lines, plain or as `.gz`, `.bz2` or `.xz`.

    Args:
        train_path: the training file, whose labels are any two numbers, or more whole numbers.
        test_path: the test file. Without one, a random fifth of the rows is held out.
        seed: picks that fifth.
        zero_based: whether the first index is 0. By default it is if 0 occurs in either file.

    Returns:
        The training and the test rows, with a record of where they came from.

    Raises:
        InputError: naming the file and line of the first fault.
    """
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    paths = [Path(path).expanduser() for path in (train_path, test_path) if path is not None]
    rules = _Rules(first_index=1 if zero_based is False else 0)
    parts = [_read_examples(paths[0], rules)]
    if len(rules.labels) < 2:
        with open_text(paths[0]) as text:
            last = sum(1 for _ in text)
        raise InputError(
            f"{paths[0]}, line 1 to line {last}: every example has the label "
            f"{parts[0].labels[0]:.15g}. Training needs examples of two classes."
        )
    rules.is_test = True
    parts += [_read_examples(path, rules) for path in paths[1:]]

    if zero_based is None:
        zero_based = any((part.features.indices == 0).any() for part in parts)
    parts = _align(parts, first_index=0 if zero_based else 1)
    is_split = test_path is None
    train, test = _hold_out(parts[0], seed) if is_split else parts
    name = parse_name(paths[0]).data_set
    provenance = {
        "name": name,
        "train_size": train.labels.size,
        "test_size": test.labels.size,
        "features": train.features.shape[1],
        "sha256": _fingerprint(parts),
        "files": [describe_file(path) for path in paths],
        "zero_based": zero_based,
        "test_is_split": is_split,
        "split_seed": seed if is_split else None,
    }
    return SparseData(name, train, test, provenance)


def _align(parts: list[SparseSplit], first_index: int) -> list[SparseSplit]:
    """Give the parts the same columns, counted from 0, and integer labels where those are exact."""
    width = max(part.features.shape[1] for part in parts) - first_index
    values = np.unique(parts[0].labels)
    label_type = np.int64 if np.all((values % 1 == 0) & (abs(values) < 2**53)) else np.float64

    def aligned(part: SparseSplit) -> SparseSplit:
        rows = part.features
        arrays = rows.data, rows.indices - first_index, rows.indptr
        features = type(rows)(arrays, shape=(part.labels.size, width))
        features.eliminate_zeros()
        return SparseSplit(features, part.labels.astype(label_type))

    return [aligned(part) for part in parts]


def _hold_out(whole: SparseSplit, seed: int) -> list[SparseSplit]:
    kept, held_out = random_fifth(whole.labels, seed)
    if not held_out.size:
        raise InputError("One example a class is too few to split. Give more, or a test file.")
    return [SparseSplit(whole.features[rows], whole.labels[rows]) for rows in (kept, held_out)]


def _fingerprint(parts: list[SparseSplit]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        rows = part.features
        for integers in (rows.shape, rows.indptr, rows.indices):
            digest.update(np.ascontiguousarray(integers, "<i8").data)
        for floats in (rows.data, part.labels):
            digest.update(np.ascontiguousarray(floats, "<f8").data)
    return digest.hexdigest()


class FileName(NamedTuple):
    """The parts of a name such as `rcv1_train.binary.bz2`.

    Attributes:
        stem: what a training file shares with its test file (`rcv1.binary`).
        role: `"train"`, `"test"`, `"validation"`, or None if the name does not say.
    """

    stem: str
    role: str | None

    @property
    def data_set(self) -> str:
        return self.stem.removesuffix(".binary")


def parse_name(path: Path) -> FileName:
    """Split a file's name. One that is only `train.txt` or the like is named after its folder."""
    name = _ENDINGS.sub("", path.name, count=1)
    for role, pattern in _ROLES.items():
        stem, found = re.subn(pattern, "", name, count=1, flags=re.IGNORECASE)
        if found:
            return FileName(stem.strip("._-") or path.absolute().parent.name or "data", role)
    return FileName(name or path.name, None)


class _LineError(Exception):
    """What is wrong with a line, and the remedy. The caller says which line."""


@dataclass
class _Rules:
    """What a training file and its test file must agree on."""

    first_index: int = 0
    labels: set[float] = field(default_factory=set)
    is_test: bool = False

    def admit(self, found: set[float]) -> None:
        """Note more labels. Two classes may have any numbers, and more have whole ones."""
        labels = self.labels | found
        if self.is_test and len(self.labels) == 2 < len(labels):
            first, second = sorted(self.labels)
            raise _LineError(
                f"{min(found - self.labels):.15g} is a third label, after {first:.15g} and "
                f"{second:.15g}. Use the same two labels in the training and the test file."
            )
        if len(labels) > _MAX_CLASSES or (len(labels) > 2 and any(label % 1 for label in labels)):
            raise _LineError(
                "the labels look like a regression's targets. Give classes: any two numbers, or "
                f"up to {_MAX_CLASSES:,} whole numbers."
            )
        self.labels = labels


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open a file as UTF-8, whatever its compression. Comments may be in any encoding."""
    with (
        reading(path, "LIBSVM text"),
        decompressed(path) as stream,
        io.TextIOWrapper(stream, "utf-8-sig", "replace") as text,
    ):
        yield text


def _read_examples(path: Path, rules: _Rules) -> SparseSplit:
    """Return the file's examples, with its indices as they stand for column numbers."""
    from scipy import sparse

    if not path.is_file():
        fault = "is not a plain file" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}. Give the path of a LIBSVM file.")
    try:
        with open_text(path) as text:
            parts = [_parse(piece, path, line, rules) for line, piece in _pieces(text, path)]
    except BadFileError as error:
        raise InputError(f"{error}. Get a new copy that you may read.") from error
    if not any(part.labels.size for part in parts):
        raise InputError(f"{path} holds no examples. Give a file of `LABEL INDEX:VALUE ...` lines.")

    width = max(part.features.shape[1] for part in parts)
    for part in parts:
        part.features.resize(part.labels.size, width)
    features = sparse.vstack([part.features for part in parts], format="csr")
    return SparseSplit(features, np.concatenate([part.labels for part in parts]))


def _pieces(text: IO[str], path: Path) -> Iterator[tuple[int, str]]:
    """Yield runs of whole lines, each with the number of its first."""
    line = 1
    while piece := text.read(_PIECE_CHARACTERS):
        if "\0" in piece:
            line += piece.count("\n", 0, piece.index("\0"))
            raise InputError(
                f"{path}, line {line}: this is not UTF-8 text. "
                "Save the file as UTF-8, or unpack it if it is a zip or tar archive."
            )
        rest = text.readline(_MAX_LINE_CHARACTERS)
        next_line = line + piece.count("\n")
        if len(rest) == _MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}, line {next_line}: the line is past the limit of "
                f"{_MAX_LINE_CHARACTERS:,} characters. Put each example on a line of its own."
            )
        yield line, piece + rest
        line = next_line + 1


def _parse(piece: str, path: Path, first_line: int, rules: _Rules) -> SparseSplit:
    """scikit-learn neither sorts indices nor says where a fault is, so we tidy what it refuses."""
    # Python would read 1_0 as ten, and scikit-learn stops looking for comments at a NUL.
    if "_" not in piece and "\0" not in piece:
        with suppress(ValueError, OverflowError, _LineError):
            part = _parse_strict(piece)
            if _obeys(part, rules):
                rules.admit(set(part.labels.tolist()))
                return part

    lines = []
    for number, line in enumerate(piece.split("\n"), first_line):
        try:
            lines.append(_tidy_line(line, rules))
        except _LineError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return _parse_strict("\n".join(lines))


def _parse_strict(piece: str) -> SparseSplit:
    from scipy import sparse
    from sklearn.datasets import load_svmlight_file  # a second to import, so not for every command

    rows, labels = load_svmlight_file(io.BytesIO(piece.encode()), zero_based=True)
    arrays = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return SparseSplit(sparse.csr_array(arrays, shape=rows.shape), labels)


def _obeys(part: SparseSplit, rules: _Rules) -> bool:
    indices = part.features.indices
    return bool(
        np.isfinite(part.features.data).all()
        and np.isfinite(part.labels).all()
        and np.all((rules.first_index <= indices) & (indices <= MAX_INDEX))
    )


def _tidy_line(line: str, rules: _Rules) -> str:
    """Return the line sorted and without comments, and note its label in `rules`."""
    tokens = line.partition("#")[0].translate(_STRAYS).split()
    if not tokens:
        return ""
    label, *pairs = tokens
    if ":" in label and not label.strip("0123456789.:+-eE"):
        raise _LineError(f"the line starts with {_quoted(label)} and has no label. {_FORM}")
    label_value = _number(label, "label")
    if pairs and pairs[0].startswith("qid:"):
        del pairs[0]
    values: dict[int, float] = {}
    for pair in pairs:
        index, value = _entry(pair, rules)
        if index in values:
            raise _LineError(f"index {index} occurs twice. Keep one value, or add them up.")
        values[index] = value
    rules.admit({label_value})
    return " ".join([label, *(f"{index}:{values[index]!r}" for index in sorted(values))])


def _entry(pair: str, rules: _Rules) -> tuple[int, float]:
    index, colon, value = pair.partition(":")
    if not (colon and index and value):
        raise _LineError(f"{_quoted(pair)} is not INDEX:VALUE. {_FORM}")
    if not _INDEX.fullmatch(index):
        raise _LineError(f"the index in {_quoted(pair)} must be a whole number from 0 or 1.")
    digits = index.lstrip("+0") or "0"
    if len(digits) > len(str(MAX_INDEX)) or int(digits) > MAX_INDEX:
        raise _LineError(
            f"index {_quoted(digits)} is past the limit of {MAX_INDEX:,}. "
            "Renumber the features that occur, or hash them into fewer columns."
        )
    if int(digits) < rules.first_index:
        raise _LineError("index 0 occurs, but indices were said to start at 1. Drop that setting.")
    return int(digits), _number(value, "value")


def _number(text: str, role: str) -> float:
    if not _NUMBER.fullmatch(text):
        remedy = "Write decimals with a point, and put spaces between entries."
        raise _LineError(
            f"the {role} {_quoted(text)} is not a number. {remedy if ',' in text else _FORM}"
        )
    if not math.isfinite(number := float(text)):
        raise _LineError(f"the {role} {_quoted(text)} is not finite. Correct or remove it.")
    return number


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")
