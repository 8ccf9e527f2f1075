"""What a run of a study costs, from timing a little of it."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax

from edropout.training import (
    LinearTask,
    NetworkTask,
    Trainer,
    network_problem,
    run_linear,
    split_rows,
)

_TIMED_SECONDS, _TIMED_CALLS = 5.0, 5


class Cost(NamedTuple):
    """Seconds to compile one arm, and for one run of each kind."""

    compiling: float
    tuning: float
    final: float


def cost_of(task: NetworkTask | LinearTask, arm: str) -> Cost:
    return _network_cost(task, arm) if isinstance(task, NetworkTask) else _linear_cost(task, arm)


def _network_cost(task: NetworkTask, arm: str) -> Cost:
    """Time setting up, a few steps and scoring. Checkpoints are taken to be too rare to count."""
    settings = replace(task.settings, dropout=arm)

    def start() -> Trainer:
        trainer = Trainer(network_problem(settings, task.data))
        trainer.advance(1)
        jax.block_until_ready(trainer.score_one_batch())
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
    scoring = min(_seconds(trainer.score_one_batch) for _ in range(3))
    scoring *= min(settings.evaluations, settings.steps) / trainer.scored_at_once
    common = setting_up + statistics.median(steps) * settings.steps
    tuning, final = len(trainer.problem.scored[1]), len(task.data.test.labels)
    # Each arm is compiled for the tuning runs' data, and again for the final runs'.
    compiling = (2 if settings.validation else 1) * (first - setting_up)
    return Cost(compiling, common + scoring * tuning, common + scoring * final)


def _linear_cost(task: LinearTask, arm: str) -> Cost:
    """Time one epoch. All arms share one compiled program, which this has then built."""
    epochs = task.settings.steps / len(task.data.train.labels) or task.settings.epochs
    epoch = replace(
        task.settings,
        dropout=arm,
        learning_rate=0.01,
        epochs=1,
        steps=0,
        evaluations=math.ceil(task.settings.evaluations / epochs),
    )
    parts = split_rows(epoch, task.data)
    tuning = epochs * min(
        _seconds(lambda: list(run_linear(epoch, *parts, None, {}))) for _ in range(2)
    )
    return Cost(0.0, tuning, tuning / (1 - epoch.validation))


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started
