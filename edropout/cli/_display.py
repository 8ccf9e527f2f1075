"""Progress bars, tables and messages. Nothing printed is read as markup."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console

from edropout._environment import describe_device
from edropout.paper import Outlook, PaperPlan, Plan, Reproduction
from edropout.runs import Line, Result
from edropout.study import MIN_SEEDS, Report, Section, as_plain_text, duration, meter
from edropout.training import OnStep

_LOG_WIDTH = 120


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
    if not isinstance(plan, PaperPlan):
        grid = part.design.grid
        lists |= {"Step sizes": grid["learning_rate"], "Rates": grid["rate"]}
    lists["Seeds"] = plan.seeds
    say(" ".join(f"{name}: {', '.join(map(str, values))}." for name, values in lists.items()))
    if getattr(part.task.settings, "dtype", None) == "bfloat16":
        say("These runs compute in bfloat16. Our records are float32, as --dtype float32 gives.")


def show_outlook(outlook: Outlook, plan: Plan, *, on_cpu: bool) -> None:
    if not outlook.runs:
        return
    took, as_published = duration(outlook.seconds), isinstance(plan, PaperPlan)
    device = describe_device(on_cpu=on_cpu)
    say(f"Runs to do: {outlook.runs}. They will take about {took} on {device}.", "bold")
    more = f"adds up to {outlook.more} runs ({duration(outlook.more_seconds)})"
    if outlook.more and as_published:
        say(f"If the paper's rule picks other step sizes than the study's own, that {more}.")
    elif outlook.more:
        say(f"Repeating near-ties {more}, and a pick at an edge extends the grid.")
    if outlook.seconds > 3600:
        say(f"To shrink it, run fewer --arms or --seeds. A verdict takes {MIN_SEEDS} seeds.")
        same_study = "" if as_published else "--tuned "
        say(f'With --quick it takes minutes. With make, that is ARGS="{same_study}--quick".')
        say("Ctrl-C is safe: the same command resumes.")


@contextlib.contextmanager
def watch(label: str, steps: int | None, alone: bool = True) -> Iterator[OnStep]:
    """Show a run as it goes. One that is not `alone` leaves a terminal to the study's bar."""
    begun = False

    def on_step(step: int, line: Line | None) -> None:
        nonlocal begun
        if not begun and step:
            say(f"{label}: resuming from step {step}")
        begun = True
        show(step, steps or 0, _scores(line or {}))

    with meter(label, shown=alone or not Console(stderr=True).is_terminal) as show:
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
    say("")
    for path in files:
        say(f"Wrote {path}")
