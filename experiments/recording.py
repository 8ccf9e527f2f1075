"""Saving a measurement with its command, commit and hardware."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from PIL import Image

from edropout._environment import describe_environment
from edropout._files import write_json
from edropout.paper import RULE_FOLDER
from edropout.runs import RunFolder

RESULTS = Path(__file__).parent / "results"
_RUN_FILES = ("run.json", "metrics.jsonl", "result.json")  # the last marks a run as finished
_KEEP_RARE_COLOURS = Image.Quantize.MAXCOVERAGE
# Where someone keeps their files is no part of a result.
_PLACES = re.compile(r"(--data-dir|--out|--torch-python)[ =]('[^']*'|\S+)")


def record(name: str, payload: dict[str, Any]) -> Path:
    """Write results/NAME.json and return its path."""
    command = _PLACES.sub(r"\1 PATH", shlex.join(["python", *sys.orig_argv[1:]]))
    path = RESULTS / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, {"format": 1, "command": command, **describe_environment(), **payload})
    return path


def recorded(name: str) -> dict[str, Any] | None:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def finished_runs(study: Path) -> list[Path]:
    return sorted(result.parent for result in study.glob("**/*/*/*/result.json"))


def _own_runs(study: Path) -> list[Path]:
    return [run for run in finished_runs(study) if run.parents[2] == study]


def copy_finished_runs(source: Path, target: Path) -> None:
    """Copy a study's runs without their checkpoints: enough to report on it, or to carry it on."""
    if (source / RULE_FOLDER).exists():
        copy_finished_runs(source / RULE_FOLDER, target / RULE_FOLDER)
    if not (source / "study.json").exists():
        return
    target.mkdir(parents=True, exist_ok=True)
    if not (target / "study.json").exists():
        shutil.copy(source / "study.json", target)
    if (source / "sets").exists():
        for member in (source / "sets").iterdir():
            copy_finished_runs(member, target / "sets" / member.name)
        return
    # A run is known by its request, since a new pick renames the final runs.
    present = set(map(_identity, _own_runs(target)))
    for run in _own_runs(source):
        if _identity(run) not in present:
            copy = target / run.relative_to(source)
            while copy.exists():
                copy = copy.with_name(f"{copy.name}-recorded")
            copy.mkdir(parents=True)
            for name in _RUN_FILES:
                shutil.copy(run / name, copy / name)


def _identity(run: Path) -> str:
    return json.dumps([run.parent.name, RunFolder(run).request().settings], sort_keys=True)


def record_report(name: str, study: Path, *, with_runs: bool) -> None:
    """Make results/NAME/ a copy of a study's report, without the curves' numbers and the PDFs."""
    summary = json.loads((study / "summary.json").read_text())
    for part in summary.get("studies", [summary]):
        for arm in part["arms"].values():
            del arm["curves"]
    for pattern in ("*.*", "**/*.png", "**/study.json"):  # a design may have gained an arm
        for stale in (RESULTS / name).glob(pattern):
            stale.unlink()
    if with_runs:
        copy_finished_runs(study, RESULTS / name)
    patterns = ("summary.md", "summary.csv", "*.png", "sets/*/*.png", f"**/{RULE_FOLDER}/*.png")
    for path in (path for pattern in patterns for path in study.glob(pattern)):
        copy = RESULTS / name / path.relative_to(study)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".png":
            with Image.open(path) as image:
                image.convert("RGB").quantize(method=_KEEP_RARE_COLOURS).save(copy, optimize=True)
        else:
            shutil.copy(path, copy)
    record(f"{name}/summary", summary)
