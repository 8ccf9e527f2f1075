"""Labelled rows, and their restriction to the columns that training can learn from."""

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
        """Return the examples with these columns only, in this order."""
        rows, absent = self.rows, columns.size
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


@dataclass(frozen=True)
class TrainingSet:
    """Examples without their empty columns, so that nothing later costs `O(d)`.

    Attributes:
        examples: the rows, with each column stored at most once in each.
        columns: the original number of each remaining column.
        moments: the mean square of each remaining column, all positive.
    """

    examples: Examples
    columns: np.ndarray
    moments: np.ndarray


def prepare(examples: Examples) -> TrainingSet:
    """Measure the columns' second moments, and drop the columns where they are zero."""
    rows = examples.rows
    if not rows.has_canonical_format:  # a feature stored twice would get two counts
        rows = rows.copy()
        rows.sum_duplicates()
    squares = sparse.csr_array((np.square(rows.data), rows.indices, rows.indptr), rows.shape)
    moments = squares.T @ np.full(rows.shape[0], 1 / rows.shape[0])
    del squares
    columns = np.flatnonzero(moments > 0)
    # Frequent columns stay in the cache if they are neighbours. Rough order is enough, and quick.
    magnitudes = np.frexp(moments[columns])[1].astype(np.int16)
    columns = columns[np.argsort(-magnitudes, kind="stable")]
    examples = Examples(rows, examples.signs).on_columns(columns)
    return TrainingSet(examples, columns, moments[columns])
