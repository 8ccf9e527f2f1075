"""A LIBSVM training file and its test file, read as one data set."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edropout._errors import InputError
from edropout.data._containers import hash_file
from edropout.data._libsvm._file import SparseSplit, open_text, read_examples
from edropout.data._libsvm._lines import Rules
from edropout.data._libsvm._names import parse_name

_TEST_SHARE = 0.2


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
    """Read files of `LABEL INDEX:VALUE ...` lines, plain or as `.gz`, `.bz2` or `.xz`.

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
    rules = Rules(first_index=1 if zero_based is False else 0)
    parts = [read_examples(paths[0], rules)]
    if len(rules.labels) < 2:
        with open_text(paths[0]) as text:
            last = sum(1 for _ in text)
        raise InputError(
            f"{paths[0]}, line 1 to line {last}: every example has the label "
            f"{parts[0].labels[0]:.15g}. Training needs examples of two classes."
        )
    rules.is_test = True
    parts += [read_examples(path, rules) for path in paths[1:]]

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
        "files": [
            {"name": path.name, "bytes": path.stat().st_size, "sha256": hash_file(path)}
            for path in paths
        ],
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
    """Shuffle, since files are often sorted by class, and keep every class for training."""
    order = np.random.RandomState(seed).permutation(whole.labels.size)
    first_of_class = np.unique(whole.labels[order], return_index=True)[1]
    spare = np.delete(np.arange(order.size), first_of_class)
    if not spare.size:
        raise InputError("One example a class is too few to split. Give more, or a test file.")
    held_out = spare[-max(1, round(_TEST_SHARE * order.size)) :]
    halves = np.delete(order, held_out), order[held_out]
    return [SparseSplit(whole.features[rows], whole.labels[rows]) for rows in halves]


def _fingerprint(parts: list[SparseSplit]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        rows = part.features
        for integers in (rows.shape, rows.indptr, rows.indices):
            digest.update(np.ascontiguousarray(integers, "<i8").data)
        for floats in (rows.data, part.labels):
            digest.update(np.ascontiguousarray(floats, "<f8").data)
    return digest.hexdigest()
