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
_CELLS = 1024
_UNDECIDED = 255


def sample_poisson(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
    """Draw what `rng.poisson(means)` would for a vector of means, several times as fast."""
    in_levels = means * _LEVELS_PER_UNIT
    levels = np.minimum(in_levels, _LEVELS - 1).astype(np.int32)
    counts = _sample_levels(rng, levels)

    # The remainders: a Poisson process of one level for each entry, thinned to each one's own.
    hits = rng.integers(means.size, size=rng.poisson(means.size / _LEVELS_PER_UNIT))
    np.add.at(counts, hits[rng.random(hits.size) < in_levels[hits] - levels[hits]], 1)

    large = np.flatnonzero(means >= _TABULATED_BELOW)
    counts[large] = rng.poisson(means[large])
    return counts


def _sample_levels(rng: np.random.Generator, levels: np.ndarray) -> np.ndarray:
    """Invert each level's CDF, drawing more than ten bits only where ten leave the count open."""
    cdfs, table = _tables()
    cells = levels * _CELLS + rng.integers(_CELLS, size=levels.size, dtype=np.uint16)
    looked_up = table.take(cells)
    undecided = np.flatnonzero(looked_up == _UNDECIDED)
    points = (cells[undecided] + rng.random(undecided.size)) / _CELLS
    counts = looked_up.astype(np.int64)
    counts[undecided] = np.searchsorted(cdfs, points, side="right") % _COUNTS
    return counts


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """Return the CDFs end to end (level `l` spans `[l, l + 1]`), and the count in each cell."""
    levels = np.arange(_LEVELS)[:, None]
    cdfs = (levels + special.pdtr(np.arange(_COUNTS), levels / _LEVELS_PER_UNIT)).ravel()
    edges = np.arange(_LEVELS * _CELLS + 1) / _CELLS
    first = np.searchsorted(cdfs, edges[:-1], side="right")
    last = np.searchsorted(cdfs, edges[1:], side="left")
    return cdfs, np.where(first == last, first % _COUNTS, _UNDECIDED).astype(np.uint8)
