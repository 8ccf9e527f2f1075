"""An arm and the training set's moments -> masks for its rows.

The probabilities are worked out in NumPy: their number changes with every validation split, and
JAX would compile anew each time.
"""

from dataclasses import dataclass

import numpy as np

from edropout._arms import Arm
from edropout._core import draws_for_rate
from edropout.linear._counts import sample_row_counts
from edropout.linear._examples import TrainingSet
from edropout.linear._inputs import Rows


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

    def means_at(self, rows: Rows) -> np.ndarray:
        """Return the expected counts, laid out to go with the stored values of `rows`."""
        if self.scheme is None or isinstance(rows, np.ndarray):
            return self.means
        return self.means.take(rows.indices, mode="wrap")  # the quickest mode

    def apply(self, rng: np.random.Generator, rows: Rows, means: np.ndarray) -> np.ndarray:
        """Return the stored values of `rows` times fresh masks, given `means_at(rows)`."""
        values = rows if isinstance(rows, np.ndarray) else rows.data
        if self.scheme is None:
            return values
        if isinstance(rows, np.ndarray):
            counts = _uniform_at_non_zeros(rng, rows) < means
        elif self.scheme == "multinomial":
            counts = sample_row_counts(rng, means, rows.indptr, int(self.draws))
        else:
            counts = rng.random(means.size) < means
        masked = values * counts
        masked /= means
        return masked


def takes_dense_rows(arm: Arm) -> bool:
    """Whether `Masks.apply` can mask dense rows for this arm."""
    return arm.scheme != "multinomial"


def _uniform_at_non_zeros(rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
    """Spend no draw on a zero, so that dense and sparse rows get the same masks."""
    occurs = rows != 0
    if occurs.all():
        return rng.random(rows.shape)
    entries, uniform = np.flatnonzero(occurs), np.zeros(rows.size)
    uniform[entries] = rng.random(entries.size)
    return uniform.reshape(rows.shape)


def plan_masks(arm: Arm, data: TrainingSet, features: int, rate: float, smoothing: float) -> Masks:
    """Spread the draws over `features` features: the non-empty columns, then empty ones."""
    used = data.non_empty.size
    if arm.scheme is None or rate == 0 or used == 0:
        return Masks(None, np.empty(0), features, 1.0)

    even_share = arm.smoothing_for(smoothing)
    scales = np.sqrt(data.moments)
    scales *= (1 - even_share) / scales.sum()
    probs = np.full(features, even_share / features)
    probs[:used] += scales

    draws = (1 - rate) * features
    if arm.scheme == "bernoulli":
        means = _keep_probabilities(probs, draws)[:used]
        mask_squares = 1 / means
    elif arm.scheme == "odds":
        draws /= rate
        means = probs[:used] / (probs[:used] + 1 / draws)
        mask_squares = 1 / means
    else:
        draws = draws_for_rate(rate, features)
        means = draws * probs[:used]
        mask_squares = 1 / means + (draws - 1) / draws

    by_column = np.ones(data.columns.size)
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
