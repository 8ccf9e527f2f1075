"""What the numbers that a task yields mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from edropout._errors import InputError

Line = Mapping[str, Any]
"""The metrics of one evaluation."""

_SUMMARIES = ("mean", "last", "quantiles")


@dataclass(frozen=True)
class Column:
    """A further metric that a report shows beside the error.

    Attributes:
        key: Its key in the dicts that the task yields.
        label: Its heading in tables and plots.
        note: A sentence that explains it, for the report's notes.
        percent: Whether it is a share, to be shown in percent.
        summary: Whether tables show its `"mean"` over a run, or its `"last"` value. A list of
            `"quantiles"` is only plotted.
    """

    key: str
    label: str
    note: str = ""
    percent: bool = False
    summary: Literal["mean", "last", "quantiles"] = "last"

    def __post_init__(self) -> None:
        if self.summary not in _SUMMARIES:
            raise InputError(f"summary must be one of {_SUMMARIES}, not {self.summary!r}.")


@dataclass(frozen=True)
class Metrics:
    """What a task's metrics mean. A report explains only what is declared here.

    Attributes:
        name: What the arms are judged by, such as `"squared error"`. Lower is better.
        percent: Whether that is a share, to be shown in percent.
        key: Its key in the dicts that the task yields. In it, `{split}` stands for the trial's
            split.
        cut_step: The step at which the step size falls sharply, if it does. Speed is measured
            before it, because a fast run and a slow one both improve at the cut.
        test_share: If each seed draws its own test rows, their share of the rows that they are
            drawn from. The intervals then allow for the rows that seeds have in common.
        columns: Further metrics to show.
    """

    name: str = "error"
    percent: bool = False
    key: str = "error"
    cut_step: int | None = None
    test_share: float = 0.0
    columns: tuple[Column, ...] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.test_share < 1:
            raise InputError(f"test_share must be from 0 to below 1, not {self.test_share!r}.")

    def key_for(self, split: str) -> str:
        """Return the error's key in a run that is scored on `split`."""
        return self.key.replace("{split}", split)


def metrics_from_json(stored: Mapping[str, Any]) -> Metrics:
    fields = {name: stored[name] for name in Metrics.__annotations__}
    fields["columns"] = tuple(Column(**each) for each in stored["columns"])
    return Metrics(**fields)


# The package's own models report these.
NOISE = Column(
    "noise",
    "Mean noise",
    "Noise is the expected factor by which dropout raises the mean square. 1 is no noise.",
    summary="mean",
)
SILENT = Column(
    "silent",
    "Silent units",
    "A silent unit is an input of the dropout layer that ends as zero on every example.",
    percent=True,
)
PROBABILITIES = Column(
    "probability_quantiles", "Probability over the uniform one", summary="quantiles"
)
