"""How a report writes its numbers, and names its settings and metrics."""

from collections.abc import Mapping
from typing import Any

from edropout.runs import Column, Metrics
from edropout.study._findings import ArmReport, Study
from edropout.study._speed import Saving
from edropout.study._statistics import Interval

Row = dict[str, str]
Arms = Mapping[str, ArmReport]

_SETTING_LABELS = {"learning_rate": "Step size", "rate": "Rate", "activation": "Activation"}


def setting_label(name: str) -> str:
    return _SETTING_LABELS.get(name, name)


def claim_label(study: Study, claim: str) -> str:
    gain = study.design.claims[claim]
    return f"over {100 * gain:g}% {claim}" if gain else claim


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


def column_text(column: Column, value: float) -> str:
    return f"{100 * value:.0f}" if column.percent else f"{value:#.3g}".removesuffix(".")


def saving_text(saving: Saving | None, pairs: int) -> str:
    return ("≤ " if saving and saving.reached < pairs else "") + estimate_text(saving, 0)


def estimate_text(estimate: Interval | None, digits: int) -> str:
    if estimate is None:
        return "-"
    ends = (estimate.mean, estimate.low, estimate.high)
    mean, *others = (f"{100 * end:z.{digits}f}" for end in ends if end is not None)
    return f"{mean} ({others[0]} to {others[1]})" if others else mean
