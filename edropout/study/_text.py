"""A summary in words and tables, ready for Markdown or a terminal."""

import re
from dataclasses import dataclass
from typing import Any

from edropout.study._plans import BASELINE, MATCHED, STUDIES
from edropout.study._statistics import MIN_SEEDS

RULE = (
    "Rule: a claim is supported if the whole 95% interval (Student's t over paired seeds) lies "
    "above it, and not supported if it lies below. Otherwise there is too little evidence, as "
    f"there is with under {MIN_SEEDS} seeds or if the losing arm is not properly tuned. Better "
    "means a lower final test error, relative to standard dropout's. Faster means fewer steps to "
    "reach the final error of standard dropout's run with the same seed. A run that never does "
    "counts its whole length, so ≤ marks an upper bound. The midway column does the same for "
    "standard dropout's error at half time."
)

_Row = dict[str, str]


@dataclass(frozen=True)
class Section:
    """One study's report as plain text. Each table starts with its header row."""

    title: str
    introduction: list[str]
    tables: list[list[list[str]]]
    notes: list[str]
    verdicts: list[str]
    quick: bool


def describe(summary: dict[str, Any]) -> Section:
    settings, arms = summary["settings"], summary["arms"]
    tables = [[_error_row(name, arm, settings["quick"]) for name, arm in arms.items()]]
    if not settings["quick"]:
        tables.append(
            [_speed_row(name, arm) for name, arm in arms.items() if arm["to_final_error"]]
        )
    return Section(
        title=title_of(summary),
        introduction=_introduction(summary),
        tables=[_without_empty_columns(rows) for rows in tables if rows],
        notes=_notes(summary),
        verdicts=_verdicts(summary),
        quick=settings["quick"],
    )


def title_of(summary: dict[str, Any]) -> str:
    study, data = summary["settings"]["study"], summary["data"]["name"]
    return f"The {study} study" + ("" if data == study else f" on {data}")


def _verdicts(summary: dict[str, Any]) -> list[str]:
    if summary["settings"]["quick"]:
        return ["Verdict: too little evidence. A quick run is no evidence on the paper's claim."]
    return [
        f'Verdict on the claim "{claim}" for {summary["method"]}: {found["verdict"]} '
        f"({found['reason']})."
        for claim, found in summary["verdicts"].items()
    ]


def _introduction(summary: dict[str, Any]) -> list[str]:
    settings, data = summary["settings"], summary["data"]
    unit = "steps" if "steps" in settings else "epochs"
    length = f"{settings[unit]:,} {unit.removesuffix('s') if settings[unit] == 1 else unit}"
    subset = ", a subset of the published set" if data.get("complete") is False else ""
    devices = " and ".join(summary["devices"]) or "no device yet"
    lines = [
        f"{data['train_size']:,} training and {data['test_size']:,} test examples{subset}; "
        f"{length} a run; on {devices}."
    ]
    if settings["quick"]:
        return lines
    usual = vars(STUDIES[settings["study"]].settings) if settings["study"] in STUDIES else {}
    changes = [
        f"{name} = {value}"
        for name, value in settings.items()
        if usual.get(name, value) not in (value, "auto")
    ]
    return [*lines, f"Changed from the full study: {', '.join(changes)}."] if changes else lines


def _error_row(name: str, arm: dict[str, Any], quick: bool) -> _Row:
    step, curves = arm["learning_rate"], arm["curves"]
    error = _percent(arm["mean_error"], 2)
    if arm["error_spread"] is not None:
        error += f" ± {_percent(arm['error_spread'], 2)}"
    noise = curves.get("noise", {}).get("mean")
    return {
        "Arm": name,
        "Step size": "-" if step is None else f"{step:g}{' (edge)' if arm['at_edge'] else ''}",
        "Seeds": str(len(arm["seeds"])),
        "Test error, %": error,
        "Gain over standard, %": "-" if quick or name == BASELINE else _estimate(arm["gain"], 1),
        "Mean noise": f"{sum(noise) / len(noise):.2f}" if noise else "-",
        "Silent, %": _percent(curves["silent"]["mean"][-1], 0) if "silent" in curves else "-",
    }


def _speed_row(name: str, arm: dict[str, Any]) -> _Row:
    final = arm["to_final_error"]
    steps, seconds = final["steps"], final["seconds"]

    def saving(estimate: dict[str, Any]) -> str:
        bound = "≤ " if estimate["reached"] < arm["pairs"] else ""
        return "-" if name == BASELINE else bound + _estimate(estimate, 0)

    return {
        "Arm": name,
        "Seeds at standard's final error": f"{final['reached']} of {arm['pairs']}",
        "Steps": f"{steps:,.0f}" if steps else "-",
        "Seconds": f"{seconds:{',.0f' if seconds >= 10 else '.2g'}}" if steps else "-",
        "Steps saved, %": saving(final),
        "Saved midway, %": saving(arm["to_midway_error"]),
    }


def _without_empty_columns(rows: list[_Row]) -> list[list[str]]:
    header = [name for name in rows[0] if any(row[name] != "-" for row in rows)]
    return [header, *([row[name] for name in header] for row in rows)]


def _notes(summary: dict[str, Any]) -> list[str]:
    arms, grid_size = summary["arms"], len(summary["settings"]["learning_rates"])
    notes = [
        f"One test example is {100 / summary['data']['test_size']:.2g} points of error.",
        "Noise is the factor by which dropout raises its input's mean square; 1 is none.",
    ]
    if any("silent" in arm["curves"] for arm in arms.values()):
        notes.append("Silent units are those of the dropout layer that end as zero on every image.")
    if any(len(arm["seeds"]) > 1 for arm in arms.values()):
        notes.append("± is the standard deviation over seeds; brackets hold 95% intervals.")
    if grid_size == 1:
        notes.append("The step size was given, not tuned.")
    if any(arm["at_edge"] for arm in arms.values()):
        notes.append(
            "(edge): the best step size may lie beyond the grid. Try wider --learning-rates in a "
            "new --out."
        )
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
