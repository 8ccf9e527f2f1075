"""Labelled rows, and what training needs to know of their columns."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from edropout.linear._inputs import Rows, as_sparse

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

    def scores(self, model: Coefficients) -> np.ndarray:
        return self.rows @ model.weights + model.intercept

    def loss_and_error(self, scores: np.ndarray) -> tuple[float, float]:
        """Return the mean logistic loss of these scores, and the share of wrong predictions."""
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
            rows = canonical(as_sparse(rows))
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
