"""An arm and the training set's moments -> masks for sparse rows.

The probabilities are worked out in NumPy: their number changes with every validation split, and
JAX would compile anew each time.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from edropout._arms import Arm
from edropout._core import draws_for_rate
from edropout.linear._counts import sample_row_counts
from edropout.linear._examples import TrainingSet


@dataclass(frozen=True)
class Masks:
    """The distribution of one arm's masks.

    Attributes:
        scheme: how counts are drawn, or None for no dropout.
        means: each column's expected count, which its count is divided by.
        draws: `k`, which is `d` without dropout.
        noise: `E|x * eps|^2 / E|x|^2` over the training set.
    """

    scheme: str | None
    means: np.ndarray
    draws: float
    noise: float

    def apply(self, rng: np.random.Generator, rows: sparse.csr_array) -> np.ndarray:
        """Return the stored values of `rows`, each row times a fresh mask."""
        if self.scheme is None:
            return rows.data
        means = self.means.take(rows.indices)
        if self.scheme == "bernoulli":
            counts = rng.random(means.size) < means
        else:
            counts = sample_row_counts(rng, means, rows.indptr, int(self.draws))
        return rows.data * counts / means


def plan_masks(arm: Arm, data: TrainingSet, features: int, rate: float, smoothing: float) -> Masks:
    """Spread the draws over `features` features: the non-empty columns, then empty ones."""
    used = data.non_empty.size
    if arm.scheme is None or rate == 0 or used == 0:
        return Masks(None, np.empty(0), features, 1.0)

    even_share = arm.smoothing_for(smoothing)
    scales = np.sqrt(data.moments)
    probs = np.full(features, even_share / features)
    probs[:used] += (1 - even_share) / scales.sum() * scales

    draws = (1 - rate) * features
    if arm.scheme == "bernoulli":
        means = _keep_probabilities(probs, draws)[:used]
        mask_squares = 1 / means
    else:
        draws = draws_for_rate(rate, features)
        means = draws * probs[:used]
        mask_squares = 1 / means + (draws - 1) / draws

    by_column = np.zeros(data.columns.size)
    by_column[data.non_empty] = means
    noise = (data.moments / data.moments.sum() * mask_squares).sum()
    return Masks(arm.scheme, by_column, draws, float(noise))


def _keep_probabilities(probs: np.ndarray, budget: float) -> np.ndarray:
    """Return `min(1, scale * probs)`, at the scale where it sums to `budget` if it can."""
    uncapped = probs[probs > 0]
    while uncapped.size > budget:
        scale = budget / uncapped.sum()
        remaining = uncapped[uncapped * scale < 1]
        budget -= uncapped.size - remaining.size
        if remaining.size == uncapped.size or budget <= 0:
            return np.minimum(1, scale * probs)
        uncapped = remaining
    return (probs > 0).astype(float)
