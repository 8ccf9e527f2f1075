"""Writing a study's summaries and plots.

Matplotlib is imported on first use, so that no run's first step waits for it.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from edropout._files import write_atomically, write_json
from edropout.runs import FORMAT, Result, RunFolder, Wording, locked, read_stored
from edropout.study._design import Key
from edropout.study._folder import GAINS, StudyFolder
from edropout.study._report._formats import as_csv, as_markdown
from edropout.study._report._report import Report
from edropout.study._report._summary import summarize


def write_report(
    path: Path,
    *,
    claims: Mapping[str, float] | None = None,
    wording: Wording | None = None,
    known: Mapping[Key, Result] | None = None,
    report_type: type[Report] = Report,
) -> Report:
    """Report on whatever has finished in the folder.

    `claims` and `wording` replace the stored ones. `known` are results that workers have returned,
    which a shared drive may not show yet.
    """
    from edropout.study._report._figures import plot_study

    # Under the lock, the job that writes last has seen every run that finished before it.
    with locked(path, wait=True):
        study = StudyFolder(path).read()
        study.results.update(known or {})
        design = study.design if claims is None else replace(study.design, claims=claims)
        report = report_type(replace(study, design=design, wording=wording or study.wording))
        report.files = plot_study(report, path)
        summaries = _write(path, summarize(report), [report], report.rows())
        report.files = summaries + report.files
    return report


def write_collection(path: Path, reports: Mapping[str, Report]) -> list[Path]:
    """Join the reports that are already written under `sets/`."""
    with locked(path, wait=True):
        sound = {name: each for name, each in reports.items() if not each.study.wording.withheld}
        baseline = next((each.study.design.baseline for each in sound.values()), "")
        plot = write_gains({name: each.rows() for name, each in sound.items()}, baseline, path)
        studies = {"format": FORMAT, "studies": list(map(summarize, reports.values()))}
        rows = [{"data": name} | row for name, each in reports.items() for row in each.rows()]
        files = _write(path, read_stored(path / "study.json") | studies, [*reports.values()], rows)
    return [*files, plot] if plot else files


def write_gains(
    tasks: Mapping[str, list[dict[str, Any]]], baseline: str, path: Path
) -> Path | None:
    """Draw the gains of several studies in one figure, if any has an interval yet."""
    from edropout.study._report._figures import plot_gains

    return plot_gains(tasks, baseline, path / GAINS)


def write_curves(run: RunFolder) -> Path | None:
    """Draw a single run's curves, if it has any yet."""
    from edropout.study._report._figures import plot_run

    metrics = run.metrics()
    return plot_run(run.request(), metrics, run.path) if metrics else None


def _write(
    path: Path, summary: dict[str, Any], reports: list[Report], rows: list[dict[str, Any]]
) -> list[Path]:
    def links(report: Report) -> list[str]:
        plots = (file.absolute() for file in report.files if file.suffix == ".png")
        return [quote(bytes(plot.relative_to(path.absolute()))) for plot in plots]

    sections = [report.section for report in reports]
    text = "".join(map(as_markdown, sections, map(links, reports)))
    text += "".join(dict.fromkeys(f"{section.rule}\n" for section in sections))
    files = [path / f"summary.{kind}" for kind in ("md", "csv", "json")]
    write_atomically(files[0], text)
    write_atomically(files[1], as_csv(rows).encode(errors="replace"))
    write_json(files[2], summary)
    return files
