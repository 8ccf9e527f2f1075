"""How many steps an arm saves. It takes plain numbers, and knows nothing of runs."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edropout.study._statistics import Interval, interval

TARGET_SHARE = 0.95
_NEAR_THE_LEAST = 1e-4


class Curve(NamedTuple):
    """A run's errors. It ended at step `length`, and its step size was cut at `cut_step`."""

    steps: Sequence[float]
    errors: Sequence[float]
    length: float
    diverged: bool = False
    cut_step: float | None = None
    seconds_per_step: float | None = None


Pairs = Sequence[tuple[Curve, Curve]]
"""An arm's curve and the baseline's, for each seed that both have."""


@dataclass(frozen=True)
class Saving(Interval):
    """The share of steps saved in reaching a target.

    Attributes:
        reached: how many of the arm's runs got there.
        steps, seconds: the means of those runs.
        typical_steps: the geometric means over all pairs, for the arm and for the baseline. The
            saving is one less their ratio.
    """

    reached: int
    steps: float | None
    seconds: float | None
    typical_steps: tuple[float, float] = (1.0, 1.0)


def nearly_final_error(curve: Curve) -> float:
    """Where a run has made most of its improvement. Its very last error is too much luck.

    What follows a cut is left out: a fast run and a slow one both make that gain at the cut.
    """
    cut = curve.cut_step or math.inf
    before = curve.errors[: sum(step <= cut for step in curve.steps)] or curve.errors
    return before[-1] + (1 - TARGET_SHARE) * max(before[0] - before[-1], 0)


def midway_error(curve: Curve) -> float:
    scored = zip(curve.steps, curve.errors, strict=True)
    return next(error for step, error in scored if 2 * step >= curve.length)


def final_error(curve: Curve) -> float:
    return curve.errors[-1]


def steps_to(curve: Curve, target: float) -> float | None:
    """The step from which the run stays at or under the target, lone spikes aside.

    From each step on, count the evaluations under the target less those over it. The answer is
    the step with the largest count, which must be at least two so that a lone dip reaches nothing.
    """
    if curve.diverged:
        return None
    leads = np.cumsum(np.where(np.array(curve.errors[::-1]) <= target, 1, -1))
    return curve.steps[-1 - int(leads.argmax())] if leads.max() >= 2 else None


def first_step_at(curve: Curve, target: float) -> float | None:
    """The first evaluation at or under the target, even if it is a lone dip."""
    scored = () if curve.diverged else zip(curve.steps, curve.errors, strict=True)
    return next((step for step, error in scored if error <= target), None)


def first_step_near_least(curve: Curve, target: float) -> float | None:
    """The first evaluation within 0.0001 of the run's own least error, whatever the target."""
    return first_step_at(curve, min(curve.errors, default=0) + _NEAR_THE_LEAST + 1e-12)


def step_saving(
    pairs: Pairs,
    target_of: Callable[[Curve], float],
    arrival: Callable[[Curve, float], float | None] = steps_to,
    test_share: float = 0.0,
) -> Saving | None:
    """The share of steps saved in reaching a target that the same seed's baseline sets.

    A run that never gets there counts its whole length, so the saving is then an upper bound.
    """
    if not pairs or any(baseline.diverged for _, baseline in pairs):
        return None
    counted, steps, seconds = [], [], []
    for own, baseline in pairs:
        needed, usual = (arrival(curve, target_of(baseline)) for curve in (own, baseline))
        if needed is not None:
            steps.append(needed)
            if own.seconds_per_step is not None:
                seconds.append(needed * own.seconds_per_step)
        # A run that is there at step 0 counts the baseline's first step after that.
        least = next((step for step in baseline.steps if step), 1)
        ours = max(own.length, baseline.length) if needed is None else needed
        theirs = baseline.length if usual is None else usual
        counted.append((ours or least, theirs or least))
    logs = interval([math.log(ours / theirs) for ours, theirs in counted], test_share)
    low, high = (None if end is None else 1 - math.exp(end) for end in (logs.high, logs.low))
    own_steps, usual_steps = map(statistics.geometric_mean, zip(*counted, strict=True))
    return Saving(
        1 - math.exp(logs.mean),
        low,
        high,
        reached=len(steps),
        steps=statistics.fmean(steps) if steps else None,
        seconds=statistics.fmean(seconds) if seconds else None,
        typical_steps=(own_steps, usual_steps),
    )
