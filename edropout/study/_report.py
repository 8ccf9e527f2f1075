"""Writing a study's summary.json, summary.md and plots.

Matplotlib is imported on first use, so that no run's first step waits for it.
"""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from edropout._errors import InputError
from edropout._files import write_atomically, write_json
from edropout.runs import RunFolder, locked
from edropout.study._folder import StudyFolder
from edropout.study._summary import summarize
from edropout.study._text import RULE, Section, as_markdown, describe


def write_report(path: Path) -> tuple[list[Section], list[Path]]:
    """Report on whatever has finished. Return a section for each data set, and the files."""
    folder = StudyFolder(path)
    if not folder.started:
        inside = [
            str(found.parent)
            for name in ("study", "run")
            for found in sorted(path.glob(f"*/{name}.json"))
        ]
        remedy = f"one of: {', '.join(inside)}" if inside else "the --out of an earlier command"
        raise InputError(f"{path} is no study and no run. Pass {remedy}.")
    # Under the lock, the job that writes last has seen every run that finished before it.
    with locked(path, wait=True):
        manifest = folder.manifest()
        if manifest["kind"] != "collection":
            parts = [_write_one(folder)]
        else:
            parts = [_write_one(member) for member in folder.members()]
            _write_files(path, manifest | {"studies": [summary for summary, _ in parts]}, parts)
    plots = [plot for _, plots in parts for plot in plots]
    return [describe(summary) for summary, _ in parts], [
        path / "summary.md",
        path / "summary.json",
        *plots,
    ]


def plot_run_folder(run: RunFolder) -> Path | None:
    """Draw a single run's curves, if it has any yet."""
    from edropout.study._plots import plot_run

    metrics = run.metrics()
    return plot_run(run.manifest(), metrics, run.path) if metrics else None


_Part = tuple[dict[str, Any], list[Path]]


def _write_one(folder: StudyFolder) -> _Part:
    from edropout.study._plots import plot_study

    summary = summarize(folder)
    part = summary, plot_study(summary, folder.path)
    _write_files(folder.path, summary, [part])
    return part


def _write_files(path: Path, content: dict[str, Any], parts: list[_Part]) -> None:
    write_json(path / "summary.json", content)
    sections = [
        as_markdown(describe(summary), [quote(plot.relative_to(path).as_posix()) for plot in plots])
        for summary, plots in parts
    ]
    write_atomically(path / "summary.md", "".join(sections) + RULE + "\n")
