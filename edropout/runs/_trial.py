"""What a study hands to a training function, and what that function may say of itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edropout._dropout import Dropout
from edropout.runs._result import Request


@dataclass(frozen=True)
class Trial:
    """One run that `edropout.study.compare` asks for.

    Attributes:
        arm: the arm's name.
        seed: use it for the weights, the order and the masks.
        settings: one point of the grid.
        split: score on `"validation"` data (tuning) or on `"test"` data (the final runs).
        dropout: the arm at this rate. Call it as `(key, x)`, or use its `linen()` or `nnx(rngs)`.
        folder: the run's own folder, for checkpoints; None without `out`.
        facts: fill it with whatever the result should keep. The report shows `trained_on`,
            `scored_on`, `seconds_per_step`, `device` and `commit`.
    """

    arm: str
    seed: int
    settings: Mapping[str, Any]
    split: str
    dropout: Dropout
    folder: Path | None = None
    facts: dict[str, Any] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        point = "".join(f", {name}={value}" for name, value in self.settings.items())
        return f"{self.arm}, {self.split}{point}, seed {self.seed}"


@dataclass(frozen=True)
class About:
    """The `about` attribute of our own training functions.

    Attributes:
        kind: that of the study; its runs' kind is the first word.
        settings, data: what all runs share. A folder refuses others.
        defaults: the values that settings had before they existed.
        title, notes: for the report.
        method: the arm that the report is about; without one, it is about all.
        withheld: why no verdict can be given, if so.
        request: what to store as a trial's `run.json`, if more than its settings.
    """

    kind: str = "custom study"
    settings: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    title: str = "Does it help?"
    notes: tuple[str, ...] = ()
    method: str | None = None
    withheld: str | None = None
    request: Callable[[Trial], Request] | None = None

    def as_json(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("defaults", "request")}
