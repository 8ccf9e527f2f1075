"""A study's runs, and what they show of each arm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edropout.runs import Identity, Metrics, Result, Wording, is_number
from edropout.study._design import Design, Key
from edropout.study._speed import Curve, Pairs, Saving
from edropout.study._statistics import Interval, on_common_steps
from edropout.study._tuning import Tuning

SUPPORTED, NOT_SUPPORTED, UNDECIDED = "supported", "not supported", "too little evidence"
BETTER, WORSE, NO_DIFFERENCE, UNCLEAR = "better", "worse", "no difference", "unclear"


@dataclass(frozen=True)
class Study:
    """What a task says of itself, a design, and their runs.

    `started` holds the runs that have begun, finished or not.
    """

    design: Design
    identity: Identity = field(default_factory=Identity)
    metrics: Metrics = field(default_factory=Metrics)
    wording: Wording = field(default_factory=Wording)
    results: dict[Key, Result] = field(default_factory=dict)
    started: frozenset[Key] = frozenset()


@dataclass(frozen=True)
class Verdict:
    """The judgement of one claim."""

    verdict: str
    reason: str


@dataclass(frozen=True)
class Outcome:
    """How an arm's error compares with the baseline's.

    If it is unclear, about `more_seeds` would settle it. None then means that seeds cannot.
    """

    outcome: str
    reason: str
    more_seeds: int | None = None


@dataclass(frozen=True)
class ArmReport:
    """One arm.

    Attributes:
        finals, errors: by seed. Among the errors, a diverged run has the worst.
        pairs: its run and the baseline's, for each seed that both have.
        gains: the relative gain of each pair.
        checks: the baseline's runs at this arm's pick that a win still waits for.
    """

    name: str
    tuning: Tuning
    finals: dict[int, Result]
    errors: dict[int, float]
    unfinished: int
    pairs: Sequence[tuple[Result, Result]] = ()
    gains: Sequence[float] = ()
    gain: Interval | None = None
    saving: Saving | None = None
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    outcome: Outcome | None = None
    checks: tuple[Key, ...] = ()

    @property
    def diverged(self) -> list[int]:
        return [seed for seed, run in self.finals.items() if run.diverged]

    @property
    def mean_error(self) -> float | None:
        return float(np.mean(list(self.errors.values()))) if self.errors else None

    @property
    def error_spread(self) -> float | None:
        return float(np.std(list(self.errors.values()), ddof=1)) if len(self.errors) > 1 else None

    @property
    def paired_curves(self) -> Pairs:
        return [(curve_of(own), curve_of(baseline)) for own, baseline in self.pairs]

    def curve(self, metric: str | None = None) -> tuple[list[float], np.ndarray] | None:
        """The steps, and a row of the metric for each run that did not diverge.

        The metric is by default the error. The result is None unless every line holds it.
        """
        curves = []
        for run in self.finals.values():
            if not run.diverged:
                values = [line.get(metric or run.request.error_key) for line in run.metrics]
                if not _is_numeric(values):
                    return None
                curves.append(([line["step"] for line in run.metrics], np.array(values, float)))
        shapes = {values.shape[1:] for _, values in curves}
        return on_common_steps(curves) if len(shapes) == 1 else None


def curve_of(run: Result) -> Curve:
    pace = run.facts.get("seconds_per_step")
    return Curve(
        [line["step"] for line in run.metrics],
        run.errors,
        run.steps,
        run.diverged,
        run.request.metrics.cut_step,
        pace if is_number(pace) else None,
    )


def _is_numeric(values: list[Any]) -> bool:
    """Whether they are all numbers, or all lists of as many numbers."""
    if all(isinstance(value, list) for value in values):
        lengths = {len(value) for value in values}
        values = [item for value in values for item in value] if len(lengths) == 1 else []
    return bool(values) and all(map(is_number, values))
