"""What a run was asked to do, what came of it, and the check of what a training function yields."""

import json
import math
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any

from edropout._errors import InputError
from edropout.runs._metrics import Line, Metrics

_EXAMPLE = 'At each evaluation, yield a dict such as {"step": 100, "error": 0.07}.'


@dataclass(frozen=True)
class Request:
    """The content of `run.json`. `defaults` stand in for settings newer than a stored run."""

    kind: str
    settings: Mapping[str, Any]
    data: Mapping[str, Any]
    split: str = "test"
    metrics: Metrics = field(default=Metrics(), compare=False)
    defaults: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def error_key(self) -> str:
        return self.metrics.key_for(self.split)

    def identity_as_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "settings": dict(self.settings), "data": dict(self.data)}

    def as_json(self) -> dict[str, Any]:
        return self.identity_as_json() | {"split": self.split, "metrics": asdict(self.metrics)}


@dataclass(frozen=True)
class Result:
    """A finished run.

    Attributes:
        request: What was asked for. Its `settings` are those that are stored with the run.
        metrics: The dicts that the run yielded.
        steps: The step at which it ended.
        diverged: Whether it ended with an error or loss that is not finite. That evaluation is
            not among the `metrics`.
        facts: The trial's `facts`, and the `seconds` that it took.
    """

    request: Request
    metrics: list[Line]
    steps: float
    diverged: bool
    facts: Mapping[str, Any]

    @property
    def errors(self) -> list[float]:
        """The error at each evaluation."""
        key = self.request.error_key
        return [line[key] for line in self.metrics]

    @property
    def error(self) -> float:
        """The final error, which is infinite if the run diverged."""
        return math.inf if self.diverged else self.metrics[-1][self.request.error_key]


def follow(
    request: Request,
    lines: Iterable[Line],
    facts: dict[str, Any],
    on_line: Callable[[list[Line]], None] = lambda metrics: None,
) -> Result:
    """Take a run's lines until they end or stop being finite. The run fills `facts` meanwhile."""
    if not isinstance(lines, Iterable) or isinstance(lines, Mapping | str):
        raise InputError(f"train returned {type(lines).__name__}, and yielded nothing. {_EXAMPLE}")
    started, step, diverged = time.perf_counter(), -math.inf, False
    metrics: list[Line] = []
    try:
        for raw in lines:
            line = _checked(raw, request.error_key, step)
            step = line["step"]
            if diverged := None in (line[request.error_key], line.get("loss", 0)):
                break
            metrics.append(line)
            on_line(metrics)
    finally:
        if isinstance(lines, Generator):
            lines.close()
    if not (metrics or diverged):
        raise InputError(f"train yielded nothing. {_EXAMPLE}")
    facts = {"seconds": time.perf_counter() - started} | _plain(facts)
    return Result(request, metrics, step, diverged, facts)


def _checked(raw: Any, error_key: str, last_step: float) -> dict[str, Any]:
    if not isinstance(raw, Mapping):
        raise InputError(f"train yielded {type(raw).__name__}, not a dict. {_EXAMPLE}")
    for name in ("step", error_key, *(["loss"] if "loss" in raw else [])):
        if name not in raw:
            raise InputError(f"train yielded no {name!r}, only {list(raw)}. {_EXAMPLE}")
        if not is_number(_to_python(raw[name])):
            raise InputError(f"train yielded {name}={raw[name]!r:.60}, not one number. {_EXAMPLE}")
    line = _plain(raw)
    if line["step"] is None or line["step"] < 0 or line["step"] <= last_step:
        raise InputError(
            f"train yielded step {raw['step']} out of turn. Steps start at 0 or above, and rise."
        )
    return line


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _to_python(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """As strict JSON gives them back: arrays of any framework as lists, non-finite ones as None."""
    try:
        text = json.dumps(dict(values), default=lambda value: value.tolist())
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"train gave a value that cannot be stored ({error}). Keep to numbers, text and arrays."
        ) from None
    return json.loads(text, parse_constant=lambda _: None)
