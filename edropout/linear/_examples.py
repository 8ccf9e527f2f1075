"""From what users pass as `X` and `y` to checked rows, in the form that training needs."""

import dataclasses
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse, special

from edropout._errors import InputError

Rows: TypeAlias = "np.ndarray | sparse.csr_array"

MAX_COLUMNS = 2**26
_LARGEST_VALUE = 1e100  # sums of squares stay far from overflow
_TINY = np.finfo(float).tiny
_DENSE_FROM = 0.4  # the share of non-zeros from which it pays to step over the zeros too


class Coefficients(NamedTuple):
    """A model's numbers. Two classes have one output, the second's log-odds; more have one each."""

    weights: np.ndarray  # (columns, outputs)
    intercept: np.ndarray  # (outputs,)


@dataclasses.dataclass(frozen=True)
class Examples:
    """Rows, each with the number of its class and a positive weight."""

    rows: Rows
    targets: np.ndarray
    importance: np.ndarray
    classes: int

    @property
    def outputs(self) -> int:
        return 1 if self.classes == 2 else self.classes

    def take(self, chosen: np.ndarray) -> "Examples":
        """Return the examples with these row numbers."""
        rows = self.rows[chosen] if sparse.issparse(self.rows) else self.rows.take(chosen, axis=0)
        return Examples(rows, self.targets[chosen], self.importance[chosen], self.classes)

    def with_rows(self, rows: Rows) -> "Examples":
        return dataclasses.replace(self, rows=rows)

    def on_columns(self, columns: np.ndarray) -> "Examples":
        """Return the examples with these columns only, given in increasing order."""
        rows, absent = self.rows, columns.size
        if columns.size == rows.shape[1]:
            return self
        if isinstance(rows, np.ndarray):
            return self.with_rows(rows[:, columns])
        places = np.full(rows.shape[1], absent, np.int32)
        places[columns] = np.arange(columns.size)
        # Several times as fast as SciPy's `rows[:, columns]`, and it shares the values.
        arrays = rows.data, places[rows.indices], rows.indptr
        if arrays[1].max(initial=0) == absent:
            return self.with_rows(sparse.csr_array(arrays, (rows.shape[0], absent + 1))[:, :absent])
        return self.with_rows(sparse.csr_array(arrays, (rows.shape[0], absent)))

    def loss_and_error(self, model: Coefficients) -> tuple[float, float]:
        """Return the model's mean logistic loss, and its share of wrong predictions."""
        scores = self.rows @ model.weights + model.intercept
        if self.outputs == 1:
            losses = np.logaddexp(0, (1 - 2 * self.targets) * scores[:, 0])
        else:
            losses = -special.log_softmax(scores, 1)[np.arange(len(scores)), self.targets]
        wrong = likeliest(scores) != self.targets
        loss, error = (np.average(part, weights=self.importance) for part in (losses, wrong))
        return float(loss), float(error)


def likeliest(scores: np.ndarray) -> np.ndarray:
    """Return the number of each row's likeliest class, and the lowest on a tie."""
    return (scores[:, 0] > 0).astype(int) if scores.shape[1] == 1 else scores.argmax(axis=1)


def probabilities(scores: np.ndarray) -> np.ndarray:
    """Return each row's probability of each class."""
    if scores.shape[1] == 1:
        return special.expit(np.hstack([-scores, scores]))
    return special.softmax(scores, axis=1)


class TrainingSet:
    """Examples in the form that training needs, where nothing costs much more than the non-zeros.

    Attributes:
        examples: dense rows, if they came so and few values are zero. Else CSR rows with no zero
            and no column stored twice, and without the empty columns if those would cost time.
        columns: the original number of each remaining column.
        non_empty: the positions, among those, of the columns that hold a value.
        moments: the mean square of each non-empty column, positive even where it underflows.
        start: the model before the first step. An intercept starts from the classes' shares.
        intercept_square: the intercept is the weight of a constant feature with this square. That
            is the mean square of the non-zeros, so that it learns as fast in any units; 0 for none.
    """

    def __init__(self, examples: Examples, intercept: bool = False, dense: bool = False) -> None:
        """`dense` says whether the rows may stay dense."""
        rows = examples.rows
        shares = examples.importance / examples.importance.sum()
        self.columns = np.arange(rows.shape[1])
        occurs = rows != 0 if dense and isinstance(rows, np.ndarray) else None
        if occurs is not None and np.count_nonzero(occurs) >= _DENSE_FROM * occurs.size:
            self.examples = examples
            self.non_empty = np.flatnonzero(occurs.any(axis=0))
            moments = np.maximum(np.einsum("i,ij,ij->j", shares, rows, rows), _TINY)
            non_zeros = np.count_nonzero(occurs)
        else:
            rows = canonical(_as_sparse(rows))
            self.columns = _columns_to_keep(rows)
            self.examples = examples.with_rows(rows).on_columns(self.columns)
            moments = _mean_squares(self.examples.rows, shares)
            self.non_empty, non_zeros = np.flatnonzero(moments > 0), rows.nnz
        self.moments = moments[self.non_empty]

        outputs = examples.outputs
        self.start = Coefficients(
            np.broadcast_to(0.0, (self.columns.size, outputs)),
            _log_odds(examples, shares) if intercept else np.zeros(outputs),
        )
        typical = self.moments.sum() * shares.size / non_zeros if non_zeros else 1.0
        self.intercept_square = float(intercept * typical)

    def squared_norm(self, noise: float) -> float:
        """Return `E|x * eps|^2` for masks of this noise, with the intercept's constant feature."""
        return float(noise * self.moments.sum() + self.intercept_square)


def canonical(rows: sparse.csr_array) -> sparse.csr_array:
    """Return the rows with sorted columns, none stored twice, and no stored zero."""
    if not (rows.has_canonical_format and rows.data.all()):
        rows = rows.copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows


def _columns_to_keep(rows: sparse.csr_array) -> np.ndarray:
    """Leave out the empty columns if they are the majority, and many beside the non-zeros."""
    width = rows.shape[1]
    if 4 * width > rows.nnz > 0:
        occurs = np.zeros(width, bool)
        occurs[rows.indices] = True
        if 2 * np.count_nonzero(occurs) < width:
            return np.flatnonzero(occurs)
    return np.arange(width)


def _mean_squares(rows: sparse.csr_array, shares: np.ndarray) -> np.ndarray:
    squares = np.square(rows.data)
    least = _TINY / shares.min()
    if squares.min(initial=least) < least:
        squares = np.maximum(squares, least)
    return sparse.csr_array((squares, rows.indices, rows.indptr), rows.shape).T @ shares


def _log_odds(examples: Examples, shares: np.ndarray) -> np.ndarray:
    """Return the best intercept for zero weights; a class without examples gets a finite one."""
    totals = np.bincount(examples.targets, shares, examples.classes)
    logs = np.log(np.where(totals > 0, totals, shares.min() / 100))
    return np.diff(logs) if examples.outputs == 1 else logs - logs.mean()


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


def _as_sparse(rows: Rows) -> sparse.csr_array:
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
