"""A summary in words and tables, ready for Markdown or a terminal."""

import re
from dataclasses import dataclass
from typing import Any

from edropout.study._plans import BASELINE, MATCHED
from edropout.study._statistics import MIN_SEEDS

RULE = (
    "Rule: a claim is supported if the whole 95% interval (Student's t over paired seeds) lies "
    "above it, and not supported if it lies below; otherwise, or with under "
    f"{MIN_SEEDS} seeds, there is too little evidence. Better means a lower final test error, "
    "relative to standard dropout's. Faster means fewer steps to reach the final error of standard "
    "dropout's run with the same seed. A run that never does counts its whole length, so ≤ marks "
    "an upper bound. The midway column does the same for standard dropout's error at half time."
)


@dataclass(frozen=True)
class Section:
    """One study's report as plain text. Each table starts with its header row."""

    title: str
    introduction: list[str]
    tables: list[list[list[str]]]
    notes: list[str]
    verdicts: list[str]


def describe(summary: dict[str, Any]) -> Section:
    settings, data, arms = summary["settings"], summary["data"], summary["arms"]
    length = (
        f"{settings['steps']:,} steps" if "steps" in settings else f"{settings['epochs']} epochs"
    )
    subset = ", a subset of the published set" if data.get("complete") is False else ""
    if settings.get("train_size"):
        subset += f" (training limited to {settings['train_size']:,})"
    introduction = [
        f"{data['train_size']:,} training and {data['test_size']:,} test examples{subset}; "
        f"{length} a run; on {' and '.join(summary['devices']) or 'no device yet'}."
    ]
    if settings["quick"]:
        introduction.insert(
            0, "Quick run: it shows that all works, and is no evidence on the paper's claim."
        )
    errors = [
        [
            "Arm",
            "Step size",
            "Seeds",
            "Test error, %",
            "Gain over standard, %",
            "Noise",
            "Silent, %",
        ]
    ]
    errors += [_error_row(name, arm) for name, arm in arms.items()]
    if "steps" not in settings:
        errors = [row[:-1] for row in errors]
    speeds = [
        [
            "Arm",
            "Seeds at standard's final error",
            "Steps",
            "Seconds",
            "Steps saved, %",
            "Saved midway, %",
        ]
    ]
    speeds += [_speed_row(name, arm) for name, arm in arms.items() if arm["to_final_error"]]
    return Section(
        title=f"{settings['study']} study on {data['name']}",
        introduction=introduction,
        tables=[table for table in (errors, speeds) if len(table) > 1],
        notes=_notes(arms, len(settings["learning_rates"])),
        verdicts=[
            f'{summary["method"]} is "{claim}": {found["verdict"]} ({found["reason"]}).'
            for claim, found in summary["verdicts"].items()
        ],
    )


def _error_row(name: str, arm: dict[str, Any]) -> list[str]:
    step, curves = arm["learning_rate"], arm["curves"]
    error = _percent(arm["mean_error"], 2)
    if arm["error_spread"] is not None:
        error += f" ± {_percent(arm['error_spread'], 2)}"
    noise = curves.get("noise", {}).get("mean")
    return [
        name,
        "-" if step is None else f"{step:g}{' (edge)' if arm['at_edge'] else ''}",
        str(len(arm["seeds"])),
        error,
        "-" if name == BASELINE else _estimate(arm["gain"], 1),
        f"{sum(noise) / len(noise):.2f}" if noise else "-",
        _percent(curves["silent"]["mean"][-1], 0) if "silent" in curves else "-",
    ]


def _speed_row(name: str, arm: dict[str, Any]) -> list[str]:
    final = arm["to_final_error"]

    def saving(estimate: dict[str, Any]) -> str:
        bound = "≤ " if estimate["reached"] < arm["pairs"] else ""
        return "-" if name == BASELINE else bound + _estimate(estimate, 0)

    return [
        name,
        f"{final['reached']} of {arm['pairs']}",
        f"{final['steps']:,.0f}" if final["reached"] else "-",
        f"{final['seconds']:.{0 if final['seconds'] >= 100 else 2}f}" if final["reached"] else "-",
        saving(final),
        saving(arm["to_midway_error"]),
    ]


def _notes(arms: dict[str, Any], grid_size: int) -> list[str]:
    notes = []
    if any(len(arm["seeds"]) > 1 for arm in arms.values()):
        notes.append("± is the standard deviation over seeds; brackets hold 95% intervals.")
    if grid_size == 1:
        notes.append("The step size was given, not tuned.")
    if any(arm["at_edge"] for arm in arms.values()):
        notes.append("(edge): the best step size may lie beyond the grid. Widen --learning-rates.")
    if (rate := arms.get(MATCHED, {}).get("rate")) is not None:
        notes.append(f"{MATCHED} is standard dropout at rate {rate:g}.")
    for name, arm in arms.items():
        if steps := [f"{run['learning_rate']:g}" for run in arm["tuning"] if run["diverged"]]:
            notes.append(f"{name} diverged in tuning at step size {', '.join(steps)}.")
        if seeds := ", ".join(map(str, arm["diverged"])):
            notes.append(f"{name} diverged with seed {seeds}, which counts as 100% error.")
        if arm["unfinished"] or not arm["seeds"]:
            notes.append(f"{name} has unfinished runs.")
    return notes


def _percent(fraction: float | None, digits: int) -> str:
    return "-" if fraction is None else f"{100 * fraction:.{digits}f}"


def _estimate(estimate: dict[str, Any] | None, digits: int) -> str:
    if estimate is None:
        return "-"
    mean, low, high = (_percent(estimate[key], digits) for key in ("mean", "low", "high"))
    return mean if estimate["low"] is None else f"{mean} ({low} to {high})"


def as_markdown(section: Section, plots: list[str]) -> str:
    """`plots` are links, already quoted for a URL."""
    blocks = [f"# {_escape(section.title)}", *map(_escape, section.introduction)]
    blocks.append("\n".join(f"- **{_escape(line)}**" for line in section.verdicts))
    for header, *rows in section.tables:
        lines = [list(map(_escape, row)) for row in (header, *rows)]
        lines.insert(1, ["---"] * len(header))
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    blocks.append("\n".join(f"- {_escape(note)}" for note in section.notes))
    blocks += [f"![plot]({link})" for link in plots]
    return "\n\n".join(filter(None, blocks)) + "\n\n"


def _escape(text: str) -> str:
    """Keep names that come from users' files from being read as markup."""
    return re.sub(r"([\\`*_\[\]<>|#&$~!@])", r"\\\1", " ".join(text.split()))
