"""The content of summary.json. Programs read it, so every key of format 1 is still there."""

import statistics
from dataclasses import asdict, replace
from typing import Any

from edropout.runs import FORMAT
from edropout.study import _statistics as stats
from edropout.study._analysis import ArmReport
from edropout.study._report import Report
from edropout.study._text import claim_label

_CURVES = ("train_loss", "loss", "noise", "silent", "probability_quantiles")
_FORMAT_1_CLAIMS = {"better": 0.1, "faster": 0.5}
_UNRUN = stats.Verdict(stats.UNDECIDED, "the arm has no runs")


def summarize(report: Report) -> dict[str, Any]:
    study, about = report.study, report.study.about
    facts = [run.facts for run in study.results.values()]
    verdicts = _verdicts(report) if about.method else {}
    if about.method and study.design.claims != _FORMAT_1_CLAIMS:
        design = replace(study.design, claims=_FORMAT_1_CLAIMS)
        verdicts |= _verdicts(Report(replace(study, design=design)))
    return {
        "format": FORMAT,
        "kind": about.kind,
        "method": about.method,
        "settings": {**about.settings, "learning_rates": study.design.grid.get("learning_rate")},
        "data": about.data,
        "design": asdict(study.design),
        "devices": sorted({str(each["device"]) for each in facts if each.get("device")}),
        "commits": sorted({str(each["commit"]) for each in facts if each.get("commit")}),
        "verdicts": verdicts,
        "arms": {name: _arm(arm) for name, arm in report.arms.items()},
    }


def _verdicts(report: Report) -> dict[str, Any]:
    study = report.study
    method = report.arms.get(study.about.method or "")
    return {
        claim_label(study, claim): asdict(method.verdicts[claim] if method else _UNRUN)
        for claim in study.design.claims
    }


def _arm(arm: ArmReport) -> dict[str, Any]:
    pick = dict(arm.tuning.pick or ())
    estimates = {
        "gain": arm.gain,
        "to_target": arm.saving,
        "to_midway_target": stats.step_saving(arm.pairs, stats.midway_error),
        "to_final_error": stats.step_saving(arm.pairs, lambda run: run.error, stats.first_step_at),
        "to_midway_error": stats.step_saving(arm.pairs, stats.midway_error, stats.first_step_at),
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
    for name in (None, *_CURVES):
        if found := arm.curve(name):
            curves["step"], rows = found
            curves[name or "test_error"] = {
                "mean": rows.mean(0).round(5).tolist(),
                "spread": rows.std(0, ddof=int(len(rows) > 1)).round(5).tolist(),
            }
    return curves
