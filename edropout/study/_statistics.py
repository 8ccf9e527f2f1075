"""Paired comparisons with the baseline, and the rule that turns them into verdicts."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from edropout.runs import Result

MIN_SEEDS, MIN_EVALUATIONS = 3, 5
TARGET_SHARE = 0.95
SUPPORTED, NOT_SUPPORTED, UNDECIDED = "supported", "not supported", "too little evidence"

Pairs = Sequence[tuple[Result, Result]]
"""An arm's run and the baseline's, for each seed that both have."""


@dataclass(frozen=True)
class Interval:
    """A mean and its 95% interval, which takes two values or more."""

    mean: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Saving(Interval):
    """The share of steps saved. `steps` and `seconds` are the means of those that `reached`."""

    reached: int
    steps: float | None
    seconds: float | None


@dataclass(frozen=True)
class Verdict:
    verdict: str
    reason: str


def interval(values: Sequence[float]) -> Interval:
    mean = statistics.fmean(values)
    if len(values) < 2:
        return Interval(mean, None, None)
    error = np.std(values, ddof=1) / math.sqrt(len(values))
    margin = float(special.stdtrit(len(values) - 1, 0.975) * error)
    return Interval(mean, mean - margin, mean + margin)


def relative_gain(errors: Sequence[tuple[float, float]]) -> Interval | None:
    """How much of the baseline's mean error an arm removes, given both errors for each seed."""
    scale = abs(statistics.fmean(baseline for _, baseline in errors)) if errors else 0
    return interval([(baseline - own) / scale for own, baseline in errors]) if scale else None


def cut_step(kind: str, settings: Mapping[str, Any]) -> int | None:
    """The step at which a network's step size is cut, if it is."""
    if not kind.startswith("network") or settings.get("schedule", "cut") != "cut":
        return None
    return round(settings["cut_at"] * settings["steps"]) if 0 < settings["cut_at"] < 1 else None


def nearly_final_error(run: Result) -> float:
    """Where a run has made most of its improvement. Its very last error is too much luck.

    What follows a cut is left out: a fast run and a slow one both make that gain at the cut.
    """
    cut = cut_step(run.request.kind, run.request.settings) or math.inf
    before = run.errors[: sum(line["step"] <= cut for line in run.metrics)] or run.errors
    return before[-1] + (1 - TARGET_SHARE) * max(before[0] - before[-1], 0)


def midway_error(run: Result) -> float:
    lines = zip(run.metrics, run.errors, strict=True)
    return next(error for line, error in lines if 2 * line["step"] >= run.steps)


def steps_to(run: Result, target: float) -> float | None:
    """The step from which the evaluations at or under the target most outnumber the others.

    They must lead by two, so a lone dip reaches nothing, and a lone spike undoes nothing.
    """
    if run.diverged:
        return None
    leads = np.cumsum(np.where(np.array(run.errors[::-1]) <= target, 1, -1))
    return run.metrics[-1 - int(leads.argmax())]["step"] if leads.max() >= 2 else None


def first_step_at(run: Result, target: float) -> float | None:
    """The first evaluation at or under the target, even if it is a lone dip."""
    lines = () if run.diverged else zip(run.metrics, run.errors, strict=True)
    return next((line["step"] for line, error in lines if error <= target), None)


def step_saving(
    pairs: Pairs,
    target_of: Callable[[Result], float],
    arrival: Callable[[Result, float], float | None] = steps_to,
) -> Saving | None:
    """The share of steps saved in reaching a target that the same seed's baseline sets.

    A run that never gets there counts its whole length, so the saving is then an upper bound.
    """
    if not pairs or any(baseline.diverged for _, baseline in pairs):
        return None
    log_ratios, steps, seconds = [], [], []
    for own, baseline in pairs:
        needed, usual = (arrival(run, target_of(baseline)) for run in (own, baseline))
        if needed is not None:
            steps.append(needed)
            if "seconds_per_step" in own.facts:
                seconds.append(needed * own.facts["seconds_per_step"])
        # A run that is there at step 0 counts the baseline's first step after that.
        least = next((line["step"] for line in baseline.metrics if line["step"]), 1)
        ours = max(own.steps, baseline.steps) if needed is None else needed
        theirs = baseline.steps if usual is None else usual
        log_ratios.append(math.log((ours or least) / (theirs or least)))
    logs = interval(log_ratios)
    low, high = (None if end is None else 1 - math.exp(end) for end in (logs.high, logs.low))
    means = (statistics.fmean(values) if values else None for values in (steps, seconds))
    return Saving(1 - math.exp(logs.mean), low, high, len(steps), *means)


def judge(estimate: Interval, claimed: float, pairs: int) -> Verdict:
    """The verdict on "over `claimed`", from the interval alone."""
    assert estimate.low is not None and estimate.high is not None
    if isinstance(estimate, Saving) and estimate.reached < pairs:
        never = f"{pairs - estimate.reached} of {pairs} seeds never reached the target"
        word = NOT_SUPPORTED if estimate.high <= claimed else UNDECIDED
        return Verdict(word, f"{never}, and the saving is at most {estimate.high:.0%}")
    span = f"the 95% interval, {estimate.low:+.1%} to {estimate.high:+.1%},"
    if estimate.high <= claimed:
        return Verdict(NOT_SUPPORTED, f"{span} does not reach above {100 * claimed:g}%")
    if estimate.low > claimed:
        return Verdict(SUPPORTED, f"{span} lies above {100 * claimed:g}%")
    return Verdict(UNDECIDED, f"{span} includes {100 * claimed:g}%")
