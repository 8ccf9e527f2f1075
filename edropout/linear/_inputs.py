"""What users pass as `X` and `y` -> checked CSR rows and signs."""

from typing import Any

import numpy as np
from scipy import sparse

from edropout._errors import InputError

MAX_COLUMNS = 2**26
_LARGEST_VALUE = 1e100  # sums of squares stay far from overflow


def as_rows(X: Any, name: str, columns: int | None = None) -> sparse.csr_array:
    """Return `X` as float64 CSR rows, which may share its memory and must not be changed."""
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
    rows = sparse.csr_array(X.astype(np.float64, copy=False))
    if (
        not -_LARGEST_VALUE
        <= rows.data.min(initial=0)
        <= rows.data.max(initial=0)
        <= _LARGEST_VALUE
    ):
        entry = np.argmin(np.abs(rows.data) <= _LARGEST_VALUE)
        row = np.searchsorted(rows.indptr, entry, side="right") - 1
        raise InputError(
            f"{name}[{row}, {rows.indices[entry]}] is {rows.data[entry]}. Values must be finite "
            f"and at most {_LARGEST_VALUE:g} in size: fill in or rescale that column."
        )
    return rows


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
    """Return the two labels in sorted order; the second is the positive class."""
    classes = np.unique(labels)
    if classes.size != 2:
        shown = ", ".join(map(repr, classes[:5].tolist())) + (", ..." if classes.size > 5 else "")
        raise InputError(
            f"y must hold exactly two classes, but holds {classes.size:,} ({shown}). "
            "For more than two, fit each against the rest."
        )
    return classes


def as_signs(labels: np.ndarray, name: str, classes: np.ndarray) -> np.ndarray:
    """Return -1 for the first class and +1 for the second."""
    negative, positive = labels == classes[0], labels == classes[1]
    if not (negative | positive).all():
        stranger = labels[np.argmin(negative | positive)].item()
        raise InputError(
            f"{name} holds the label {stranger!r}, but the training set's are {classes.tolist()}. "
            "Label both sets alike."
        )
    return np.where(positive, 1.0, -1.0)
