"""From whatever runs have finished to each arm's pick, scores and verdicts."""

from dataclasses import replace

from edropout.study._design import Key, Point
from edropout.study._findings import (
    BETTER,
    SUPPORTED,
    UNCLEAR,
    UNDECIDED,
    ArmReport,
    Outcome,
    Study,
    Verdict,
)
from edropout.study._speed import nearly_final_error, step_saving
from edropout.study._statistics import interval, relative_gains
from edropout.study._tuning import Tuning, rival_point, tune
from edropout.study._verdicts import outcome_of, verdict_on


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
        seeds, share = [s for s in arm.finals if s in baseline.finals], study.metrics.test_share
        gains = relative_gains([arm.errors[s] for s in seeds], [baseline.errors[s] for s in seeds])
        arm = replace(
            arm,
            pairs=[(arm.finals[seed], baseline.finals[seed]) for seed in seeds],
            gains=gains,
            gain=interval(gains, share) if gains else None,
        )
        saving = step_saving(arm.paired_curves, nearly_final_error, test_share=share)
        arm = replace(arm, saving=saving)
    if arm.name == study.design.baseline:
        return arm
    verdicts = {
        claim: verdict_on(study, arm, baseline, claim, claimed)
        for claim, claimed in study.design.claims.items()
    }
    return replace(arm, verdicts=verdicts, outcome=outcome_of(study, arm, baseline))


def _checked(study: Study, arm: ArmReport, baseline: ArmReport | None) -> ArmReport:
    """A win must also hold at equal settings, where luck in tuning may have set the picks apart."""
    won_claims = [claim for claim, found in arm.verdicts.items() if found.verdict == SUPPORTED]
    is_better = arm.outcome is not None and arm.outcome.outcome == BETTER
    if not (baseline and (won_claims or is_better)):
        return arm
    if not (point := rival_point(arm.tuning, baseline.tuning)):
        return arm
    rival = _scored(study, baseline.name, baseline.tuning, point)
    checks = [Key(rival.name, "test", seed, point) for seed in arm.finals.keys() - rival.finals]
    again = _compared(study, arm, rival)

    def doubt(holds: bool, reason: str) -> str | None:
        if checks:
            return f"{rival.name} has yet to run at the same settings"
        if holds or rival.diverged:
            return None
        return f"with {rival.name} at the same settings, {reason}"

    verdicts, outcome = dict(arm.verdicts), arm.outcome
    for claim in won_claims:
        second = again.verdicts[claim]
        if found := doubt(second.verdict == SUPPORTED, second.reason):
            verdicts[claim] = Verdict(UNDECIDED, f"{verdicts[claim].reason}, but {found}")
    assert outcome and again.outcome
    if is_better and (found := doubt(again.outcome.outcome == BETTER, again.outcome.reason)):
        more_seeds = None if checks else again.outcome.more_seeds
        outcome = Outcome(UNCLEAR, f"{outcome.reason}, but {found}", more_seeds)
    return replace(arm, verdicts=verdicts, outcome=outcome, checks=tuple(sorted(checks)))
