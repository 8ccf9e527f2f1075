"""How a report writes its numbers and names its settings."""

from collections.abc import Mapping
from typing import Any

from edropout.study._analysis import ArmReport, Study
from edropout.study._statistics import Interval, Pairs, Saving

Row = dict[str, str]
Arms = Mapping[str, ArmReport]


def setting_label(name: str) -> str:
    return {"learning_rate": "Step size", "rate": "Rate"}.get(name, name)


def error_scale(study: Study) -> tuple[int, str]:
    """Only our own runs are known to give an error rate."""
    return (1, "") if study.about.kind == "custom study" else (100, ", %")


def value_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(getattr(value, "__name__", value))


def error_text(study: Study, error: float | None) -> str:
    if error is None:
        return "-"
    return f"{100 * error:.2f}" if error_scale(study)[1] else f"{error:.4g}"


def saving_text(saving: Saving | None, pairs: Pairs) -> str:
    return ("≤ " if saving and saving.reached < len(pairs) else "") + estimate_text(saving, 0)


def estimate_text(estimate: Interval | None, digits: int) -> str:
    if estimate is None:
        return "-"
    ends = (estimate.mean, estimate.low, estimate.high)
    mean, *others = (f"{100 * end:z.{digits}f}" for end in ends if end is not None)
    return f"{mean} ({others[0]} to {others[1]})" if others else mean
