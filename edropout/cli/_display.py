"""Progress bars, tables and messages. Nothing printed is read as markup."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich import progress
from rich.console import Console

from edropout._environment import describe_device
from edropout.paper import Outlook, Plan, Reproduction
from edropout.runs import Line, Result
from edropout.study import MIN_SEEDS, Progress, Report, Section, as_plain_text, duration
from edropout.training import OnStep

_LOG_WIDTH = 120
_LOG_SECONDS = 15


def say(text: str, style: str | None = None) -> None:
    _console().print(text, style=style, soft_wrap=True)


def _console() -> Console:
    width = None if Console(force_jupyter=False).is_terminal else _LOG_WIDTH
    # A notebook gets plain lines too: live bars there would need ipywidgets.
    return Console(force_jupyter=False, markup=False, highlight=False, emoji=False, width=width)


def show_plan(part: Reproduction) -> None:
    plan = part.plan
    say(f"Study {plan.name}, data {part.task.data.name}, folder {part.out}")
    lists: dict[str, Iterable[object]] = {"Arms": plan.arms}
    if not plan.as_published:
        grid = part.design.grid
        lists |= {"Step sizes": grid["learning_rate"], "Rates": grid["rate"]}
    lists["Seeds"] = plan.seeds
    say(" ".join(f"{name}: {', '.join(map(str, values))}." for name, values in lists.items()))


def show_outlook(outlook: Outlook, plan: Plan, *, on_cpu: bool) -> None:
    if not outlook.runs:
        return
    first = outlook.seconds_to_verdict
    say(
        f"Runs to do: {outlook.runs}. They will take about {duration(outlook.seconds)} on "
        f"{describe_device(on_cpu=on_cpu)}"
        + (
            f"; the first verdict comes after {duration(first)}."
            if 0 < first < outlook.seconds
            else "."
        ),
        "bold",
    )
    if outlook.repeats:
        say(
            f"Repeating near-ties adds up to {outlook.repeats} runs "
            f"({duration(outlook.repeat_seconds)}), and a pick at an edge extends the grid."
        )
    if outlook.seconds > 3600:
        say(f"To shrink it: {', '.join(_ways_to_shrink(plan))}. With --quick it takes minutes.")
        same_study = "--as-published " if plan.as_published else ""
        say(f'With make, flags go in ARGS, as in ARGS="{same_study}--quick".')
        say("Ctrl-C is safe: the same command resumes.")


def _ways_to_shrink(plan: Plan) -> Iterator[str]:
    """The flags that would leave less to do than this plan has."""
    yield "--arms"
    if len(plan.seeds) > MIN_SEEDS:
        yield f"--seeds {MIN_SEEDS}"
    elif len(plan.seeds) > 1:
        yield "--seeds 1 (which gives curves, but no verdict)"
    if plan.as_published:
        return
    yield "--learning-rates"
    if plan.repeat_ties:
        yield "--no-repeat-ties"
    if plan.extend_grid:
        yield "--no-extend-grid"


def study_progress(outlook: Outlook, *, shown: bool) -> Progress:
    pace = outlook.seconds / outlook.runs if outlook.runs else None
    return Progress(shown=shown, announces=False, seconds_per_run=pace)


@contextlib.contextmanager
def watch(label: str, steps: int | None, alone: bool = True) -> Iterator[OnStep]:
    """Show a run as it goes: a bar on a terminal, and otherwise a line now and then.

    A run that is not `alone` leaves a terminal to the study's bar.
    """
    console = _console()
    if console.is_terminal and not alone:
        yield lambda step, line: None
        return
    meter = progress.Progress(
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
    task = meter.add_task(label, total=steps, scores="")
    logged, begun = time.monotonic(), False

    def on_step(step: int, line: Line | None) -> None:
        nonlocal logged, begun
        if not begun and step:
            say(f"{label}: resuming from step {step}")
            meter.reset(task, completed=step)  # resumed steps say nothing of the speed
        begun = True
        meter.update(task, completed=step, scores=_scores(line or {}))
        if meter.disable and time.monotonic() - logged > _LOG_SECONDS:
            logged, left = time.monotonic(), meter.tasks[0].time_remaining
            remaining = f", {duration(left)} left" if left else ""
            say(f"{label}: step {step} of {steps}{remaining}  {_scores(line or {})}")

    with contextlib.nullcontext() if meter.disable else meter:
        yield on_step


def show_result(label: object, result: Result) -> None:
    key = result.request.error_key
    outcome = (
        "diverged: the loss was no longer finite"
        if result.diverged
        else _scores({key: result.error})
    )
    took = f" ({duration(result.facts['seconds'])})" if "seconds" in result.facts else ""
    say(f"{label}: {outcome} after {result.steps:,} steps{took}")


def _scores(line: Line) -> str:
    forms = {
        "train_loss": "loss {:.3f}",
        "validation_error": "validation error {:.2%}",
        "test_error": "test error {:.2%}",
        "error": "error {:.4g}",
    }
    return ", ".join(form.format(line[name]) for name, form in forms.items() if name in line)


def show_answers(reports: list[Report], files: list[Path]) -> None:
    for section in (report.section for report in reports):
        say(f"\n{section.title}", "bold")
        for line in (*section.answers, *section.verdicts):
            say(line)
    say(f"\nThe plot is {files[-1]}, and the tables and curves are in {files[0]}")


def show_claims(section: Section, path: Path) -> None:
    say(f"{as_plain_text(section)}\n\nWrote {path}")


def show_reports(reports: list[Report], files: list[Path]) -> None:
    for report in reports:
        say(f"\n{report}")
    if not all(report.study.wording.withheld for report in reports):
        _console().print(f"\n{reports[0].section.rule}", style="dim")
    say("")
    for path in files:
        say(f"Wrote {path}")
