"""The first lines of a report as published: how the method and its two rivals ended."""

import statistics
from collections.abc import Mapping

from edropout.paper._published import PublishedPlan
from edropout.study import ArmReport, Study, error_text


def shared_seeds(arms: Mapping[str, ArmReport], method: str, rival: str) -> set[int]:
    own, theirs = (set(arms[name].finals if name in arms else ()) for name in (method, rival))
    return own & theirs


def headline(
    study: Study, plan: PublishedPlan, arms: Mapping[str, ArmReport], labels: Mapping[str, str]
) -> str:
    """Errors that stand side by side are always means over the same seeds."""

    def ending(name: str, seeds: set[int], unit: str = "") -> str:
        if diverged := seeds.intersection(arms[name].diverged):
            return f"diverges on {len(diverged)} of {_count(seeds)}"
        mean = statistics.fmean(arms[name].errors[seed] for seed in sorted(seeds))
        return f"ends at {error_text(study.metrics, mean)}%{unit}"

    method, baseline, control = plan.method, plan.baseline, plan.control
    if published := shared_seeds(arms, method, baseline):
        text = (
            f"As published, {labels[method]} {ending(method, published, ' test error')}, "
            f"and {labels[baseline]} {ending(baseline, published)}."
        )
    else:
        text = f"The paper's comparison takes runs of {method} and {baseline} with the same seed."
    if not (control and (controlled := shared_seeds(arms, method, control))):
        return text
    if controlled == published:
        return f"{text} The control, {control}, {ending(control, controlled)}."
    return (
        f"{text} The control, {control}, shares {_count(controlled)} with {method}. There it "
        f"{ending(control, controlled)}, and {method} {ending(method, controlled)}."
    )


def _count(seeds: set[int]) -> str:
    return f"{len(seeds)} seed{'s' * (len(seeds) > 1)}"
