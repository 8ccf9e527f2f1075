"""From an arm and the training set's moments to masks for its rows.

The probabilities are worked out in NumPy: their number changes with every validation split, and
JAX would compile anew each time.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from edropout._arms import Arm
from edropout._core import draws_for_rate
from edropout.linear._examples import Rows, TrainingSet

_LEVELS_PER_UNIT = 16
_TABULATED_BELOW = 64
_LEVELS = _LEVELS_PER_UNIT * _TABULATED_BELOW
_COUNTS = 160  # Poisson(64) has under 1e-22 of its mass beyond
_CELL_BITS = 10
_CELLS = 1 << _CELL_BITS
_UNDECIDED = 128  # added to the least count in a cell that holds several


class _Law(NamedTuple):
    """A scheme in NumPy. Counts that are not multinomial are independent, and 0 or 1."""

    draws: Callable[[float, int], float]  # `k`, from the rate and `d`
    means: Callable[[np.ndarray, float], np.ndarray]  # the expected counts, from `p` and `k`
    is_multinomial: bool = False


@dataclass(frozen=True)
class Masks:
    """The distribution of one arm's masks.

    Attributes:
        law: how counts are drawn, or None for no dropout.
        means: each column's expected count, which its count is divided by.
        draws: `k`, which is `d` without dropout.
        noise: `E|x * eps|^2 / E|x|^2` over the training set.
    """

    law: _Law | None
    means: np.ndarray
    draws: float
    noise: float

    def means_at(self, rows: Rows) -> np.ndarray:
        """Return the expected counts, laid out to go with the stored values of `rows`."""
        if self.law is None or isinstance(rows, np.ndarray):
            return self.means
        return self.means.take(rows.indices, mode="wrap")  # the quickest mode

    def apply(self, rng: np.random.Generator, rows: Rows, means: np.ndarray) -> np.ndarray:
        """Return the stored values of `rows` times fresh masks, given `means_at(rows)`."""
        values = rows if isinstance(rows, np.ndarray) else rows.data
        if self.law is None:
            return values
        if isinstance(rows, np.ndarray):
            counts = _uniform_at_non_zeros(rng, rows) < means
        elif self.law.is_multinomial:
            counts = sample_row_counts(rng, means, rows.indptr, int(self.draws))
        else:
            counts = rng.random(means.size) < means
        masked = values * counts
        masked /= means
        return masked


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
    if not (law := law_of(arm)) or rate == 0 or used == 0:
        return Masks(None, np.empty(0), features, 1.0)

    even_share = arm.smoothing_for(smoothing)
    scales = np.sqrt(data.moments)
    scales *= (1 - even_share) / scales.sum()
    probs = np.full(features, even_share / features)
    probs[:used] += scales

    draws = law.draws(rate, features)
    means = law.means(probs, draws)[:used]
    mask_squares = 1 / means + ((draws - 1) / draws if law.is_multinomial else 0)
    by_column = np.ones(data.columns.size)
    by_column[data.non_empty] = means
    noise = (data.moments / data.moments.sum() * mask_squares).sum()
    return Masks(law, by_column, draws, float(noise))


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


_LAWS = {
    "multinomial": _Law(draws_for_rate, np.multiply, is_multinomial=True),
    "bernoulli": _Law(lambda rate, d: (1 - rate) * d, _keep_probabilities),
    "odds": _Law(lambda rate, d: (1 - rate) * d / rate, lambda p, k: p / (p + 1 / k)),
}


def law_of(arm: Arm) -> _Law | None:
    if arm.scheme is not None and arm.scheme not in _LAWS:
        raise NotImplementedError(f"Add the scheme {arm.scheme!r} to _LAWS in linear/_masks.py.")
    return _LAWS[arm.scheme] if arm.scheme else None


def sample_row_counts(
    rng: np.random.Generator, means: np.ndarray, indptr: np.ndarray, draws: int
) -> np.ndarray:
    """Draw Multinomial(k; p) at each row's own features, without making the `k` draws.

    Independent Poisson counts of mean `k p_i` are multinomial once they are known to sum to `k`.
    So a row's Poisson counts are accepted in proportion to the chance that the features it lacks
    supply the rest. A row that holds a share `P` of the probability passes about `sqrt(1 - P)` of
    the time; one that fails is drawn by NumPy's slower sampler. Either way the law is exact.

    Args:
        rng: the source of randomness.
        means: `k p_i` for each stored entry.
        indptr: where each row starts and ends in `means`, as in a CSR matrix.
        draws: `k`.
    """
    counts = sample_poisson(rng, means)
    lengths = np.diff(indptr)
    starts, lengths = indptr[:-1][lengths > 0], lengths[lengths > 0]
    missing = draws - np.add.reduceat(counts, starts)
    mean_elsewhere = np.maximum(draws - np.add.reduceat(means, starts), 0)
    failed = rng.random(starts.size) >= _relative_poisson_mass(missing, mean_elsewhere)

    for length in np.unique(lengths[failed]):
        entries = starts[failed & (lengths == length), None] + np.arange(length)
        # NumPy gives the last category whatever probability the others leave.
        probs = np.zeros((len(entries), length + 1))
        probs[:, :-1] = np.minimum(means[entries] / draws, 1)
        counts[entries] = rng.multinomial(draws, probs)[:, :-1]
    return counts


def _relative_poisson_mass(count: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the Poisson probability of `count`, over that of the likeliest count."""

    def log_mass(value: np.ndarray) -> np.ndarray:
        return special.xlogy(value, mean) - special.gammaln(value + 1)

    return (count >= 0) * np.exp(log_mass(np.maximum(count, 0)) - log_mass(np.floor(mean)))


def sample_poisson(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
    """Draw as `rng.poisson(means)` does for a vector of means, faster and as floats.

    A sum of Poisson variables is Poisson. So each mean is split into a multiple of 1/16, whose
    distribution is tabulated once, and a remainder so small that it seldom adds anything.
    """
    large = np.flatnonzero(means >= _TABULATED_BELOW)
    levels = np.multiply(means, _LEVELS_PER_UNIT, np.empty(means.size, np.int32), casting="unsafe")
    levels[large] = _LEVELS - 1
    counts = _sample_levels(rng, levels)

    # The remainders: a Poisson process of one level for each entry, thinned to each one's own.
    hits = rng.integers(means.size, size=rng.poisson(means.size / _LEVELS_PER_UNIT))
    remainders = means.take(hits) * _LEVELS_PER_UNIT - levels.take(hits)
    np.add.at(counts, hits.compress(rng.random(hits.size) < remainders), 1.0)

    counts[large] = rng.poisson(means[large])
    return counts


def _sample_levels(rng: np.random.Generator, levels: np.ndarray) -> np.ndarray:
    """Invert each level's CDF, drawing more than ten bits only where ten leave the count open."""
    cdfs, table = _tables()
    # What `rng.integers(_CELLS, dtype=np.uint16)` gives, in half the time.
    words = rng.integers(2**32, size=(levels.size + 1) // 2, dtype=np.uint32)
    cells = levels << _CELL_BITS
    cells |= words.view(np.uint16)[: levels.size] >> (16 - _CELL_BITS)
    counts = table.take(cells, mode="wrap")

    undecided = np.flatnonzero(counts >= _UNDECIDED)
    points = (cells[undecided] + rng.random(undecided.size)) / _CELLS
    # Most such cells hold two counts, which one comparison tells apart.
    places = levels[undecided] * _COUNTS + (counts[undecided] - _UNDECIDED)
    places += cdfs.take(places) <= points
    further = np.flatnonzero(cdfs.take(places) <= points)
    places[further] = np.searchsorted(cdfs, points[further], side="right")
    counts[undecided] = places % _COUNTS
    return counts.astype(float)


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """Return the CDFs end to end (level `l` spans `[l, l + 1]`), and the count in each cell."""
    levels = np.arange(_LEVELS)[:, None]
    cdfs = (levels + special.pdtr(np.arange(_COUNTS), levels / _LEVELS_PER_UNIT)).ravel()
    edges = np.arange(_LEVELS * _CELLS + 1) / _CELLS
    first = np.searchsorted(cdfs, edges[:-1], side="right")
    last = np.searchsorted(cdfs, edges[1:], side="left")
    return cdfs, (first % _COUNTS + _UNDECIDED * (first != last)).astype(np.uint8)
