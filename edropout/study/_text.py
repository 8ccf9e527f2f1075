"""A study in words and tables, with no markup."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from edropout.study._analysis import ArmReport, Study
from edropout.study._cells import (
    Arms,
    Row,
    error_scale,
    error_text,
    estimate_text,
    saving_text,
    setting_label,
    value_text,
)
from edropout.study._design import TUNED
from edropout.study._other_picks import equal_rows, fastest_rows
from edropout.study._statistics import (
    MIN_SEEDS,
    NOT_SUPPORTED,
    SUPPORTED,
    TARGET_SHARE,
    UNDECIDED,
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
    "from the baseline's first error to its last before any cut of the step size, with the same "
    "seed; midway, it is the baseline's error at half time. A run that never gets there counts its "
    "whole length, so ≤ marks a bound."
)
_VERBS = {SUPPORTED: "is", NOT_SUPPORTED: "is not"}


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


def describe(study: Study, arms: Arms) -> Section:
    judged = subjects(study, arms)
    facts = [run.facts for arm in arms.values() for run in arm.finals.values()]
    timed_alike = len({str((each.get("device"), each.get("commit"))) for each in facts}) == 1
    fastest = fastest_rows(study, arms)
    tables = {
        "Test error": [_error_row(study, arm) for arm in arms.values()],
        "Speed": [
            _speed_row(study, arm, timed_alike)
            for arm in arms.values()
            if "faster" in study.design.claims and arm.saving and arm.saving.low is not None
        ],
        "At equal settings, on validation data with one seed": equal_rows(study, arms),
        "Each at its fastest convergence, on the same runs": fastest,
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
        notes=[*_data_notes(study), *study.about.notes, *_notes(study, arms, bool(fastest))],
    )


def subjects(study: Study, arms: Arms) -> list[ArmReport]:
    """The arms that the report is about. Leaving dropout out is a control, unless it is all."""
    if study.about.method and study.about.method in arms:
        return [arms[study.about.method]]
    others = [arm for name, arm in arms.items() if name != study.design.baseline]
    return [arm for arm in others if study.design.arms[arm.name] == TUNED] or others


def claim_label(study: Study, claim: str) -> str:
    gain = study.design.claims[claim]
    return f"over {100 * gain:g}% {claim}" if gain else claim


def _answer(study: Study, arm: ArmReport, arms: Arms) -> str:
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
    seeds = arm.errors.keys() & baseline.errors.keys()
    own, usual = (
        error_text(study, statistics.fmean(each.errors[seed] for seed in seeds)) + unit
        for each in (arm, baseline)
    )
    return f"{answer} Its test error is {own}, against {usual} for {baseline.name}."


def _error_row(study: Study, arm: ArmReport) -> Row:
    row, pick = {"Arm": arm.name}, dict(arm.tuning.pick or ())
    for name in study.design.grid:
        edge = " (edge)" if name in arm.tuning.edges else ""
        row[setting_label(name)] = value_text(pick[name]) + edge if name in pick else "-"
    spread = "" if arm.error_spread is None else f" ± {error_text(study, arm.error_spread)}"
    compared = arm.name != study.design.baseline and (
        len(arm.pairs) > 1 or not study.about.withheld
    )
    noise, silent = arm.curve("noise"), arm.curve("silent")
    return row | {
        "Seeds": str(len(arm.finals)),
        f"Test error{error_scale(study)[1]}": error_text(study, arm.mean_error) + spread,
        f"Gain over {study.design.baseline}, %": estimate_text(arm.gain if compared else None, 1),
        "Mean noise": f"{noise[1].mean():.2f}" if noise else "-",
        "Silent, %": f"{100 * silent[1][:, -1].mean():.0f}" if silent else "-",
    }


def _speed_row(study: Study, arm: ArmReport, timed_alike: bool) -> Row:
    assert arm.saving
    steps, seconds = arm.saving.steps, arm.saving.seconds if timed_alike else None
    row = {
        "Arm": arm.name,
        "Seeds at the target": f"{arm.saving.reached} of {len(arm.pairs)}",
        "Steps": "-" if steps is None else f"{steps:,.0f}",
        "Seconds": f"{seconds:{',.0f' if seconds >= 10 else '.2g'}}" if seconds else "-",
    }
    midway = step_saving(arm.pairs, midway_error)
    for column, saving in (("Steps saved, %", arm.saving), ("Saved midway, %", midway)):
        row[column] = "-" if arm.name == study.design.baseline else saving_text(saving, arm.pairs)
    return row


def _data_notes(study: Study) -> Iterator[str]:
    """What the runs say that they used, which may be less than the data set holds."""

    def found(name: str, split: str | None = None, between: str = " and ") -> str:
        runs = (run for key, run in study.results.items() if split in (None, key.split))
        values = {run.facts[name] for run in runs if run.facts.get(name)}
        return between.join(sorted(f"{v:,}" if isinstance(v, int) else str(v) for v in values))

    for split, runs in (("test", "Final"), ("validation", "Tuning")):
        if (trained := found("trained_on", split)) and (scored := found("scored_on", split)):
            yield f"{runs} runs trained on {trained} examples and scored {scored} {split} ones."
    if devices := found("device", between="; "):
        yield f"Hardware: {devices}."
    if commits := found("commit", between=", "):
        yield f"Commits of the runs: {commits}."


def _notes(study: Study, arms: Arms, shows_fastest: bool) -> Iterator[str]:
    if any(arm.curve("noise") for arm in arms.values()):
        yield "Noise is the expected factor by which dropout raises the mean square; 1 is none."
    if any("silent" in line for run in study.results.values() for line in run.metrics[-1:]):
        yield "Silent units are those of the dropout layer that end as zero on every example."
    if shows_fastest:
        yield (
            "The fastest convergence is the lowest mean error along the curve, and the table shows "
            "the final errors there. As we recall it, the paper picked step sizes for speed."
        )
    if any(len(arm.finals) > 1 for arm in arms.values()):
        yield "± is the standard deviation over seeds; brackets hold 95% intervals."
    if "faster" in study.design.claims and any(len(arm.pairs) > 1 for arm in arms.values()):
        yield (
            f"Steps are those to the target that {study.design.baseline} sets, and midway to its "
            "error at half time. ≤ means that a run never got there."
        )
    verdicts = [found.verdict for arm in arms.values() for found in arm.verdicts.values()]
    if UNDECIDED in verdicts and any(len(arm.pairs) >= MIN_SEEDS for arm in arms.values()):
        yield "More seeds narrow an interval; with a folder, only the new ones run."
    if all(len(values) == 1 for values in study.design.grid.values()):
        yield "Nothing was tuned, so all this holds only at the given settings."
    elif not study.design.repeat_ties and any(arm.tuning.pick for arm in arms.values()):
        yield "Each pick rests on one seed, since near-ties were neither repeated nor checked."
    if any(arm.tuning.edges for arm in arms.values()):
        yield "(edge): a better value may lie beyond the grid. Add one; the folder is reused."
    for name, arm in arms.items():
        for setting, values in arm.tuning.axes.items():
            if added := [
                value_text(v) for v in values if v not in study.design.axes(name)[setting]
            ]:
                yield f"{name} was best at an edge, so it also tried {setting} {', '.join(added)}."
        if failed := sum(any(run.diverged for run in runs) for runs in arm.tuning.tried.values()):
            yield f"{name} diverged at {failed} of its {len(arm.tuning.tried)} points in tuning."
        if seeds := ", ".join(map(str, arm.diverged)):
            worst = error_text(study, arm.errors[arm.diverged[0]])
            yield f"{name} diverged with seed {seeds}, which counts as an error of {worst}."
        if arm.unfinished or not arm.finals:
            yield f"{name} has unfinished runs."


def _table(caption: str, rows: list[Row]) -> Table:
    header = [name for name in rows[0] if any(row[name] != "-" for row in rows)]
    return Table(caption, header, [[row[name] for name in header] for row in rows])
