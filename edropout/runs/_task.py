"""The contract between a study and what it trains: what it asks for, and what comes back."""

import json
import math
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from edropout._arms import ArmDropout, arguments_of
from edropout._errors import InputError
from edropout._limits import require

Line = Mapping[str, Any]
"""The metrics of one evaluation."""

LARGEST = 1e100
"""From here on a number counts as infinite, since statistics must be able to square it."""

_EXAMPLE = 'At each evaluation, yield a dict such as {"step": 100, "error": 0.07}.'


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
        require("choice", "mean", "last", "quantiles", summary=self.summary)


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
        require("below-one", test_share=self.test_share)
        if not all(isinstance(column, Column) for column in self.columns):
            raise InputError(f"columns must list Column(key, label), not {self.columns!r}.")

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


@dataclass(frozen=True)
class Trial:
    """One run that a study asks for.

    Attributes:
        arm: The arm's name.
        seed: Use it for the weights, the order of the examples and the masks.
        settings: One point of the grid, and any settings that the arm has of its own.
        split: Score the run on `"validation"` data (tuning) or on `"test"` data (final runs).
        dropout: The arm at this rate. Call it as `(key, x)`, or build a module with its
            `linen()` or `nnx(rngs)`.
        folder: The run's own folder, for checkpoints. It is None if the study has no folder.
        facts: Fill it with whatever the result should keep. The report shows `trained_on`,
            `scored_on`, `device` and `commit`.
    """

    arm: str
    seed: int
    settings: Mapping[str, Any]
    split: str
    dropout: ArmDropout
    folder: Path | None = None
    facts: dict[str, Any] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        point = "".join(f", {name}={value}" for name, value in self.settings.items())
        return f"{self.arm}, {self.split}{point}, seed {self.seed}"


@dataclass(frozen=True)
class Identity:
    """What all the runs of a task have in common. A folder refuses a task with another identity.

    Attributes:
        settings: Values that JSON can store. One named `validation` applies to tuning runs only.
        data: Facts about the data. Its `sha256` is compared, and the rest is only stored.
        kind: A label for the sort of model, which is stored with each run.
        defaults: The values to assume for settings that are newer than a folder.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    kind: str = "custom"
    defaults: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Wording:
    """What a report says beside its figures.

    Attributes:
        title: The report's heading.
        notes: Sentences for its notes.
        focus: The arm whose claims the report is about. Without one, it recommends an arm.
        withheld: Why no verdict can be given, if that is so.
        opening: Sentences that the report opens with, to say what was tested.
    """

    title: str = "Does it help?"
    notes: tuple[str, ...] = ()
    focus: str | None = None
    withheld: str | None = None
    opening: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.notes, str) or isinstance(self.opening, str):
            raise InputError('notes and opening must list sentences. For one, write ("Text.",).')


@runtime_checkable
class Task(Protocol):
    """What a study needs from the thing that it trains.

    Subclass it, write `__call__`, and override any of the rest. A plain function of a trial
    counts as a task with these defaults.

    Attributes:
        identity: What identifies the task's runs.
        metrics: What the numbers that it yields mean.
        wording: The title and notes of its report.
        has_own_rates: Whether the model's layers have rates of their own. If the grid then has no
            `"rate"`, `trial.dropout.rate` is None instead of 0.5.

    Examples:
        >>> from edropout.study import Identity, Metrics, Task, compare
        >>> class Forecast(Task):
        ...     identity = Identity({"horizon": 7})
        ...     metrics = Metrics("squared error")
        ...     def __call__(self, trial):
        ...         yield {"step": 1, "error": 2.5}
        >>> "Test squared error" in str(compare(Forecast(), progress=False))
        True
    """

    identity: Identity = Identity()
    metrics: Metrics = Metrics()
    wording: Wording = Wording()
    has_own_rates: bool = False

    def __call__(self, trial: Trial) -> Iterable[Line]:
        """Run the trial. At each evaluation, yield a dict with `step` and `error`."""
        ...

    def start_afresh(self) -> None:
        """Forget whatever is cached. `compare` calls it first, since your code may have changed."""
        return

    def settings_of(self, trial: Trial) -> Mapping[str, Any]:
        """Return the settings to store with the trial's run.

        They must include the trial's own settings, its `seed`, and its arm as `dropout`.
        """
        own = {"dropout": trial.arm, "seed": trial.seed, "split": trial.split}
        rate = {"rate": trial.dropout.rate} if trial.dropout.has_rate else {}
        point = {name: value for name, value in trial.settings.items() if name != "rate"}
        return {**self.identity.settings, **point, **rate, **own}

    def metrics_of(self, trial: Trial) -> Metrics:
        """Return the metrics of one trial, whose settings may move the `cut_step`."""
        return self.metrics

    def program_hashes(self, trial: Trial) -> Mapping[str, str] | None:
        """Return an exact hash of each part of what the trial would run, under the part's name.

        None means that the code cannot be seen, so its runs are reused only under a `version`.
        No parts mean that the settings and the data say it all.
        """
        return None


class _FunctionTask(Task):
    def __init__(self, function: Callable[[Trial], Iterable[Line]]) -> None:
        self.function = function

    def __call__(self, trial: Trial) -> Iterable[Line]:
        return self.function(trial)


def as_task(train: Any) -> Task:
    if isinstance(train, type) and Task in train.__mro__:
        raise InputError(f"train must be a task, not its class. Pass {train.__name__}().")
    if isinstance(train, Task):
        return train
    if not callable(train):
        raise InputError(f"train must be a function of a trial, not {type(train).__name__}.")
    if _is_a_flax_model(train):
        raise InputError(
            "train must be a task, not a model. "
            "Pass edropout.training.make_train(model, train, test, optimizer)."
        )
    for name in Task.__annotations__:
        if isinstance(getattr(train, name, None), Identity | Metrics | Wording):
            raise InputError(
                f"train declares its {name}, but is no Task. Subclass edropout.study.Task."
            )
    return _FunctionTask(train)


def _is_a_flax_model(train: Any) -> bool:
    """By the names of its classes, since NNX cannot always be imported."""
    is_from_flax = any(base.__module__.startswith("flax.") for base in type(train).__mro__)
    return is_from_flax and "trial" not in arguments_of(train)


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


def request_of(task: Task, trial: Trial) -> Request:
    identity, settings, metrics = task.identity, task.settings_of(trial), task.metrics_of(trial)
    return Request(identity.kind, settings, identity.data, trial.split, metrics, identity.defaults)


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
    return json.loads(text, parse_constant=_finite, parse_float=_finite, parse_int=_finite)


def _finite(text: str) -> float | None:
    return number if abs(number := json.loads(text)) < LARGEST else None
