"""Reading one LIBSVM file a piece at a time, so that a fault is reported as soon as it is met."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from edropout._errors import InputError
from edropout.data._containers import BadFileError, decompressed, reading
from edropout.data._libsvm._lines import MAX_INDEX, LineError, Rules, tidy_line

if TYPE_CHECKING:  # SciPy is slow to import, and images need none of it
    from scipy import sparse

_PIECE_CHARACTERS = 2**20
_MAX_LINE_CHARACTERS = 2**26


@dataclass(frozen=True)
class SparseSplit:
    """Examples as CSR rows of float64, and their labels as the file has them."""

    features: "sparse.csr_array"
    labels: np.ndarray


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open a file as text, whatever its compression, byte-order mark and line ends."""
    with reading(path, "LIBSVM text"), decompressed(path) as stream:
        encoding = json.detect_encoding(stream.peek(4)[:4])  # which UTF it is
        with io.TextIOWrapper(stream, encoding, "replace") as text:  # comments may be in any
            yield text


def read_examples(path: Path, rules: Rules) -> SparseSplit:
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
                f"{path}, line {line}: this is binary data, not LIBSVM text. "
                "Unpack a zip or tar archive first, and save text as UTF-8."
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


def _parse(piece: str, path: Path, first_line: int, rules: Rules) -> SparseSplit:
    # Python would read 1_0 as ten, and scikit-learn stops looking for comments at a NUL.
    if "_" not in piece and "\0" not in piece:
        with suppress(ValueError, OverflowError, LineError):
            part = _parse_strict(piece)
            if _obeys(part, rules):
                rules.admit(set(part.labels.tolist()))
                return part

    lines = []
    for number, line in enumerate(piece.split("\n"), first_line):
        try:
            lines.append(tidy_line(line, rules))
        except LineError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return _parse_strict("\n".join(lines))


def _parse_strict(piece: str) -> SparseSplit:
    from scipy import sparse
    from sklearn.datasets import load_svmlight_file  # a second to import, so not for every command

    rows, labels = load_svmlight_file(io.BytesIO(piece.encode()), zero_based=True)
    arrays = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return SparseSplit(sparse.csr_array(arrays, shape=rows.shape), labels)


def _obeys(part: SparseSplit, rules: Rules) -> bool:
    indices = part.features.indices
    return bool(
        np.isfinite(part.features.data).all()
        and np.isfinite(part.labels).all()
        and np.all((rules.first_index <= indices) & (indices <= MAX_INDEX))
    )
