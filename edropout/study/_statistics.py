"""Paired comparisons with standard dropout, and the rule that turns them into verdicts."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

CLAIMED_GAIN, CLAIMED_SAVING = 0.1, 0.5
MIN_SEEDS, MIN_EVALUATIONS = 3, 5
SUPPORTED, NOT_SUPPORTED, UNDECIDED = "supported", "not supported", "too little evidence"


@dataclass(frozen=True)
class Outcome:
    """One finished run on the test set. A diverged one counts as wrong on every example."""

    error: float
    diverged: bool
    length: int
    seconds_per_step: float
    metrics: list[dict[str, Any]]

    def steps_to(self, target: float) -> int | None:
        """The first evaluation at or under the target error."""
        if self.diverged:
            return None
        return next((line["step"] for line in self.metrics if line["test_error"] <= target), None)

    @property
    def midway_error(self) -> float:
        half = (line["test_error"] for line in self.metrics if 2 * line["step"] >= self.length)
        return next(half, self.error)


def interval(values: list[float]) -> dict[str, float | None]:
    """The mean, and Student's 95% interval where there are two values or more."""
    mean = float(np.mean(values))
    if len(values) < 2:
        return {"mean": mean, "low": None, "high": None}
    error = np.std(values, ddof=1) / math.sqrt(len(values))
    margin = float(special.stdtrit(len(values) - 1, 0.975) * error)
    return {"mean": mean, "low": mean - margin, "high": mean + margin}


def relative_gain(pairs: list[tuple[Outcome, Outcome]]) -> dict[str, Any] | None:
    """How much of the baseline's mean error an arm removes, given (arm, baseline) for each seed."""
    scale = float(np.mean([baseline.error for _, baseline in pairs]))
    if not scale:
        return None
    return interval([(baseline.error - own.error) / scale for own, baseline in pairs])


def step_saving(pairs: list[tuple[Outcome, Outcome]], target: str) -> dict[str, Any] | None:
    """The share of steps saved in reaching the same seed's baseline `error` or `midway_error`.

    A run that never gets there counts its whole length, so the saving is then an upper bound.
    """
    if any(baseline.diverged for _, baseline in pairs):
        return None
    log_ratios, steps, seconds = [], [], []
    for own, baseline in pairs:
        goal = getattr(baseline, target)
        needed = own.steps_to(goal)
        log_ratios.append(math.log((needed or baseline.length) / (baseline.steps_to(goal) or 1)))
        if needed:
            steps.append(needed)
            seconds.append(needed * own.seconds_per_step)
    saving = {k: None if v is None else 1 - math.exp(v) for k, v in interval(log_ratios).items()}
    return {
        "mean": saving["mean"],
        "low": saving["high"],
        "high": saving["low"],
        "reached": len(steps),
        "steps": float(np.mean(steps)) if steps else None,
        "seconds": float(np.mean(seconds)) if steps else None,
    }


def judge(estimate: dict[str, Any] | None, claimed: float, pairs: int) -> tuple[str, str]:
    """Return the verdict on "over `claimed`", and its reason."""
    if pairs < MIN_SEEDS:
        return UNDECIDED, f"it takes {MIN_SEEDS} paired seeds, and there are {pairs}"
    if estimate is None:
        return UNDECIDED, "standard dropout made no errors to improve on"
    span = f"the 95% interval, {estimate['low']:+.1%} to {estimate['high']:+.1%},"
    if missed := pairs - estimate.get("reached", pairs):
        never = f"{missed} of {pairs} seeds never reached standard dropout's final error"
        word = NOT_SUPPORTED if estimate["high"] < claimed else UNDECIDED
        return word, f"{never}, and the saving is at most {estimate['high']:.0%}"
    if estimate["high"] < claimed:
        return NOT_SUPPORTED, f"{span} lies below {claimed:.0%}"
    if estimate["low"] > claimed:
        return SUPPORTED, f"{span} lies above {claimed:.0%}"
    return UNDECIDED, f"{span} includes {claimed:.0%}"
