"""Paired comparisons of errors and of speed. It takes plain numbers, and knows nothing of runs."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

TARGET_SHARE = 0.95
_MOST_SEEDS = 1000
_SHARED_LUCK = 0.45


@dataclass(frozen=True)
class Interval:
    """A mean and its 95% interval, which takes two values or more."""

    mean: float
    low: float | None
    high: float | None


def half_width(spread: float, seeds: int, test_share: float = 0.0) -> float:
    """Half of the 95% interval of a mean over seeds, whose standard deviation is `spread`.

    Seeds that draw their own test rows from one data set all share that data set's luck, which no
    number of seeds averages out. The allowance for it is fitted to `experiments/coverage.py`.
    """
    shared_variance = _SHARED_LUCK * math.sqrt(test_share)
    return float(
        special.stdtrit(seeds - 1, 0.975) * spread * math.sqrt(1 / seeds + shared_variance)
    )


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


class RunCurve(NamedTuple):
    """A run's errors. It ended at step `length`, and its step size was cut at `cut_step`."""

    steps: Sequence[float]
    errors: Sequence[float]
    length: float
    diverged: bool = False
    cut_step: float | None = None


@dataclass(frozen=True)
class Saving(Interval):
    """The share of steps saved in reaching the target.

    Attributes:
        missed: how many of the arm's runs never got there. If any, the saving is an upper bound.
        typical_steps: the geometric means over all pairs, for the arm and for the baseline. The
            saving is one less their ratio.
    """

    missed: int
    typical_steps: tuple[float, float]


def nearly_final_error(curve: RunCurve) -> float:
    """Where a run has made most of its improvement. Its very last error is too much luck.

    What follows a cut is left out: a fast run and a slow one both make that gain at the cut.
    """
    cut = curve.cut_step or math.inf
    before = curve.errors[: sum(step <= cut for step in curve.steps)] or curve.errors
    return before[-1] + (1 - TARGET_SHARE) * max(before[0] - before[-1], 0)


def steps_to(curve: RunCurve, target: float) -> float | None:
    """The step from which the run stays at or under the target, lone spikes aside.

    From each step on, count the evaluations under the target less those over it. The answer is
    the step with the largest count, which must be at least two so that a lone dip reaches nothing.
    """
    if curve.diverged:
        return None
    leads = np.cumsum(np.where(np.array(curve.errors[::-1]) <= target, 1, -1))
    return curve.steps[-1 - int(leads.argmax())] if leads.max() >= 2 else None


def are_scored_alike(*curves: RunCurve) -> bool:
    """While all of them run. One that is scored more often would seem to reach a target sooner."""
    end = min(curve.steps[-1] for curve in curves)
    return len({tuple(step for step in curve.steps if step < end) for curve in curves}) == 1


def needs_its_cut(curve: RunCurve, target: float) -> bool:
    return (steps_to(curve, target) or 0) > (curve.cut_step or math.inf)


def step_saving(
    pairs: Sequence[tuple[RunCurve, RunCurve]], test_share: float = 0.0
) -> Saving | None:
    """The share of steps that each pair's first run saves in reaching the second's target."""
    if not pairs or any(baseline.diverged for _, baseline in pairs):
        return None
    counted, missed = [], 0
    for own, baseline in pairs:
        ours, theirs = (steps_to(curve, nearly_final_error(baseline)) for curve in (own, baseline))
        if ours is None:
            # A shorter run may yet have got there, but one that diverged never would.
            ours, missed = max(own.length, baseline.length * own.diverged), missed + 1
        if theirs is None:
            theirs = baseline.length
        # A run that is there at step 0 counts the baseline's first step after that.
        least = next((step for step in baseline.steps if step), 1)
        counted.append((ours or least, theirs or least))
    logs = interval([math.log(ours / theirs) for ours, theirs in counted], test_share)
    low, high = (None if end is None else 1 - math.exp(end) for end in (logs.high, logs.low))
    own_steps, usual_steps = map(statistics.geometric_mean, zip(*counted, strict=True))
    return Saving(1 - math.exp(logs.mean), low, high, missed, (own_steps, usual_steps))
