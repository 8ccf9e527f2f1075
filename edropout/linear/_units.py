"""Putting columns into like units for SGD, and bringing the weights back."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from edropout.linear._examples import Coefficients, Examples, canonical
from edropout.linear._inputs import Rows

_SMALLEST_SPREAD = 1e-15  # of a column's mean; below it, a column is constant but for rounding
_FEW_ZEROS = 0.9  # the share of non-zeros from which a column is centred
_LIKE_UNITS = 1.5  # the widest column's spread over the narrowest's
_NEAR_ZERO = 0.25  # a column's mean over its spread


class Units(NamedTuple):
    """The change of variables `(x - centres) * factors`."""

    centres: np.ndarray
    factors: np.ndarray

    def restore(self, model: Coefficients) -> Coefficients:
        """Return the model that scores the original rows as `model` scores the changed ones."""
        weights = model.weights * self.factors[:, None]
        return Coefficients(weights, model.intercept - self.centres @ weights)

    def change_little(self) -> bool:
        """Whether the columns were in like units already, around zero."""
        varies = self.factors > 0
        factors = self.factors[varies]
        are_alike = factors.max(initial=0) <= _LIKE_UNITS * factors.min(initial=np.inf)
        # A constant column has no spread, so any value but zero is far off centre.
        are_centred = np.where(
            varies, np.abs(self.centres * self.factors) < _NEAR_ZERO, self.centres == 0
        )
        return bool(are_alike and are_centred.all())


def standardized(examples: Examples, centre: bool) -> tuple[Examples, Units]:
    """Give each column's non-zeros a mean square of 1, after centring those with few zeros.

    Other columns keep their zeros, so sparse rows stay sparse, and rare features are not inflated.
    """
    rows = examples.rows if isinstance(examples.rows, np.ndarray) else canonical(examples.rows)
    shares = examples.importance / examples.importance.sum()
    filled = shares @ (rows != 0)
    centred = centre & (filled > _FEW_ZEROS)
    centres = np.where(centred, shares @ rows, 0)
    # The sum's rounding error would pass for a spread, so a second pass takes it out.
    centres += np.where(centred, shares @ _minus(rows, centres), 0)
    rows = _minus(rows, centres)
    spreads = np.sqrt(shares @ (rows * rows) / np.where(centred | (filled == 0), 1, filled))
    varies = spreads > _SMALLEST_SPREAD * np.abs(centres)
    factors = np.divide(1, spreads, out=np.zeros(spreads.size), where=varies)
    if isinstance(rows, np.ndarray):
        rows *= factors
    else:
        rows.data *= factors[rows.indices]
    return examples.with_rows(rows), Units(centres, factors)


def _minus(rows: Rows, centres: np.ndarray) -> Rows:
    if isinstance(rows, np.ndarray):
        return rows - centres
    every_row = sparse.csr_array(np.ones((rows.shape[0], 1)))
    return rows - every_row @ sparse.csr_array(centres[None])
