"""The paper's two kinds of model as training functions for `compare`, and what a run costs."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax

from edropout.data import ImageData, SparseData
from edropout.paper._plans import BASELINE, MATCHED
from edropout.runs import About, Line, Request, Trial, defaults_of, save_checkpoint, with_changes
from edropout.training import (
    LinearSettings,
    OnStep,
    Settings,
    Trainer,
    network_problem,
    run,
    run_linear,
    split_rows,
)

_TIMED_SECONDS, _TIMED_CALLS = 5.0, 5

Watch = Callable[[str, int | None], contextlib.AbstractContextManager[OnStep]]
"""Given a run's label and steps, shows its progress."""


class Cost(NamedTuple):
    """Seconds to compile one arm, and for one run of each kind."""

    compiling: float
    tuning: float
    final: float


def settings_for(shared: Any, trial: Trial) -> Any:
    changes = {
        "dropout": BASELINE if trial.arm == MATCHED else trial.arm,
        "learning_rate": trial.settings["learning_rate"],
        "seed": trial.seed,
    }
    if getattr(trial.dropout.method, "scheme", None):
        changes["rate"] = trial.dropout.rate
    if trial.split == "test":
        changes["validation"] = 0.0
    return with_changes(shared, changes)


def request_for(kind: str, shared: Any, data: dict[str, Any], trial: Trial) -> Request:
    """The same as `edropout train` or `edropout linear` would store."""
    return Request(kind, vars(settings_for(shared, trial)), data, defaults_of(shared))


@dataclass(frozen=True)
class NetworkTask:
    settings: Settings
    data: ImageData
    about: About
    watch: Watch
    checkpoint_seconds: float

    def __call__(self, trial: Trial) -> Iterator[Line]:
        problem = network_problem(settings_for(self.settings, trial), self.data)
        interval = self.checkpoint_seconds
        with self.watch(str(trial), problem.steps) as on_step:
            yield from run(
                Trainer(problem),
                trial.folder,
                trial.facts,
                on_step=on_step,
                checkpoint_seconds=interval,
            )

    def cost(self, arm: str) -> Cost:
        """Time setting up, a few steps, scoring and saving."""
        settings = replace(self.settings, dropout=arm)

        def start() -> Trainer:
            trainer = Trainer(network_problem(settings, self.data))
            trainer.advance(1)
            jax.block_until_ready(trainer.score(0))
            return trainer

        first = _seconds(start)
        began, trainer = time.perf_counter(), start()
        setting_up = time.perf_counter() - began
        steps: list[float] = []
        # Timing goes on for a hundredth of a run, or a few seconds.
        while len(steps) < _TIMED_CALLS or (
            100 * trainer.step < settings.steps and sum(steps) < _TIMED_SECONDS
        ):
            before = trainer.step
            took = _seconds(lambda: trainer.advance(trainer.step + trainer.steps_per_call))
            steps.append(took / (trainer.step - before))
        scoring = min(_seconds(lambda: trainer.score(0)) for _ in range(3))
        scoring *= min(settings.evaluations, settings.steps) / trainer.scoring_starts.step
        with tempfile.TemporaryDirectory() as folder:
            saving = _seconds(
                lambda: save_checkpoint(Path(folder), trainer.snapshot(), {}, final=True)
            )
        training = statistics.median(steps) * settings.steps
        saves = 1 + min(training / max(self.checkpoint_seconds, 1e-9), settings.steps)
        common = setting_up + training + saving * saves
        tuning, final = len(trainer.problem.scored[1]), len(self.data.test.labels)
        # Each arm is compiled for the tuning runs' data, and again for the final runs'.
        return Cost(2 * (first - setting_up), common + scoring * tuning, common + scoring * final)


@dataclass(frozen=True)
class LinearTask:
    settings: LinearSettings
    data: SparseData
    about: About

    def __call__(self, trial: Trial) -> Iterator[Line]:
        settings = settings_for(self.settings, trial)
        return run_linear(settings, *split_rows(settings, self.data), trial.folder, trial.facts)

    def cost(self, arm: str) -> Cost:
        """Time one epoch. All arms share one compiled program, which this has then built."""
        epochs, evaluations = self.settings.epochs, self.settings.evaluations
        epoch = replace(
            self.settings,
            dropout=arm,
            learning_rate=0.01,
            epochs=1,
            evaluations=-(-evaluations // epochs),
        )
        parts = split_rows(epoch, self.data)
        tuning = epochs * min(
            _seconds(lambda: list(run_linear(epoch, *parts, None, {}))) for _ in range(2)
        )
        return Cost(0.0, tuning, tuning / (1 - epoch.validation))


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started
