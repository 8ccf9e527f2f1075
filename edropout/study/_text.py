"""A study in sentences and tables, with no markup."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from edropout.runs import Column, Metrics
from edropout.study._design import NO_RATE, Study
from edropout.study._formats import Section, table_of
from edropout.study._statistics import TARGET_SHARE, Interval, Saving
from edropout.study._verdicts import BETTER, MIN_SEEDS, NO_DIFFERENCE, UNCLEAR, ArmReport

Arms = Mapping[str, ArmReport]

_SETTING_LABELS = {"learning_rate": "Step size", "rate": "Rate", "activation": "Activation"}
RULE = (
    "A claim is supported if all of its 95% interval bears it out, and not supported if none of it "
    "does or the arm diverged. Otherwise it is unclear."
)
SPEED = (
    f"Speed counts the steps to {TARGET_SHARE:.0%} of the improvement that the rival makes before "
    "any cut of its step size. A run that never gets there counts its length, marked by ≤ or ≥."
)


def describe(study: Study, arms: Arms) -> Section:
    tables = {
        f"Test {study.metrics.name}": [_error_row(study, arm) for arm in arms.values()],
        "Speed": [row for arm in arms.values() if (row := _speed_row(study, arm))],
    }
    verdicts = [
        f'The claim "{claim_label(claim, study.design.claims[claim])}" for {arm.name}: '
        f"{found.verdict} ({found.reason})."
        for arm in subjects(study, arms)
        for claim, found in arm.verdicts.items()
        if not study.wording.withheld
    ]
    return Section(
        study.wording.title,
        _answers(study, arms),
        verdicts,
        [table_of(caption, rows) for caption, rows in tables.items() if rows],
        [*notes(study, arms), *_notes_on_the_tuning(study, arms), *([RULE] if verdicts else [])],
        study.wording.opening,
    )


def subjects(study: Study, arms: Arms) -> list[ArmReport]:
    """The arms whose claims are judged. Leaving dropout out is a control, unless it is all."""
    if study.wording.focus and study.wording.focus in arms:
        return [arms[study.wording.focus]]
    others = [arm for name, arm in arms.items() if name != study.design.baseline]
    return [arm for arm in others if study.design.arms[arm.name] != NO_RATE] or others


def _answers(study: Study, arms: Arms) -> list[str]:
    """The outcome of the arm in focus. Without one, the arm to use, and then every outcome."""
    others = {name: arm for name, arm in arms.items() if arm.outcome}
    if not others:
        return ["There is nothing to compare yet."]
    if study.wording.withheld:
        return [f"There is no answer: {study.wording.withheld}."]
    outcomes = {
        name: _on_outcome(study, arm) + _both_errors(study, arm, arms)
        for name, arm in others.items()
    }
    if study.wording.focus in outcomes:
        return [outcomes[study.wording.focus]]
    return [_recommendation(study, arms), *outcomes.values()]


def _recommendation(study: Study, arms: Arms) -> str:
    baseline = arms.get(study.design.baseline)
    outcomes = {
        name: arm.outcome.verdict
        for name, arm in arms.items()
        if arm.outcome and arm.outcome.seeds >= MIN_SEEDS
    }
    if winners := [arms[name] for name, outcome in outcomes.items() if outcome == BETTER]:
        return _advice_to_use(min(winners, key=lambda arm: arm.mean_error or 0))
    if (
        not (baseline and outcomes)
        or baseline.diverged
        or any(map(baseline.has_blown_up, arms.values()))
    ):
        return "This study cannot say which dropout to use."
    return _advice_to_use(baseline, " for now" if UNCLEAR in outcomes.values() else "")


def _advice_to_use(arm: ArmReport, how_long: str = "") -> str:
    pick = dict(arm.tuning.pick or ())
    if "rate" not in pick:
        return f"Use {'no dropout' if arm.name == 'none' else arm.name}{how_long}."
    rate = "the model's own rates" if pick["rate"] is None else f"rate {value_text(pick['rate'])}"
    untuned = "" if len(arm.tuning.axes["rate"]) > 1 else " No other rate was tried."
    return f"Use {arm.name} at {rate}{how_long}.{untuned}"


def _on_outcome(study: Study, arm: ArmReport) -> str:
    assert arm.outcome
    found, baseline = arm.outcome, study.design.baseline
    if found.verdict == NO_DIFFERENCE:
        return f"The arm {arm.name} makes no difference against {baseline}: {found.reason}."
    if found.verdict != UNCLEAR:
        cause = f": {found.reason}" if arm.diverged else ""
        return f"The arm {arm.name} is {found.verdict} than {baseline}{cause}."
    if found.waits_for:
        remedy = "Resume the study."
    elif not found.more_seeds:
        remedy = "More seeds cannot settle it."
    elif found.seeds < MIN_SEEDS:
        remedy = f"Run at least {found.more_seeds} more."
    else:
        seeds = "seed" if found.more_seeds == 1 else "seeds"
        remedy = f"About {found.more_seeds} more {seeds} would settle it, if the gain holds."
    return f"It is unclear whether {arm.name} is better than {baseline}: {found.reason}. {remedy}"


def _both_errors(study: Study, arm: ArmReport, arms: Arms) -> str:
    """Over the seeds that the arm and the baseline both have."""
    if not (arm.outcome and arm.outcome.seeds):
        return ""
    baseline, metrics = arms[study.design.baseline], study.metrics
    seeds, unit = arm.errors.keys() & baseline.errors.keys(), "%" if metrics.percent else ""
    own, usual = (
        error_text(metrics, statistics.fmean(each.errors[seed] for seed in seeds)) + unit
        for each in (arm, baseline)
    )
    return f" Its test {metrics.name} is {own}, against {usual} for {baseline.name}."


def _error_row(study: Study, arm: ArmReport) -> dict[str, str]:
    metrics, outcome = study.metrics, None if study.wording.withheld else arm.outcome
    spread = "" if arm.error_spread is None else f" ± {error_text(metrics, arm.error_spread)}"
    row = {
        "Arm": arm.name,
        "Outcome": outcome.verdict if outcome else "-",
        error_label(metrics, "Test"): error_text(metrics, arm.mean_error) + spread,
        f"Gain over {study.design.baseline}, %": effect_text(outcome.effect if outcome else None),
    }
    for name in dict.fromkeys([*study.design.varied, "rate"]):
        row.setdefault(setting_label(name), _setting_cell(study, arm, name))
    row["Seeds"] = str(len(arm.finals))
    for column in metrics.columns:
        row.setdefault(with_unit(column.label, column), _column_cell(arm, column))
    return row


def _setting_cell(study: Study, arm: ArmReport, name: str) -> str:
    """The arm's pick, or the task's own value of a setting that only other arms change."""
    pick, shared = dict(arm.tuning.pick or ()), study.identity.settings
    if name == "rate" and pick.get(name, 0) is None:
        return "own"
    if name in pick:
        return value_text(pick[name]) + (" (edge)" if name in arm.tuning.edges else "")
    takes_shared = name in shared and name not in ("rate", *study.design.axes(arm.name))
    return value_text(shared[name]) if takes_shared else "-"


def _column_cell(arm: ArmReport, column: Column) -> str:
    if column.summary == "quantiles" or not (curve := arm.curve(column.key)):
        return "-"
    value = (curve[1] if column.summary == "mean" else curve[1][:, -1]).mean()
    return f"{100 * value:.0f}" if column.percent else f"{value:#.3g}".removesuffix(".")


def _speed_row(study: Study, arm: ArmReport) -> dict[str, str] | None:
    """The steps of both are over the same seeds, so that the saving follows from them."""
    found = arm.verdicts.get("faster")
    if study.wording.withheld or not (found and isinstance(saving := found.effect, Saving)):
        return None
    own, usual = saving.typical_steps
    return {
        "Arm": arm.name,
        "Steps saved, %": effect_text(saving),
        "Steps": f"{'≥ ' if saving.missed else ''}{own:,.0f}",
        f"Steps of {study.design.baseline}": f"{usual:,.0f}",
        "Seeds at the target": f"{found.seeds - saving.missed} of {found.seeds}",
    }


def notes(study: Study, arms: Arms) -> list[str]:
    """Those on the runs, the task's own, and those on the tables."""
    return [
        *_notes_on_the_runs(study),
        *study.wording.notes,
        *_notes_on_the_tables(study, arms),
        *(note for arm in arms.values() for note in _notes_on_an_arm(study, arm)),
    ]


def _notes_on_the_runs(study: Study) -> Iterator[str]:
    """What the runs say that they used, which may be less than the data set holds."""

    def found(name: str, split: str | None = None, between: str = " and ") -> str:
        runs = (run for key, run in study.results.items() if split in (None, key.split))
        values = (run.facts[name] for run in runs if run.facts.get(name))
        return between.join(sorted({f"{v:,}" if isinstance(v, int) else str(v) for v in values}))

    for split, runs in (("test", "Final"), ("validation", "Tuning")):
        if (trained := found("trained_on", split)) and (scored := found("scored_on", split)):
            yield f"{runs} runs trained on {trained} examples and scored {scored} {split} ones."
    if devices := found("device", between="; "):
        yield f"Hardware: {devices}."
    if commits := found("commit", between=", "):
        yield f"Commits of the runs: {commits}."


def _notes_on_the_tables(study: Study, arms: Arms) -> Iterator[str]:
    for column in study.metrics.columns:
        if column.note and any(arm.curve(column.key) for arm in arms.values()):
            yield column.note
    if any(len(arm.finals) > 1 for arm in arms.values()):
        covered = "They cover the luck of the seeds, and not that of the one test set."
        if study.metrics.test_share:
            covered = "Each seed drew its own split, and they allow for the rows that seeds share."
        yield f"± is the standard deviation over seeds. Brackets hold 95% intervals. {covered}"
    if any(_speed_row(study, arm) for arm in arms.values()):
        yield SPEED


def _notes_on_an_arm(study: Study, arm: ArmReport) -> Iterator[str]:
    name = arm.name
    if seeds := ", ".join(map(str, arm.diverged)):
        worst = error_text(study.metrics, arm.errors[arm.diverged[0]])
        yield f"{name} diverged with seed {seeds}, which counts as an error of {worst}."
    if arm.outcome and MIN_SEEDS <= arm.outcome.seeds < len(arm.finals):
        yield f"{name}'s gain rests on the {arm.outcome.seeds} seeds that are paired and no copies."
    if arm.unfinished or not arm.finals:
        yield f"{name} has unfinished runs."
    if len({run.steps for run in arm.finals.values() if not run.diverged}) > 1:
        yield f"{name}'s seeds ended at different steps. In its curve, each keeps its last value."


def _notes_on_the_tuning(study: Study, arms: Arms) -> Iterator[str]:
    design = study.design
    if all(len(values) == 1 for values in design.grid.values()):
        yield "Nothing was tuned, so all this holds only at the given settings."
    elif not design.repeat_ties and any(arm.tuning.pick for arm in arms.values()):
        yield "Each pick rests on one seed, since near-ties were neither repeated nor checked."
    for setting, values in design.inherited.items():
        listed = ", ".join(map(value_text, values))
        yield f"The folder's earlier runs with {setting} {listed} count too."
    if any(arm.tuning.edges for arm in arms.values()):
        yield "(edge): a better value may lie beyond the grid. Add one, and the folder is reused."
    for name, arm in arms.items():
        for setting, values in arm.tuning.axes.items():
            if added := sorted(set(values) - set(design.axes(name)[setting])):
                listed = ", ".join(map(value_text, added))
                yield f"{name} was best at an edge, so it also tried {setting} {listed}."
        if failed := sum(any(run.diverged for run in runs) for runs in arm.tuning.tried.values()):
            yield f"{name} diverged at {failed} of its {len(arm.tuning.tried)} points in tuning."


def claim_label(claim: str, threshold: float) -> str:
    if claim == "comparable":
        return f"comparable, within {100 * threshold:g}%"
    return f"over {100 * threshold:g}% {claim}" if threshold else claim


def setting_label(name: str) -> str:
    return _SETTING_LABELS.get(name, name)


def scale_of(metric: Metrics | Column) -> int:
    return 100 if metric.percent else 1


def with_unit(label: str, metric: Metrics | Column) -> str:
    return f"{label}, %" if metric.percent else label


def error_label(metrics: Metrics, split: str) -> str:
    return with_unit(f"{split} {metrics.name}", metrics)


def value_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(getattr(value, "__name__", value))


def error_text(metrics: Metrics, error: float | None) -> str:
    if error is None:
        return "-"
    return f"{100 * error:.2f}" if metrics.percent else f"{error:.4g}"


def _in_percent(share: float, digits: int) -> str:
    return f"{100 * share:z.{digits}f}" if abs(share) < 1e4 else f"{100 * share:.2g}"


def effect_text(effect: Interval | None) -> str:
    """In percent, with its interval."""
    if effect is None:
        return "-"
    digits, bound = (0, "≤ " * bool(effect.missed)) if isinstance(effect, Saving) else (1, "")
    ends = (effect.mean, effect.low, effect.high)
    mean, *others = (_in_percent(end, digits) for end in ends if end is not None)
    return bound + (f"{mean} ({others[0]} to {others[1]})" if others else mean)
