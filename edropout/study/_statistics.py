"""Paired comparisons of final errors. It takes plain numbers, and knows nothing of runs."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

_MOST_SEEDS = 1000


@dataclass(frozen=True)
class Interval:
    """A mean and its 95% interval, which takes two values or more."""

    mean: float
    low: float | None
    high: float | None


def half_width(spread: float, seeds: int, test_share: float = 0.0) -> float:
    """Half of the 95% interval of a mean over seeds, whose standard deviation is `spread`.

    Seeds that draw their own test rows from one data set all share that data set's luck, which no
    number of seeds averages out. `experiments/coverage.py` chose the allowance for it.
    """
    shared_variance = test_share
    return float(special.stdtrit(seeds - 1, 0.975) * spread * math.sqrt(1 / seeds + shared_variance))


def interval(values: Sequence[float], test_share: float = 0.0) -> Interval:
    mean = statistics.fmean(values)
    if len(values) < 2:
        return Interval(mean, None, None)
    width = half_width(float(np.std(values, ddof=1)), len(values), test_share)
    return Interval(mean, mean - width, mean + width)


def relative_gains(own: Sequence[float], baseline: Sequence[float]) -> list[float]:
    """For each seed, the error that an arm removes, as a share of the baseline's mean error."""
    scale = abs(statistics.fmean(baseline)) if len(baseline) else 0
    if not scale:
        return []
    return [(theirs - ours) / scale for ours, theirs in zip(own, baseline, strict=True)]


def seeds_to_settle(gains: Sequence[float], margin: float, test_share: float = 0.0) -> int | None:
    """How many seeds in all would make the interval exclude zero, or fit within the margin.

    It supposes that the mean and the spread stay as they are. None means that no number would.
    """
    size, spread = abs(statistics.fmean(gains)), float(np.std(gains, ddof=1))
    widest = max(size, margin - size)
    counts = range(len(gains) + 1, _MOST_SEEDS + 1)
    return next((count for count in counts if half_width(spread, count, test_share) < widest), None)


def on_common_steps(
    curves: Sequence[tuple[Sequence[float], np.ndarray]],
) -> tuple[list[float], np.ndarray]:
    """Align pairs of steps and values, so that every run counts at every step.

    A run that has ended keeps its last value, and one that was not scored at a step is
    interpolated there. The result starts once all have been scored.
    """
    first = max(steps[0] for steps, _ in curves)
    common = sorted({step for steps, _ in curves for step in steps if step >= first})
    rows = [
        np.apply_along_axis(lambda y, x: np.interp(common, x, y), 0, values, steps)
        for steps, values in curves
    ]
    return common, np.array(rows)
