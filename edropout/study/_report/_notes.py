"""The notes under a report's tables, and the rule behind its verdicts."""

from collections.abc import Iterator

from edropout.study._findings import ArmReport, Study
from edropout.study._report._cells import Arms, error_text, value_text
from edropout.study._speed import TARGET_SHARE
from edropout.study._verdicts import MIN_SEEDS

_RULE = (
    "Rule: a claim is supported if its whole 95% interval lies above the claimed gain. It is not "
    "supported if none of the interval does, or if the arm diverged. Otherwise there is too little "
    "evidence. That is also so with under {seeds} seeds{doubts}. The intervals are Student's t "
    "over paired seeds. Better means a lower final test error, relative to the baseline's. Faster "
    "means fewer steps to reach the target and stay there."
)
RULE_WITHOUT_TUNING = _RULE.format(seeds=MIN_SEEDS, doubts="")
RULE = _RULE.format(
    seeds=MIN_SEEDS,
    doubts=", if the losing arm's pick is at an edge of the grid, or if a win does not hold at "
    "equal settings",
)


def notes(study: Study, arms: Arms, *, as_published: bool = False) -> list[str]:
    """A study `as_published` is untuned on purpose, and judges its method against each rival."""
    return [
        *_on_the_runs(study),
        *study.wording.notes,
        *_on_the_tables(study, arms, against_any_rival=as_published),
        *(() if as_published else _on_the_tuning(study, arms)),
        *(note for arm in arms.values() for note in _on_an_arm(study, arm)),
    ]


def _on_speed(study: Study, *, against_any_rival: bool) -> str:
    rival = "the rival" if against_any_rival else study.design.baseline
    midway = "" if against_any_rival else " Midway, the target is its error at half time."
    before_cut = " before the cut of the step size" if study.metrics.cut_step else ""
    return (
        f"The target of speed is {TARGET_SHARE:.0%} of the improvement that {rival} "
        f"makes{before_cut}, with the same seed.{midway} Steps are geometric means over seeds. A "
        "run that never gets there counts its whole length, and ≤ or ≥ then marks a bound."
    )


def _on_the_runs(study: Study) -> Iterator[str]:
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


def _on_the_tables(study: Study, arms: Arms, *, against_any_rival: bool) -> Iterator[str]:
    for column in study.metrics.columns:
        if column.note and any(column.key in line for line in _last_lines(study)):
            yield column.note
    if any(len(arm.finals) > 1 for arm in arms.values()):
        yield "± is the standard deviation over seeds. Brackets hold 95% intervals."
        if study.metrics.test_share:
            yield "Each seed drew its own split, and the intervals allow for the rows they share."
        else:
            yield "The intervals cover the luck of the seeds, and not that of the one test set."
    if "faster" in study.design.claims and any(len(arm.pairs) > 1 for arm in arms.values()):
        yield _on_speed(study, against_any_rival=against_any_rival)
    lengths = [
        {run.steps for run in arm.finals.values() if not run.diverged} for arm in arms.values()
    ]
    if any(len(own) > 1 for own in lengths):
        yield "Seeds ended at different steps. In a mean curve, each keeps its last value."


def _last_lines(study: Study) -> Iterator[dict[str, object]]:
    return (dict(run.metrics[-1]) for run in study.results.values() if run.metrics)


def _on_the_tuning(study: Study, arms: Arms) -> Iterator[str]:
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


def _on_an_arm(study: Study, arm: ArmReport) -> Iterator[str]:
    name, given = arm.name, study.design.axes(arm.name)
    for setting, values in arm.tuning.axes.items():
        if added := sorted(set(values) - set(given[setting])):
            listed = ", ".join(map(value_text, added))
            yield f"{name} was best at an edge, so it also tried {setting} {listed}."
    if failed := sum(any(run.diverged for run in runs) for runs in arm.tuning.tried.values()):
        yield f"{name} diverged at {failed} of its {len(arm.tuning.tried)} points in tuning."
    if seeds := ", ".join(map(str, arm.diverged)):
        worst = error_text(study.metrics, arm.errors[arm.diverged[0]])
        yield f"{name} diverged with seed {seeds}, which counts as an error of {worst}."
    if arm.unfinished or not arm.finals:
        yield f"{name} has unfinished runs."
