"""From whatever runs have finished to each arm's pick, scores and verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from edropout.runs import About, Result, is_number
from edropout.study import _statistics as stats
from edropout.study._design import EXTENDED, Design, Key, Point
from edropout.study._statistics import NOT_SUPPORTED, SUPPORTED, UNDECIDED, Verdict
from edropout.study._tuning import Tuning, rival_point, tune


@dataclass(frozen=True)
class Study:
    """A design and its runs. `started` holds those that have begun, finished or not."""

    about: About
    design: Design
    results: dict[Key, Result] = field(default_factory=dict)
    started: frozenset[Key] = frozenset()


@dataclass(frozen=True)
class ArmReport:
    """One arm. `finals` and `errors` are by seed; among the errors a diverged run has the worst.

    `checks` are the baseline's runs at this arm's pick that a win still waits for.
    """

    name: str
    tuning: Tuning
    finals: dict[int, Result]
    errors: dict[int, float]
    unfinished: int
    pairs: stats.Pairs = ()
    gain: stats.Interval | None = None
    saving: stats.Saving | None = None
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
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

    def curve(self, metric: str | None = None) -> tuple[list[float], np.ndarray] | None:
        """The steps, and a row of the metric (by default the error) for each full run."""
        runs = [run for run in self.finals.values() if not run.diverged]
        if not runs:
            return None
        steps = [[line["step"] for line in run.metrics] for run in runs]
        name, longest = metric or runs[0].request.error_key, max(steps, key=len)
        rows = [
            [line.get(name) for line in run.metrics]
            for run, own in zip(runs, steps, strict=True)
            if own == longest
        ]
        numeric = all(map(is_number, np.array(rows, object).flat))
        return (longest, np.array(rows, float)) if numeric else None


def analyse(study: Study) -> dict[str, ArmReport]:
    tunings = {name: tune(study.design, name, study.results) for name in study.design.arms}
    arms = {name: _scored(study, name, tuning, tuning.pick) for name, tuning in tunings.items()}
    baseline = arms.get(study.design.baseline)
    reports = {name: _compared(study, arm, baseline) for name, arm in arms.items()}
    return {name: _checked(study, arm, baseline) for name, arm in reports.items()}


def _scored(study: Study, name: str, tuning: Tuning, point: Point | None) -> ArmReport:
    keys = sorted(
        key
        for key in study.started | study.results.keys()
        if (key.arm, key.split, key.point) == (name, "test", point)
    )
    finals = {key.seed: study.results[key] for key in keys if key in study.results}
    errors = {seed: _worst(study) if run.diverged else run.error for seed, run in finals.items()}
    return ArmReport(name, tuning, finals, errors, len(keys) - len(finals))


def _worst(study: Study) -> float:
    """Wrong on every example; or, as an error need be no rate, the highest that any run had."""
    return max([1.0, *(error for run in study.results.values() for error in run.errors)])


def _compared(study: Study, arm: ArmReport, baseline: ArmReport | None) -> ArmReport:
    if baseline:
        seeds = [seed for seed in arm.finals if seed in baseline.finals]
        pairs = [(arm.finals[seed], baseline.finals[seed]) for seed in seeds]
        gain = stats.relative_gain([(arm.errors[seed], baseline.errors[seed]) for seed in seeds])
        saving = stats.step_saving(pairs, stats.nearly_final_error)
        arm = replace(arm, pairs=pairs, gain=gain, saving=saving)
    if arm.name == study.design.baseline:
        return arm
    claims = study.design.claims
    return replace(arm, verdicts={name: _verdict(study, arm, baseline, name) for name in claims})


def _checked(study: Study, arm: ArmReport, baseline: ArmReport | None) -> ArmReport:
    """A win must also hold at equal settings, where luck in tuning may have set the picks apart."""
    wins = [claim for claim, found in arm.verdicts.items() if found.verdict == SUPPORTED]
    if not (wins and baseline and (point := rival_point(arm.tuning, baseline.tuning))):
        return arm
    rival = _scored(study, baseline.name, baseline.tuning, point)
    checks = [Key(rival.name, "test", seed, point) for seed in arm.finals.keys() - rival.finals]
    again, verdicts = _compared(study, arm, rival).verdicts, dict(arm.verdicts)
    for claim in wins:
        doubt = f"{rival.name} has yet to run at the same settings" if checks else None
        if not (checks or rival.diverged or again[claim].verdict == SUPPORTED):
            doubt = f"with {rival.name} at the same settings, {again[claim].reason}"
        if doubt:
            verdicts[claim] = Verdict(UNDECIDED, f"{verdicts[claim].reason}, but {doubt}")
    return replace(arm, verdicts=verdicts, checks=tuple(sorted(checks)))


def _verdict(study: Study, arm: ArmReport, baseline: ArmReport | None, claim: str) -> Verdict:
    estimate = arm.gain if claim == "better" else arm.saving
    if study.about.withheld:
        return Verdict(UNDECIDED, study.about.withheld)
    if baseline is None:
        return Verdict(UNDECIDED, f"the baseline, {study.design.baseline}, is not among the arms")
    if len(arm.pairs) < stats.MIN_SEEDS:
        count = f"it takes {stats.MIN_SEEDS} paired seeds, and the study has {len(arm.pairs)}"
        return Verdict(UNDECIDED, count)
    if arm.diverged:
        return Verdict(NOT_SUPPORTED, f"{len(arm.diverged)} of its runs diverged")
    if baseline.diverged:
        return Verdict(UNDECIDED, f"{baseline.name} diverged, so it is no baseline")
    if dict(arm.tuning.pick or ()).get("rate") and all(
        a.metrics == b.metrics for a, b in arm.pairs
    ):
        same = f"its curves equal {baseline.name}'s, so check that the model uses the given dropout"
        return Verdict(UNDECIDED, same)
    if estimate is None:
        return Verdict(UNDECIDED, f"{baseline.name} made no errors to improve on")
    found = stats.judge(estimate, study.design.claims[claim], len(arm.pairs))
    if found.verdict == UNDECIDED:
        return found
    won = found.verdict == SUPPORTED
    doubt = _edge_doubt(study.design, baseline if won else arm)
    if claim == "faster":
        doubt = doubt or _speed_doubt(arm, won, study.design.claims[claim])
    return Verdict(UNDECIDED, f"{found.reason}, but {doubt}") if doubt else found


def _edge_doubt(design: Design, loser: ArmReport) -> str | None:
    if set(loser.tuning.edges) & {*EXTENDED, *design.extend}:
        return f"{loser.name} might do better beyond the edge of the grid"
    return None


def _speed_doubt(arm: ArmReport, won: bool, claimed: float) -> str | None:
    if any(len(run.metrics) < stats.MIN_EVALUATIONS for pair in arm.pairs for run in pair):
        return f"speed takes {stats.MIN_EVALUATIONS} evaluations to measure"
    if won and arm.gain and arm.gain.high is not None and arm.gain.high < 0:
        return f"{arm.name} then ends with a higher error"
    if not won and all(
        stats.steps_to(own, stats.nearly_final_error(baseline)) == own.metrics[0]["step"]
        for own, baseline in arm.pairs
    ):
        return f"{arm.name} was at the target by its first evaluation, so evaluate sooner"
    if not won and arm.saving and arm.saving.low == arm.saving.high == 0:
        midway = stats.step_saving(arm.pairs, stats.midway_error)
        if midway and stats.judge(midway, claimed, len(arm.pairs)).verdict == SUPPORTED:
            return f"{arm.name} led midway, so a schedule may set when both reach the target"
    return None
