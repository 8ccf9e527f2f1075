"""The same runs, judged against another arm or by another metric."""

from collections.abc import Mapping
from dataclasses import replace

from edropout.study._analysis import analyse
from edropout.study._findings import ArmReport, Study
from edropout.study._speed import Saving, final_error, first_step_near_least, step_saving
from edropout.study._statistics import Interval, interval, relative_gains


def against(
    study: Study, arm: str, rival: str, claims: Mapping[str, float] | None = None
) -> ArmReport:
    """The arm's gains and verdicts, had the rival been the baseline."""
    design = replace(study.design, baseline=rival, claims=claims or study.design.claims)
    return analyse(replace(study, design=design))[arm]


def judged_by(study: Study, key: str) -> Study | None:
    """The study with another metric in place of the error, if every evaluation has that."""
    if any(key not in line for run in study.results.values() for line in run.metrics):
        return None
    metrics = replace(study.metrics, key=key)
    results = {
        name: replace(run, request=replace(run.request, metrics=metrics))
        for name, run in study.results.items()
    }
    return replace(study, metrics=metrics, results=results)


def gain_in_least_error(arm: ArmReport) -> Interval | None:
    """The gain, if each run counts with the least error that it ever had."""
    if not arm.pairs or any(run.diverged for pair in arm.pairs for run in pair):
        return None
    own, theirs = ([min(run.errors) for run in side] for side in zip(*arm.pairs, strict=True))
    gains = relative_gains(own, theirs)
    return interval(gains, 0.0) if gains else None


def saving_to_own_least(arm: ArmReport) -> Saving | None:
    """The share of steps saved, if each run counts until it is near its own least error."""
    return step_saving(arm.paired_curves, final_error, first_step_near_least)
