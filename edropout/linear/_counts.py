"""Exact multinomial counts on the non-zeros of sparse rows, without making the `k` draws."""

import numpy as np
from scipy import special

from edropout.linear._poisson import sample_poisson


def sample_row_counts(
    rng: np.random.Generator, means: np.ndarray, indptr: np.ndarray, draws: int
) -> np.ndarray:
    """Draw Multinomial(k; p) for each row, and return the counts at the row's own features.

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
