"""The content of summary.json. Programs read it, so no release removes a key."""

import functools
import statistics
from dataclasses import asdict, replace
from typing import Any

from edropout.runs import FORMAT
from edropout.study._findings import UNDECIDED, ArmReport, Verdict
from edropout.study._report._cells import claim_label
from edropout.study._report._report import Report
from edropout.study._speed import final_error, first_step_at, midway_error, step_saving

# Programs look up the verdicts of an arm in focus under these claims, whatever the study's own.
_STANDING_CLAIMS = {"better": 0.1, "faster": 0.5}
_UNRUN = Verdict(UNDECIDED, "the arm has no runs")


def summarize(report: Report) -> dict[str, Any]:
    study, identity, focus = report.study, report.study.identity, report.study.wording.focus
    facts = [run.facts for run in study.results.values()]
    verdicts = _verdicts(report) if focus else {}
    if focus and study.design.claims != _STANDING_CLAIMS:
        design = replace(study.design, claims=_STANDING_CLAIMS)
        verdicts |= _verdicts(Report(replace(study, design=design)))
    return {
        "format": FORMAT,
        "kind": f"{identity.kind} study",
        "method": focus,
        "settings": {**identity.settings, "learning_rates": study.design.grid.get("learning_rate")},
        "data": identity.data,
        "metrics": asdict(study.metrics),
        "design": asdict(study.design),
        "devices": sorted({str(each["device"]) for each in facts if each.get("device")}),
        "commits": sorted({str(each["commit"]) for each in facts if each.get("commit")}),
        "verdicts": verdicts,
        **report.summary_extras,
        "arms": {name: _arm(arm, study.metrics.test_share) for name, arm in report.arms.items()},
    }


def _verdicts(report: Report) -> dict[str, Any]:
    study = report.study
    method = report.arms.get(study.wording.focus or "")
    return {
        claim_label(study, claim): asdict(method.verdicts[claim] if method else _UNRUN)
        for claim in study.design.claims
    }


def _arm(arm: ArmReport, test_share: float) -> dict[str, Any]:
    pick = dict(arm.tuning.pick or ())
    saving = functools.partial(step_saving, arm.paired_curves, test_share=test_share)
    estimates = {
        "gain": arm.gain,
        "outcome": arm.outcome,
        "to_target": arm.saving,
        "to_midway_target": saving(midway_error),
        "to_final_error": saving(final_error, first_step_at),
        "to_midway_error": saving(midway_error, first_step_at),
    }
    return {
        "pick": None if arm.tuning.pick is None else pick,
        "learning_rate": pick.get("learning_rate"),
        "rate": next((run.request.settings.get("rate") for run in arm.finals.values()), None),
        "at_edge": bool(arm.tuning.edges),
        "tuning": [
            dict(point)
            | {
                "validation_error": None if diverged else statistics.fmean(r.error for r in runs),
                "diverged": diverged,
                "runs": len(runs),
            }
            for point, runs in arm.tuning.tried.items()
            for diverged in [any(run.diverged for run in runs)]
        ],
        "seeds": list(arm.finals),
        "unfinished": arm.unfinished,
        "diverged": arm.diverged,
        "test_errors": list(arm.errors.values()),
        "mean_error": arm.mean_error,
        "error_spread": arm.error_spread,
        "pairs": len(arm.pairs),
        **{name: asdict(estimate) if estimate else None for name, estimate in estimates.items()},
        "verdicts": {claim: asdict(found) for claim, found in arm.verdicts.items()},
        "curves": _curves(arm),
    }


def _curves(arm: ArmReport) -> dict[str, Any]:
    """Each metric's mean and standard deviation over the seeds that ran to the end."""
    curves: dict[str, Any] = {}
    runs = [run for run in arm.finals.values() if not run.diverged]
    not_others = {"step", "test_error", *(run.request.error_key for run in runs)}
    others = [name for run in runs[:1] for name in run.metrics[0] if name not in not_others]
    for name in (None, *others):
        if found := arm.curve(name):
            curves["step"], rows = found
            curves[name or "test_error"] = {
                "mean": rows.mean(0).round(5).tolist(),
                "spread": rows.std(0, ddof=int(len(rows) > 1)).round(5).tolist(),
            }
    return curves
