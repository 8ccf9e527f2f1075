"""Labelled rows, and what training needs to know of their columns."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Examples:
    """CSR rows, and their labels as -1 and +1."""

    rows: sparse.csr_array
    signs: np.ndarray

    def take(self, chosen: np.ndarray) -> "Examples":
        """Return the examples with these row numbers."""
        return Examples(self.rows[chosen], self.signs[chosen])

    def on_columns(self, columns: np.ndarray) -> "Examples":
        """Return the examples with these columns only, given in increasing order."""
        rows, absent = self.rows, columns.size
        if columns.size == rows.shape[1]:
            return self
        places = np.full(rows.shape[1], absent, np.int32)
        places[columns] = np.arange(columns.size)
        # Several times as fast as SciPy's `rows[:, columns]`, and it shares the values.
        indices = places[rows.indices]
        rows = sparse.csr_array((rows.data, indices, rows.indptr), (rows.shape[0], absent + 1))
        if indices.max(initial=0) == absent:
            return Examples(rows[:, :absent], self.signs)
        arrays = rows.data, rows.indices, rows.indptr
        return Examples(sparse.csr_array(arrays, (rows.shape[0], absent)), self.signs)

    def loss_and_error(self, weights: np.ndarray) -> tuple[float, float]:
        """Return the mean logistic loss without dropout, and the share of wrong predictions."""
        scores = self.rows @ weights
        loss = np.logaddexp(0, -self.signs * scores).mean()
        return float(loss), float(np.mean((scores > 0) != (self.signs > 0)))


class TrainingSet:
    """Examples in the form that training needs, where nothing costs much more than the non-zeros.

    Attributes:
        examples: the rows, with no zero and no column stored twice, and without the empty columns
            if those are the majority.
        columns: the original number of each remaining column.
        non_empty: the positions, among those, of the columns that hold a value.
    """

    def __init__(self, examples: Examples) -> None:
        rows = examples.rows
        if not (rows.has_canonical_format and rows.data.all()):
            rows = rows.copy()
            rows.sum_duplicates()
            rows.eliminate_zeros()
        width = rows.shape[1]
        occurs = np.zeros(width, bool)
        occurs[rows.indices] = True
        self.columns = np.flatnonzero(occurs) if 2 * occurs.sum() < width else np.arange(width)
        self.non_empty = np.flatnonzero(occurs[self.columns])
        self.examples = Examples(rows, examples.signs).on_columns(self.columns)

    @functools.cached_property
    def moments(self) -> np.ndarray:
        """The mean square of each non-empty column, positive even where it underflows."""
        rows = self.examples.rows
        squares = sparse.csr_array((np.square(rows.data), rows.indices, rows.indptr), rows.shape)
        moments = squares.T @ np.full(rows.shape[0], 1 / rows.shape[0])
        return np.maximum(moments[self.non_empty], np.finfo(float).tiny)
