"""A study in words and tables, with no markup."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from edropout.study._analysis import ArmReport, Study
from edropout.study._design import TUNED, Point
from edropout.study._statistics import (
    MIN_SEEDS,
    NOT_SUPPORTED,
    SUPPORTED,
    TARGET_SHARE,
    Interval,
    midway_error,
    step_saving,
)

RULE = (
    "Rule: a claim is supported if the whole 95% interval (Student's t over paired seeds) lies "
    "above it, and not supported if none of it does, or if the arm diverged. Otherwise there is "
    f"too little evidence, as there is with under {MIN_SEEDS} seeds or if the losing arm's pick is "
    "at an edge, or if a win does not hold at equal settings. "
    "Better means a lower final test error, relative to the baseline's. Faster means "
    f"fewer steps to reach the target and stay there. The target is {TARGET_SHARE:.0%} of the way "
    "from the baseline's first error to its last, with the same seed; midway, it is the baseline's "
    "error at half time. A run that never gets there counts its whole length, so ≤ marks a bound."
)
_VERBS = {SUPPORTED: "is", NOT_SUPPORTED: "is not"}

_Row = dict[str, str]
_Arms = Mapping[str, ArmReport]


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Section:
    """One study's report, in the order that it is read."""

    title: str
    answers: list[str]
    verdicts: list[str]
    tables: list[Table]
    notes: list[str]


def describe(study: Study, arms: _Arms) -> Section:
    judged = subjects(study, arms)
    tables = {
        "Test error": [_error_row(study, arm) for arm in arms.values()],
        "Speed": [
            _speed_row(study, arm)
            for arm in arms.values()
            if "faster" in study.design.claims and arm.saving and arm.saving.low is not None
        ],
        "At equal settings, on validation data with one seed": _equal_rows(study, arms),
    }
    return Section(
        title=study.about.title,
        answers=[_answer(study, arm, arms) for arm in judged]
        or ["There is nothing to compare yet."],
        verdicts=[
            f'Verdict on the claim "{claim_label(study, claim)}" for {arm.name}: {found.verdict} '
            f"({found.reason})."
            for arm in judged
            for claim, found in arm.verdicts.items()
            if not study.about.withheld
        ],
        tables=[_table(caption, rows) for caption, rows in tables.items() if rows],
        notes=[*_data_notes(study), *study.about.notes, *_notes(study, arms)],
    )


def subjects(study: Study, arms: _Arms) -> list[ArmReport]:
    """The arms that the report is about. Leaving dropout out is a control, unless it is all."""
    if study.about.method and study.about.method in arms:
        return [arms[study.about.method]]
    others = [arm for name, arm in arms.items() if name != study.design.baseline]
    return [arm for arm in others if study.design.arms[arm.name] == TUNED] or others


def claim_label(study: Study, claim: str) -> str:
    gain = study.design.claims[claim]
    return f"over {100 * gain:g}% {claim}" if gain else claim


def setting_label(name: str) -> str:
    return {"learning_rate": "Step size", "rate": "Rate"}.get(name, name)


def error_scale(study: Study) -> tuple[int, str]:
    """Only our own runs are known to give an error rate."""
    return (1, "") if study.about.kind == "custom study" else (100, ", %")


def _answer(study: Study, arm: ArmReport, arms: _Arms) -> str:
    baseline = arms.get(study.design.baseline)
    reasons = {found.reason for found in arm.verdicts.values()}
    if study.about.withheld or len(arm.pairs) < MIN_SEEDS or not reasons:
        answer = f"There is no verdict on {arm.name}: {min(reasons, default='no claim was made')}."
    else:
        phrases = [
            f"{_VERBS.get(found.verdict, 'may or may not be')} {claim_label(study, claim)}"
            for claim, found in arm.verdicts.items()
        ]
        phrases[0] += f" than {study.design.baseline}"
        answer = f"The arm {arm.name} {', and '.join(phrases)}."
    if baseline is None or not arm.pairs:
        return answer
    unit = "%" if error_scale(study)[1] else ""
    own, usual = (_error(study, each.mean_error) + unit for each in (arm, baseline))
    return f"{answer} Its test error is {own}, against {usual} for {baseline.name}."


def _error_row(study: Study, arm: ArmReport) -> _Row:
    row, pick = {"Arm": arm.name}, dict(arm.tuning.pick or ())
    for name in study.design.grid:
        edge = " (edge)" if name in arm.tuning.edges else ""
        row[setting_label(name)] = _value(pick[name]) + edge if name in pick else "-"
    spread = "" if arm.error_spread is None else f" ± {_error(study, arm.error_spread)}"
    compared = arm.name != study.design.baseline and (
        len(arm.pairs) > 1 or not study.about.withheld
    )
    noise, silent = arm.curve("noise"), arm.curve("silent")
    return row | {
        "Seeds": str(len(arm.finals)),
        f"Test error{error_scale(study)[1]}": _error(study, arm.mean_error) + spread,
        f"Gain over {study.design.baseline}, %": _estimate(arm.gain if compared else None, 1),
        "Mean noise": f"{noise[1].mean():.2f}" if noise else "-",
        "Silent, %": f"{100 * silent[1][:, -1].mean():.0f}" if silent else "-",
    }


def _speed_row(study: Study, arm: ArmReport) -> _Row:
    assert arm.saving
    steps, seconds = arm.saving.steps, arm.saving.seconds
    row = {
        "Arm": arm.name,
        "Seeds at the target": f"{arm.saving.reached} of {len(arm.pairs)}",
        "Steps": "-" if steps is None else f"{steps:,.0f}",
        "Seconds": f"{seconds:{',.0f' if seconds >= 10 else '.2g'}}" if seconds else "-",
    }
    midway = step_saving(arm.pairs, midway_error)
    for column, saving in (("Steps saved, %", arm.saving), ("Saved midway, %", midway)):
        bound = "≤ " if saving and saving.reached < len(arm.pairs) else ""
        row[column] = "-" if arm.name == study.design.baseline else bound + _estimate(saving, 0)
    return row


def _equal_rows(study: Study, arms: _Arms) -> list[_Row]:
    """The method beside the baseline at each point, and at their picks for a fast descent."""
    pair = [arms.get(name or "") for name in (study.design.baseline, study.about.method)]
    if (
        not (pair[0] and pair[1])
        or sum(len(each) > 1 for each in pair[0].tuning.axes.values()) != 1
    ):
        return []
    firsts = [{point: runs[0] for point, runs in arm.tuning.tried.items()} for arm in pair if arm]
    varied = next(name for name, values in pair[0].tuning.axes.items() if len(values) > 1)

    def row(label: str, *points: Point) -> _Row:
        usual, own = (runs[point] for runs, point in zip(firsts, points, strict=True))
        sound = not (usual.diverged or own.diverged) and usual.error
        cells = ("diverged" if run.diverged else _error(study, run.error) for run in (usual, own))
        names = (f"{arm.name}{error_scale(study)[1]}" for arm in pair if arm)
        gain = f"{100 * (1 - own.error / usual.error):.1f}" if sound else "-"
        return {
            setting_label(varied): label,
            **dict(zip(names, cells, strict=True)),
            "Gain, %": gain,
        }

    rows = [row(_value(dict(p)[varied]), p, p) for p in sorted(firsts[0].keys() & firsts[1])]
    areas = [
        {point: statistics.fmean(run.errors) for point, run in runs.items() if not run.diverged}
        for runs in firsts
    ]
    if all(areas) and not (pair[0].tuning.missing or pair[1].tuning.missing):
        fastest = [min(area, key=area.__getitem__) for area in areas]
        values = " and ".join(_value(dict(point)[varied]) for point in fastest)
        rows.append(row(f"lowest mean along the curve: {values}", *fastest))
    return rows


def _data_notes(study: Study) -> Iterator[str]:
    """What the runs say that they used, which may be less than the data set holds."""

    def found(name: str, split: str | None = None) -> str:
        runs = (run for key, run in study.results.items() if split in (None, key.split))
        values = {run.facts[name] for run in runs if run.facts.get(name)}
        return " and ".join(sorted(f"{v:,}" if isinstance(v, int) else str(v) for v in values))

    for split, runs in (("test", "Final"), ("validation", "Tuning")):
        if (trained := found("trained_on", split)) and (scored := found("scored_on", split)):
            yield f"{runs} runs trained on {trained} examples and scored {scored} {split} ones."
    if device := found("device"):
        yield f"They ran on {device}" + (
            f", at commit {found('commit')}." if found("commit") else "."
        )


def _notes(study: Study, arms: _Arms) -> Iterator[str]:
    if any(arm.curve("noise") for arm in arms.values()):
        yield "Noise is the factor by which dropout raises its input's mean square; 1 is none."
    if any(arm.curve("silent") for arm in arms.values()):
        yield "Silent units are those of the dropout layer that end as zero on every example."
    if any(len(arm.finals) > 1 for arm in arms.values()):
        yield "± is the standard deviation over seeds; brackets hold 95% intervals."
    if all(len(values) == 1 for values in study.design.grid.values()):
        yield "Nothing was tuned, so all this holds only at the given settings."
    elif not study.design.repeat_ties:
        yield "Each pick rests on one seed, since near-ties were not repeated."
    if any(arm.tuning.edges for arm in arms.values()):
        yield "(edge): a better value may lie beyond the grid. Add one; the folder is reused."
    for name, arm in arms.items():
        for setting, values in arm.tuning.axes.items():
            if added := [_value(v) for v in values if v not in study.design.axes(name)[setting]]:
                yield f"{name} was best at an edge, so its {setting} went on to {', '.join(added)}."
        if failed := sum(any(run.diverged for run in runs) for runs in arm.tuning.tried.values()):
            yield f"{name} diverged at {failed} of its {len(arm.tuning.tried)} points in tuning."
        if seeds := ", ".join(map(str, arm.diverged)):
            worst = _error(study, arm.errors[arm.diverged[0]])
            yield f"{name} diverged with seed {seeds}, which counts as an error of {worst}."
        if arm.unfinished or not arm.finals:
            yield f"{name} has unfinished runs."


def _table(caption: str, rows: list[_Row]) -> Table:
    header = [name for name in rows[0] if any(row[name] != "-" for row in rows)]
    return Table(caption, header, [[row[name] for name in header] for row in rows])


def _value(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(getattr(value, "__name__", value))


def _error(study: Study, error: float | None) -> str:
    if error is None:
        return "-"
    return f"{100 * error:.2f}" if error_scale(study)[1] else f"{error:.4g}"


def _estimate(estimate: Interval | None, digits: int) -> str:
    if estimate is None:
        return "-"
    ends = (estimate.mean, estimate.low, estimate.high)
    mean, *others = (f"{100 * end:z.{digits}f}" for end in ends if end is not None)
    return f"{mean} ({others[0]} to {others[1]})" if others else mean
