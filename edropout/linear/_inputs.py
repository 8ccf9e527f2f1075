"""What users pass as `X` and `y` -> checked rows and class numbers."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from edropout._errors import InputError

Rows: TypeAlias = "np.ndarray | sparse.csr_array"

MAX_COLUMNS = 2**26
_LARGEST_VALUE = 1e100  # sums of squares stay far from overflow


def as_rows(X: Any, name: str, columns: int | None = None) -> Rows:
    """Return `X` as float64 rows, which may share its memory and must not be changed."""
    if not sparse.issparse(X):
        X = np.asarray(X)
    if X.ndim != 2:
        raise InputError(f"{name} must have one row for each example, but has shape {X.shape}.")
    if not np.can_cast(X.dtype, np.longdouble):
        raise InputError(f"{name} must hold real numbers, not {X.dtype}. Convert it to float.")
    if X.shape[1] > MAX_COLUMNS:
        raise InputError(
            f"{name} has {X.shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Renumber the features that occur, or hash them into fewer columns."
        )
    if columns is not None and X.shape[1] != columns:
        raise InputError(
            f"{name} has {X.shape[1]:,} columns, but the training set has {columns:,}. "
            f"If the columns mean the same, pad or cut it to {columns:,} (SciPy: `resize`)."
        )
    if sparse.issparse(X):
        rows = sparse.csr_array(X.astype(np.float64, copy=False))
        values = rows.data
    else:
        rows = values = np.ascontiguousarray(X, np.float64)
    if not -_LARGEST_VALUE <= values.min(initial=0) <= values.max(initial=0) <= _LARGEST_VALUE:
        entries = sparse.coo_array(rows)
        first = np.argmin(np.abs(entries.data) <= _LARGEST_VALUE)
        raise InputError(
            f"{name}[{entries.row[first]}, {entries.col[first]}] is {entries.data[first]}. Values "
            f"must be finite and at most {_LARGEST_VALUE:g} in size: fill in or rescale that "
            "column."
        )
    return rows


def as_sparse(rows: Rows) -> sparse.csr_array:
    """Return what `sparse.csr_array(rows)` would, several times as fast for dense rows."""
    if not isinstance(rows, np.ndarray):
        return rows
    index: Any = np.int32 if rows.size < 2**31 else np.int64
    entries = np.flatnonzero(rows != 0)
    indptr = np.searchsorted(entries, np.arange(len(rows) + 1) * rows.shape[1]).astype(index)
    columns = entries.astype(index) % index(max(1, rows.shape[1]))
    return sparse.csr_array((rows.take(entries), columns, indptr), rows.shape)


def as_labels(y: Any, name: str, examples: int) -> np.ndarray:
    """Return `y` as a vector of numbers, booleans or strings."""
    labels = np.asarray(y)
    if labels.dtype.kind in "OT":  # pandas keeps strings as objects, which only a pickle can save
        labels = np.asarray(labels.tolist())
    if labels.shape not in ((examples,), (examples, 1)):
        raise InputError(
            f"{name} must hold one label for each of the {examples:,} rows, "
            f"but has shape {labels.shape}."
        )
    if examples == 0:
        raise InputError(f"{name} is empty. Give at least one example.")
    if labels.dtype == object or (labels.dtype.kind == "f" and not np.isfinite(labels).all()):
        raise InputError(f"{name} has missing or non-finite labels. Drop those rows.")
    return labels.ravel()


def find_classes(labels: np.ndarray) -> np.ndarray:
    """Return the distinct labels in sorted order."""
    classes = np.unique(labels)
    if classes.size < 2:
        raise InputError(
            f"y must hold at least two classes, but holds one class ({classes.tolist()[0]!r}). "
            "Add examples of another."
        )
    if classes.size > 2 and classes.dtype.kind == "f" and (classes != classes.round()).any():
        raise InputError(
            f"y holds {classes.size:,} different numbers, not all whole, like the target of a "
            "regression. Label the classes with whole numbers or strings."
        )
    return classes


def as_targets(labels: np.ndarray, name: str, classes: np.ndarray) -> np.ndarray:
    """Return the place of each label in `classes`."""
    found, inverse = np.unique(labels, return_inverse=True)
    places = {label: place for place, label in enumerate(classes.tolist())}
    for label in found.tolist():
        if label not in places:
            shown = ", ".join(map(repr, classes[:10].tolist())) + ", ..." * (classes.size > 10)
            raise InputError(
                f"{name} holds the label {label!r}, but the training set's are [{shown}]. "
                "Label both sets alike."
            )
    return np.array([places[label] for label in found.tolist()])[inverse]


def as_importance(weights: Any, name: str, count: int) -> np.ndarray:
    """Return `count` weights; None gives ones, and a single number stands for each."""
    weights = np.asarray(1.0 if weights is None else weights, np.float64)
    if weights.shape not in ((), (count,)):
        raise InputError(f"{name}.shape == {weights.shape}, expected ({count},).")
    if not np.all((weights >= 0) & (weights < math.inf)):
        raise InputError(f"{name} holds negative values, NaN or infinity. Give weights from 0 up.")
    if not weights.any():
        raise InputError(f"{name} must contain at least one non-zero weight.")
    return np.broadcast_to(weights, count)


def require(name: str, value: Any, allowed: str, holds: Callable[[Any], bool]) -> None:
    """Refuse a setting unless it is a number of which `holds` is true."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, Real) or not holds(number):
        raise InputError(f"{name} must be {allowed}, not {value!r}.")


def require_rate(rate: Any) -> None:
    require("rate", rate, "at least 0 and below 1", lambda value: 0 <= value < 1)


def require_flag(name: str, value: Any, allowed: str = "True or False") -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be {allowed}, not {value!r}.")


def is_positive(value: float) -> bool:
    return 0 < value < math.inf


def is_count(value: float) -> bool:
    return isinstance(value, Integral) and value >= 1
