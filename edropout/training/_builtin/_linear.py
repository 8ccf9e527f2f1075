"""The linear model as a task: `edropout.linear.fit` into a run folder."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from edropout import linear
from edropout._arms import LINEAR_ARMS
from edropout._environment import describe_environment
from edropout._errors import InputError
from edropout.data import SparseData, split_indices
from edropout.runs import NOISE, Line, Metrics, Result, Trial, check_settings, execute, setting
from edropout.training._builtin._task import BuiltinTask

_Rows = tuple[Any, np.ndarray]


@dataclass(frozen=True)
class LinearSettings:
    """Everything that decides a linear run's outcome. Each field is also a flag and a TOML key."""

    dropout: str = setting("data-dependent", "", "The arm.", words=LINEAR_ARMS)
    rate: float = setting(
        0.5, "below-one", "The dropout rate; multinomial arms make (1 - rate) d draws."
    )
    smoothing: float = setting(0.0, "fraction", "The share of probability spread evenly.")
    epochs: int = setting(5, "count", "Passes over the training rows.")
    intercept: bool = setting(False, "flag", "Fit an intercept, which is never dropped.")
    seed: int = setting(0, "whole", "Seeds the order and the masks.")
    learning_rate: float | str = setting(
        "auto",
        "positive",
        "The step size; or auto (picked on held-out rows), paper (on training rows) or theorem.",
        words=("auto", "paper", "theorem"),
    )
    radius: float = setting(
        10.0, "positive", "For theorem: the norm of the weights that its bound competes with."
    )
    evaluations: int = setting(20, "count", "How many times the run is scored.")
    validation: float = setting(
        0.0,
        "below-one",
        "Hold out this share of the training set, and score on it instead of the test set.",
    )

    def __post_init__(self) -> None:
        check_settings(self)


class LinearTask(BuiltinTask[LinearSettings, SparseData]):
    """Logistic regression on sparse rows. A fit is too short to resume, and starts again."""

    kind, arms = "linear", LINEAR_ARMS
    metrics = Metrics(percent=True, key="{split}_error", columns=(NOISE,))

    def __call__(self, trial: Trial) -> Iterator[Line]:
        settings = self.settings_for(trial)
        return run_linear(settings, *split_rows(settings, self.data), trial.folder, trial.facts)


def train_linear(settings: LinearSettings, data: SparseData, out: Path) -> Result:
    """Fit unless the folder is finished, and return the result."""
    split_rows(settings, data)  # first, so that a bad split leaves no folder
    task = LinearTask(settings, data)
    return execute(task, task.lone_trial(out))


def run_linear(
    settings: LinearSettings, train: _Rows, scored: _Rows, out: Path | None, facts: dict[str, Any]
) -> Iterator[Line]:
    """Fit on the two parts that `split_rows` gives, yield the metrics, and fill `facts`."""
    options = {k: v for k, v in vars(settings).items() if k not in ("seed", "validation")}
    fitted = linear.fit(jax.random.key(settings.seed), *train, test=scored, **options)
    if out and not fitted.diverged:
        fitted.average.save(out / "model.npz")
    last = fitted.curve[-1] if fitted.curve else {"step": 0, "seconds": 0.0}
    facts.update(
        trained_on=len(train[1]),
        scored_on=len(scored[1]),
        learning_rate=fitted.learning_rate,
        learning_rate_at_edge=fitted.learning_rate_at_edge,
        features=fitted.features,
        draws=fitted.draws,
        seconds_per_step=last["seconds"] / max(last["step"], 1),
        **describe_environment(on_cpu=True),
    )
    name = "validation" if settings.validation else "test"
    for point in fitted.curve:
        # Times stay out of the metrics, so that a repeated run gives the same file.
        line = {key.replace("test", name): point[key] for key in point if key != "seconds"}
        yield line | {NOISE.key: fitted.noise}
    if fitted.diverged:
        yield {"step": last["step"] + 1, f"{name}_error": math.nan}


def split_rows(settings: LinearSettings, data: SparseData) -> tuple[_Rows, _Rows]:
    """Return (rows, labels) to train on, and to score on."""
    rows, labels = data.train.features, data.train.labels
    if not settings.validation:
        return (rows, labels), (data.test.features, data.test.labels)
    kept, held_out = split_indices(len(labels), settings.validation)
    if np.unique(labels[kept]).size < 2:
        raise InputError(
            f"Holding out {held_out.size} of {data.name}'s {len(labels)} training rows leaves "
            "fewer than two classes. Lower --validation."
        )
    return (rows[kept], labels[kept]), (rows[held_out], labels[held_out])
