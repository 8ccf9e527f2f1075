"""Exact Poisson draws for many small means, by table lookup.

A sum of Poisson variables is Poisson. So each mean is split into a multiple of 1/16, whose
distribution is tabulated once, and a remainder so small that it seldom adds anything.
"""

import functools

import numpy as np
from scipy import special

_LEVELS_PER_UNIT = 16
_TABULATED_BELOW = 64
_LEVELS = _LEVELS_PER_UNIT * _TABULATED_BELOW
_COUNTS = 160  # Poisson(64) has under 1e-22 of its mass beyond
_CELL_BITS = 10
_CELLS = 1 << _CELL_BITS
_UNDECIDED = 128  # added to the least count in a cell that holds several


def sample_poisson(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
    """Draw as `rng.poisson(means)` does for a vector of means, faster and as floats."""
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
