"""What `compare` returns, and writing it to a study's folder."""

import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from edropout._files import write_atomically, write_json
from edropout.runs import FORMAT, Result, RunFolder, Wording, is_number, locked, read_stored
from edropout.study import _figures
from edropout.study._design import Key, Study
from edropout.study._folder import StudyFolder
from edropout.study._formats import Section, as_csv, as_html, as_markdown, as_plain_text
from edropout.study._text import describe
from edropout.study._verdicts import ArmReport, Verdict, analyse

_Row = dict[str, Any]
_CURVE_COLUMNS = ("arm", "seed", "step", "metric", "value")


class Report:
    """The outcome of a study. Print it, or let a notebook show it.

    Attributes:
        picks: Each arm's chosen settings.
        verdicts: For each arm but the baseline, the verdict on each claim that was stated:
            `"supported"`, `"not supported"` or `"unclear"`.
        files: What was written, if there is a folder.
    """

    def __init__(self, study: Study) -> None:
        self.study, self.arms = study, analyse(study)
        self.files: list[Path] = []
        self.picks = {
            name: study.design.settings(arm.tuning.pick)
            for name, arm in self.arms.items()
            if arm.tuning.pick is not None
        }
        self.verdicts = {
            name: {claim: found.verdict for claim, found in arm.verdicts.items()}
            for name, arm in self.arms.items()
            if name != study.design.baseline
        }

    def rows(self) -> list[dict[str, Any]]:
        """Return a flat dict for each arm, as in summary.csv. What is not known yet is None.

        The keys are `arm`, `outcome`, `error`, `error_spread`, `gain`, `seeds`, `more_seeds`,
        `diverged`, `at_edge`, `rate`, and each claim and setting. A claim of speed adds
        `steps_saved`. That and `gain` have the ends of their intervals under `_low` and `_high`.
        `outcome` is `"better"`, `"worse"`, `"no difference"` or `"unclear"`. If it is unclear,
        about `more_seeds` would settle it.
        """
        return [self._row(arm) for arm in self.arms.values()]

    def _row(self, arm: ArmReport) -> dict[str, Any]:
        design, pick = self.study.design, dict(arm.tuning.pick or ())
        row: dict[str, Any] = {
            "arm": arm.name,
            "outcome": getattr(arm.outcome, "verdict", None),
            "error": arm.mean_error,
            "error_spread": arm.error_spread,
        }
        effects = {"gain": arm.gain}
        if "faster" in design.claims:
            effects["steps_saved"] = getattr(arm.verdicts.get("faster"), "effect", None)
        for name, effect in effects.items():
            for suffix, end in (("", "mean"), ("_low", "low"), ("_high", "high")):
                row[name + suffix] = getattr(effect, end, None)
        row |= {claim: self.verdicts.get(arm.name, {}).get(claim) for claim in design.claims}
        row |= {
            "seeds": len(arm.finals),
            "more_seeds": getattr(arm.outcome, "more_seeds", None),
            "diverged": len(arm.diverged),
            "at_edge": ", ".join(arm.tuning.edges),
        }
        settings = pick | self.picks.get(arm.name, {})
        for name in dict.fromkeys([*design.varied, "rate"]):
            row[f"picked_{name}" if name in row else name] = settings.get(name)
        return row

    @property
    def section(self) -> Section:
        return describe(self.study, self.arms)

    def figures(self) -> Mapping[str, Any]:
        return _figures.study_figures(self.study, self.arms)

    def summary(self) -> dict[str, Any]:
        study, identity = self.study, self.study.identity
        facts = [run.facts for run in study.results.values()]
        return {
            "format": FORMAT,
            "kind": f"{identity.kind} study",
            "settings": identity.settings,
            "data": identity.data,
            "metrics": asdict(study.metrics),
            "design": asdict(study.design),
            "devices": sorted({str(each["device"]) for each in facts if each.get("device")}),
            "commits": sorted({str(each["commit"]) for each in facts if each.get("commit")}),
            "arms": {name: _summary_of(arm) for name, arm in self.arms.items()},
        }

    def __repr__(self) -> str:
        return as_plain_text(self.section)

    def _repr_html_(self) -> str:
        return as_html(self.section)


def write_report(
    path: Path,
    *,
    claims: Mapping[str, float] | None = None,
    wording: Wording | None = None,
    known: Mapping[Key, Result] | None = None,
    report_type: Callable[[Study], Report] = Report,
) -> Report:
    """Report on whatever has finished in the folder.

    `claims` and `wording` replace the stored ones. `known` are results that workers have returned,
    which a shared drive may not show yet.
    """
    # Under the lock, the job that writes last has seen every run that finished before it.
    with locked(path, wait=True):
        study = StudyFolder(path).read()
        study.results.update(known or {})
        design = study.design if claims is None else replace(study.design, claims=claims)
        report = report_type(replace(study, design=design, wording=wording or study.wording))
        report.files = _figures.save_figures(report.figures, path)
        text, curves = _markdown(report, path, "#"), list(_curve_rows(report))
        report.files[:0] = _write(path, text, report.summary(), report.rows(), curves)
    return report


def write_collection(
    path: Path, reports: Mapping[str, Report], title: str = "A study of several data sets"
) -> list[Path]:
    """Join the reports that are already written under `sets/`. The `title` is Markdown."""
    with locked(path, wait=True):
        sound = {name: each for name, each in reports.items() if not each.study.wording.withheld}
        baseline = next((each.study.design.baseline for each in sound.values()), "")
        plot = write_gains({name: each.rows() for name, each in sound.items()}, baseline, path)
        studies = {"format": FORMAT, "studies": [each.summary() for each in reports.values()]}
        rows = [{"data": name} | row for name, each in reports.items() for row in each.rows()]
        curves = [row | {"data": name} for name in reports for row in _curve_rows(reports[name])]
        text = f"# {title}\n\n" + "".join(_markdown(each, path, "##") for each in reports.values())
        files = _write(path, text, read_stored(path / "study.json") | studies, rows, curves)
    return [*files, plot] if plot else files


def write_gains(
    tasks: Mapping[str, list[dict[str, Any]]], baseline: str, path: Path
) -> Path | None:
    """Draw the gains of several studies in one figure, if any has an interval yet."""
    files = _figures.save_figures(lambda: {"gains": _figures.gains_figure(tasks, baseline)}, path)
    return files[0] if files else None


def write_curves(run: RunFolder) -> Path | None:
    """Draw a single run's curves, if it has any yet."""
    if not (metrics := run.metrics()):
        return None
    request = run.request()
    return _figures.save_figures(
        lambda: {"curves": _figures.run_figure(request, metrics)}, run.path
    )[0]


def _markdown(report: Report, folder: Path, heading: str) -> str:
    plots = (file.absolute() for file in report.files if file.suffix == ".png")
    links = [quote(bytes(plot.relative_to(folder.absolute()))) for plot in plots]
    return as_markdown(report.section, links, heading)


def _write(path: Path, text: str, summary: Any, rows: list[_Row], curves: list[_Row]) -> list[Path]:
    files = [path / name for name in ("summary.md", "summary.csv", "summary.json", "curves.csv")]
    write_atomically(files[0], text.rstrip() + "\n")
    write_atomically(files[1], as_csv(rows))
    write_json(files[2], summary)
    write_atomically(files[3], as_csv(curves, _CURVE_COLUMNS))
    return files


def _curve_rows(report: Report) -> Iterator[_Row]:
    for arm in report.arms.values():
        for seed, run in arm.finals.items():
            for line in run.metrics:
                place = {"arm": arm.name, "seed": seed, "step": line["step"]}
                for name in (name for name in line if name != "step"):
                    yield from (place | number for number in _numbers(name, line[name]))


def _numbers(name: str, value: Any) -> list[_Row]:
    if isinstance(value, list):
        return [row for i, item in enumerate(value) for row in _numbers(f"{name}[{i}]", item)]
    return [{"metric": name, "value": value}] if is_number(value) else []


def verdict_as_json(found: Verdict) -> dict[str, Any]:
    effect = asdict(found.effect) if found.effect else None
    return {"verdict": found.verdict, "reason": found.reason, "effect": effect}


def _summary_of(arm: ArmReport) -> dict[str, Any]:
    outcome = arm.outcome and {
        "outcome": arm.outcome.verdict,
        "reason": arm.outcome.reason,
        "more_seeds": arm.outcome.more_seeds,
    }
    return {
        "pick": None if arm.tuning.pick is None else dict(arm.tuning.pick),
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
        "gain": asdict(arm.gain) if arm.gain else None,
        "outcome": outcome,
        "verdicts": {claim: verdict_as_json(found) for claim, found in arm.verdicts.items()},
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
