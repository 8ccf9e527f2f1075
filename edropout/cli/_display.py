"""Progress bars, tables and messages. Nothing printed is read as markup."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table

from edropout._environment import describe_device
from edropout.study._text import RULE, Section
from edropout.training._loop import OnStep

_LOG_WIDTH = 120
_LOG_SECONDS = 15


def say(text: str, style: str | None = None) -> None:
    _console().print(text, style=style, soft_wrap=True)


def _console() -> Console:
    width = None if Console(force_jupyter=False).is_terminal else _LOG_WIDTH
    # A notebook gets plain lines too: live bars there would need ipywidgets.
    return Console(force_jupyter=False, markup=False, highlight=False, emoji=False, width=width)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.{0 if seconds >= 10 else 1}f} seconds"


class Display:
    """Shows runs as they go: a bar on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._runs = self._done = 0

    def estimated(self, runs: int, seconds: float) -> None:
        self._runs, self._done = runs, 0
        say(
            f"Runs to do: {runs}. They will take about {duration(seconds)} on {describe_device()}.",
            "bold",
        )
        if seconds > 3600:
            say("Ctrl-C is safe: the same command resumes. --quick (QUICK=1) takes minutes.")

    @contextlib.contextmanager
    def running(self, label: str, steps: int | None) -> Iterator[OnStep]:
        console = _console()
        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[scores]}", markup=False),
            console=console,
            transient=steps is None,
            refresh_per_second=4,
            disable=not console.is_terminal,
        )
        task = bar.add_task(self._numbered(label), total=steps, scores="")
        logged, begun = time.monotonic(), False

        def on_step(step: int, metrics: dict[str, Any] | None) -> None:
            nonlocal logged, begun
            if not begun and step:
                say(f"{self._numbered(label)}: resuming from step {step}")
                bar.reset(task, completed=step)  # resumed steps say nothing of the speed
            begun = True
            bar.update(task, completed=step, scores=_scores(metrics))
            if bar.disable and time.monotonic() - logged > _LOG_SECONDS:
                logged, left = time.monotonic(), bar.tasks[0].time_remaining
                remaining = f", {duration(left)} left" if left else ""
                place = f"step {step} of {steps}{remaining}"
                say(f"{self._numbered(label)}: {place}  {_scores(metrics)}")

        with contextlib.nullcontext() if bar.disable else bar:
            yield on_step

    def finished(self, label: str, result: dict[str, Any]) -> None:
        outcome = f"{_scores(result)} after {result['steps']:,} steps"
        if result["diverged"]:
            outcome = f"diverged: the loss was no longer finite after {result['steps']:,} steps"
        say(f"{self._numbered(label)}: {outcome} ({duration(result['seconds'])})")
        self._done += 1

    def _numbered(self, label: str) -> str:
        return f"[{self._done + 1}/{self._runs}] {label}" if self._runs else label


def _scores(line: dict[str, Any] | None) -> str:
    line = line or {}
    parts = [f"loss {line['train_loss']:.3f}"] if "train_loss" in line else []
    for name in ("validation", "test"):
        if line.get(f"{name}_error") is not None:
            parts.append(f"{name} error {line[f'{name}_error']:.2%}")
    return ", ".join(parts)


def show_report(sections: list[Section], files: list[Path]) -> None:
    console = _console()
    for section in sections:
        console.print(f"\n{section.title}", style="bold")
        console.print(*section.introduction, sep="\n")
        for header, *rows in section.tables:
            table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
            table.add_column(header[0], no_wrap=True)
            for name in header[1:]:
                table.add_column(name, justify="right", overflow="fold")
            for row in rows:
                table.add_row(*row)
            console.print(table)
        console.print(*section.notes, sep="\n")
        console.print(*section.verdicts, sep="\n", style="bold")
    if not all(section.quick for section in sections):
        console.print(f"\n{RULE}", style="dim")
    console.print()
    for path in files:
        say(f"Wrote {path}")
