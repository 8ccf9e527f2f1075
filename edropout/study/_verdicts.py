"""From whatever runs have finished to each arm's scores, and the one rule that judges them."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edropout.runs import Result, is_number
from edropout.study._design import EXTENDED, Key, Point, Study
from edropout.study._statistics import (
    Interval,
    RunCurve,
    Saving,
    are_scored_alike,
    interval,
    nearly_final_error,
    needs_its_cut,
    on_common_steps,
    relative_gains,
    seeds_to_settle,
    step_saving,
    steps_to,
)
from edropout.study._tuning import Tuning, rival_point, tune

SUPPORTED, NOT_SUPPORTED, UNCLEAR = "supported", "not supported", "unclear"
BETTER, WORSE, NO_DIFFERENCE = "better", "worse", "no difference"
MIN_SEEDS, MIN_EVALUATIONS = 3, 5
_ONE_BLOWN_UP, _ALL_BLOWN_UP = 1000, 10  # times a rival's highest error


@dataclass(frozen=True)
class Verdict:
    """The judgement of one claim, or an arm's outcome.

    Attributes:
        effect: the share of the rival's error, or of its steps, that the arm saves.
        seeds: how many the two arms share. Those that repeat another's runs do not count.
        more_seeds: about how many more would settle an unclear one. None means that none would.
        waits_for: the rival's runs at the arm's settings that a win still needs.
    """

    verdict: str
    reason: str
    effect: Interval | None = None
    seeds: int = 0
    more_seeds: int | None = None
    waits_for: tuple[Key, ...] = ()


@dataclass(frozen=True)
class ArmReport:
    """One arm. Every arm but the baseline has an `outcome`, and a verdict on each stated claim.

    Attributes:
        finals, errors: by seed. Among the errors, a diverged run has the worst.
    """

    name: str
    tuning: Tuning
    finals: dict[int, Result]
    errors: dict[int, float]
    unfinished: int
    outcome: Verdict | None = None
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)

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
    def gain(self) -> Interval | None:
        return self.outcome.effect if self.outcome else None

    def has_blown_up(self, rival: "ArmReport") -> bool:
        """Such errors differ so much among themselves that their interval would include zero."""
        highest = max(map(abs, rival.errors.values()), default=0)
        times = sorted({error / highest for error in self.errors.values()}) if highest else []
        all_are = len(times) >= MIN_SEEDS and times[0] > _ALL_BLOWN_UP
        return all_are or any(each > _ONE_BLOWN_UP for each in times)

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


def analyse(study: Study) -> dict[str, ArmReport]:
    """Score every arm at its pick, and judge it against the baseline."""
    design = study.design
    arms = {name: _at_its_pick(study, name) for name in design.arms}
    for name in arms.keys() - {design.baseline}:
        match = _Match(study, arms[name], arms.get(design.baseline) or _absent(design.baseline))
        verdicts = {claim: match.judge(claim, share) for claim, share in design.claims.items()}
        arms[name] = replace(arms[name], outcome=match.outcome(), verdicts=verdicts)
    return arms


def judge(
    study: Study, arm: str, rival: str, claim: str, threshold: float, metric: str | None = None
) -> Verdict:
    """Judge one claim about an arm against any other.

    Args:
        claim: that the arm is `"better"` or `"faster"` by over the share `threshold`, or that its
            error is `"comparable"`: within that share of the rival's, either way.
        metric: the key of another metric of the final runs, to judge in place of the error.
    """
    if metric:
        finals = {key: run for key, run in study.results.items() if key.split == "test"}
        if any(metric not in line for run in finals.values() for line in run.metrics):
            return Verdict(UNCLEAR, f"the runs have no {metric}")
        scored = {key: _scored_by(metric, run) for key, run in finals.items()}
        study = replace(study, results=study.results | scored)
    own, theirs = (
        _at_its_pick(study, name) if name in study.design.arms else _absent(name)
        for name in (arm, rival)
    )
    return _Match(study, own, theirs).judge(claim, threshold)


@dataclass(frozen=True)
class _Match:
    """An arm against a rival, over the seeds that both have."""

    study: Study
    arm: ArmReport
    rival: ArmReport

    def outcome(self) -> Verdict:
        tie = self.judge("comparable", self.study.design.margin)
        if tie.verdict == SUPPORTED:
            return replace(tie, verdict=NO_DIFFERENCE)
        found = self.judge("better", 0)
        words = {SUPPORTED: BETTER, NOT_SUPPORTED: WORSE, UNCLEAR: UNCLEAR}
        return replace(found, verdict=words[found.verdict])

    def judge(self, claim: str, threshold: float) -> Verdict:
        found = self._at_these_settings(claim, threshold)
        if found.verdict == SUPPORTED and claim != "comparable":
            found = self._checked(found, claim, threshold)
        return replace(found, effect=self._effect(claim), seeds=len(self._seeds))

    def _checked(self, win: Verdict, claim: str, threshold: float) -> Verdict:
        """Step 5: a win must hold at equal settings, if luck may have set the picks apart."""
        if not (point := rival_point(self.arm.tuning, self.rival.tuning)):
            return win
        rival = _scored(self.study, self.rival.name, self.rival.tuning, point)
        if seeds := sorted(self.arm.finals.keys() - rival.finals.keys()):
            runs = tuple(Key(rival.name, "test", seed, point) for seed in seeds)
            reason = f"{win.reason}, but {rival.name} has yet to run at the same settings"
            return Verdict(UNCLEAR, reason, waits_for=runs)
        again = replace(self, rival=rival)._at_these_settings(claim, threshold)
        if again.verdict == SUPPORTED or rival.diverged:
            return win
        reason = f"{win.reason}, but with {rival.name} at the same settings, {again.reason}"
        return Verdict(UNCLEAR, reason, more_seeds=again.more_seeds)

    def _at_these_settings(self, claim: str, threshold: float) -> Verdict:
        if found := self._without_an_interval(claim):
            return found
        effect = self._effect(claim)
        assert effect
        found = verdict_of_interval(effect, claim, threshold)
        if found.verdict == UNCLEAR and self.rival.has_blown_up(self.arm):
            return Verdict(UNCLEAR, f"{self.rival.name} blew up, so it is no baseline")
        if found.verdict == UNCLEAR:
            return self._with_more_seeds(found, threshold) if claim == "better" else found
        if doubt := self._doubt(claim, effect, found.verdict == SUPPORTED):
            return Verdict(UNCLEAR, f"{found.reason}, but {doubt}")
        return found

    def _without_an_interval(self, claim: str) -> Verdict | None:
        """The cases in which the interval would mean nothing."""
        study, arm, rival, seeds = self.study, self.arm, self.rival, self._seeds
        if study.wording.withheld:
            return Verdict(UNCLEAR, study.wording.withheld)
        if absent := {arm.name, rival.name} - study.design.arms.keys():
            return Verdict(UNCLEAR, f"{min(absent)} is not among the arms")
        if (paired := len(arm.finals.keys() & rival.finals.keys())) < MIN_SEEDS:
            reason = f"it takes {MIN_SEEDS} paired seeds, and the study has {paired}"
            return Verdict(UNCLEAR, reason, more_seeds=MIN_SEEDS - paired)
        if rival.diverged:
            return Verdict(UNCLEAR, f"{rival.name} diverged, so it is no baseline")
        if arm.diverged:
            return Verdict(NOT_SUPPORTED, f"{len(arm.diverged)} of its runs diverged")
        if arm.has_blown_up(rival):
            return Verdict(NOT_SUPPORTED, f"its errors blew up, to {max(arm.errors.values()):.3g}")
        if len(seeds) < MIN_SEEDS:
            advice = "check that the training uses trial.seed"
            return Verdict(UNCLEAR, f"{paired - len(seeds)} of its seeds are copies, so {advice}")
        drops = dict(arm.tuning.pick or ()).get("rate", 0) != 0
        if drops and all(arm.finals[s].metrics == rival.finals[s].metrics for s in seeds):
            advice = "check that the model uses the given dropout"
            return Verdict(UNCLEAR, f"its curves equal {rival.name}'s, so {advice}")
        if self._effect(claim) is None:
            return Verdict(UNCLEAR, f"{rival.name} made no errors to improve on")
        return None

    def _with_more_seeds(self, found: Verdict, threshold: float) -> Verdict:
        gains, shared = [gain - threshold for gain in self._gains], self.study.metrics.test_share
        if needed := seeds_to_settle(gains, self.study.design.margin, shared):
            return replace(found, more_seeds=needed - len(gains))
        why = "all seeds share the luck of one data set" if shared else "the seeds differ too much"
        return replace(found, reason=f"{found.reason}, and {why}")

    def _doubt(self, claim: str, effect: Interval, holds: bool) -> str | None:
        """What may make a clear interval mislead."""
        if claim == "comparable" and holds:
            return None
        is_ahead = effect.mean > 0 if claim == "comparable" else holds
        winner, loser = (self.arm, self.rival) if is_ahead else (self.rival, self.arm)
        # A width or a length that both picked is a condition of the study, as a fixed one is.
        shared = {name for name, _ in {*(winner.tuning.pick or ())} & {*(loser.tuning.pick or ())}}
        if {*loser.tuning.edges} - (shared - {*EXTENDED, *self.study.design.extend}):
            return f"{loser.name} might do better beyond the edge of the grid"
        return self._doubt_of_speed(effect, holds) if claim == "faster" else None

    def _doubt_of_speed(self, saving: Interval, holds: bool) -> str | None:
        name, curves, gain = self.arm.name, self._curves, self._effect("better")
        if any(len(curve.steps) < MIN_EVALUATIONS for pair in curves for curve in pair):
            return f"speed takes {MIN_EVALUATIONS} evaluations to measure"
        if not all(are_scored_alike(*pair) for pair in curves):
            return "speed takes runs that are scored at the same steps"
        if holds:
            if any(needs_its_cut(own, nearly_final_error(theirs)) for own, theirs in curves):
                return f"{name} reached the target only after the cut of its step size"
            ends_higher = gain and gain.high is not None and gain.high < 0
            return f"{name} then ends with a higher error" if ends_higher else None
        if all(steps_to(own, nearly_final_error(theirs)) == own.steps[0] for own, theirs in curves):
            return f"{name} was at the target by its first evaluation, so evaluate sooner"
        if saving.low == saving.high == 0:
            return "both always reach the target at the same step, as a schedule may make them"
        return None

    def _effect(self, claim: str) -> Interval | None:
        share = self.study.metrics.test_share
        if claim == "faster":
            return step_saving(self._curves, share)
        return interval(self._gains, share) if self._gains else None

    @functools.cached_property
    def _seeds(self) -> list[int]:
        own, theirs = self.arm.finals, self.rival.finals
        firsts: dict[Any, int] = {}
        for seed in filter(theirs.__contains__, own):
            firsts.setdefault((_scores(own[seed]), _scores(theirs[seed])), seed)
        return list(firsts.values())

    @functools.cached_property
    def _gains(self) -> list[float]:
        own, theirs = ([arm.errors[seed] for seed in self._seeds] for arm in (self.arm, self.rival))
        return relative_gains(own, theirs)

    @functools.cached_property
    def _curves(self) -> list[tuple[RunCurve, RunCurve]]:
        own, theirs = self.arm.finals, self.rival.finals
        return [(_curve_of(own[seed]), _curve_of(theirs[seed])) for seed in self._seeds]


def verdict_of_interval(effect: Interval, claim: str, threshold: float) -> Verdict:
    """A claim holds if all of the interval bears it out, and fails if none of it does."""
    low, high, share = effect.low, effect.high, f"{100 * threshold:g}%"
    assert low is not None and high is not None
    span = f"the 95% interval, {low:+.1%} to {high:+.1%},"
    if claim == "comparable":
        if -threshold <= low and high <= threshold:
            return Verdict(SUPPORTED, f"{span} lies within {share} of zero")
        if high < -threshold or threshold < low:
            return Verdict(NOT_SUPPORTED, f"{span} lies over {share} from zero")
        return Verdict(UNCLEAR, f"{span} lies only in part within {share} of zero")
    if isinstance(effect, Saving) and effect.missed:
        never = f"{effect.missed} of its runs never reached the target"
        word = NOT_SUPPORTED if high <= threshold else UNCLEAR
        return Verdict(word, f"{never}, so the saving is at most {high:.0%}")
    if low > threshold:
        return Verdict(SUPPORTED, f"{span} lies above {share}")
    if high <= threshold:
        return Verdict(NOT_SUPPORTED, f"{span} does not reach above {share}")
    return Verdict(UNCLEAR, f"{span} includes {share}")


def _at_its_pick(study: Study, name: str) -> ArmReport:
    tuning = tune(study.design, name, study.results)
    return _scored(study, name, tuning, tuning.pick)


def _absent(name: str) -> ArmReport:
    return ArmReport(name, Tuning({}, {}), {}, {}, 0)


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


def _scored_by(metric: str, run: Result) -> Result:
    metrics = replace(run.request.metrics, key=metric)
    return replace(run, request=replace(run.request, metrics=metrics))


def _scores(run: Result) -> str:
    """What tells a run from a copy. Other metrics may not, since a time differs in a copy too."""
    losses = [line[name] for line in run.metrics for name in line if name.endswith("loss")]
    return repr((run.errors, losses))


def _curve_of(run: Result) -> RunCurve:
    steps = [line["step"] for line in run.metrics]
    return RunCurve(steps, run.errors, run.steps, run.diverged, run.request.metrics.cut_step)


def _is_numeric(values: list[Any]) -> bool:
    """Whether they are all numbers, or all lists of as many numbers."""
    if all(isinstance(value, list) for value in values):
        lengths = {len(value) for value in values}
        values = [item for value in values for item in value] if len(lengths) == 1 else []
    return bool(values) and all(map(is_number, values))
