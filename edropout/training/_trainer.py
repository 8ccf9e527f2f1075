"""A problem on the devices: its data, its batches and its state. It knows nothing of files."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import serialization
from jax import Array

from edropout._errors import InputError
from edropout.runs import Line
from edropout.training._layout import quick_compilation
from edropout.training._models import nnx_class
from edropout.training._step import ORDER, PADDING, Flat, Inputs, Learner, State, key_for

_STEPS_PER_LOOP = 200
_ROWS_SHUFFLED_AT_ONCE = 2**15
# Scoring takes at most so many rows at once on each device, and so many training batches. A small
# batch is a sign that the examples are large.
_SCORED_ON_A_CPU, _SCORED_ON_AN_ACCELERATOR = (128, 2), (1024, 8)

Pair = tuple[Any, np.ndarray]
"""Examples, as a pytree of arrays, and their targets."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that decides a run.

    Attributes:
        constants: the learner's traced arguments, such as the step size.
        prefix: goes before "loss" and "error" in the metrics.
        describe: more metrics, from the second moments of the dropout's input.
        kept: what a checkpoint must also hold for the model to be used later.
        stop_on: for early stopping. The run's scores are those at its least error on this data.
        capacity: the rows to pad the training data and the scored data to. Problems with the same
            learner and capacity share their compiled programs.
    """

    learner: Learner
    train: Pair
    scored: Pair
    seed: int
    steps: int
    evaluations: int
    constants: Mapping[str, Any]
    prefix: str = ""
    describe: Callable[[np.ndarray], Line] = lambda moments: {}
    kept: Mapping[str, Any] = field(default_factory=dict)
    stop_on: Pair | None = None
    capacity: tuple[int, int] = (0, 0)

    def __post_init__(self) -> None:
        devices, batch_size = len(self.learner.layout.devices), self.learner.batch_size
        if batch_size % devices:
            raise InputError(
                f"A batch of {batch_size} does not divide among {devices} devices. "
                f"Use --batch-size {math.ceil(batch_size / devices) * devices}."
            )


class _HeldOut(NamedTuple):
    """Data to score, and its rows in batches. Both are on the devices."""

    inputs: Inputs
    batches: list[Any]


class Trainer:
    """Trains step by step."""

    def __init__(self, problem: Problem) -> None:
        learner = problem.learner
        self.problem, self.layout, self._programs = problem, learner.layout, learner.programs
        devices, on_cpu = len(self.layout.devices), self.layout.devices[0].platform == "cpu"
        self.steps_per_call = _STEPS_PER_LOOP if learner.loops_on_cpu or not on_cpu else 1
        most_rows, most_batches = _SCORED_ON_A_CPU if on_cpu else _SCORED_ON_AN_ACCELERATOR
        self.scored_at_once = devices * min(
            most_rows,
            most_batches * learner.batch_size // devices,
            math.ceil(max(len(problem.scored[1]), problem.capacity[1]) / devices),
        )
        self._seed_and_constants = self.layout.to_devices(
            (np.int32(problem.seed), problem.constants)
        )
        self.inputs = self._inputs(problem.train, problem.capacity[0])
        self._scored = self._stop_on = self._held_out(problem.scored)
        if problem.stop_on is not None and problem.stop_on is not problem.scored:
            self._stop_on = self._held_out(problem.stop_on)
        self._batches = Batches(problem.seed, len(problem.train[1]), learner.batch_size)
        self.state = self._programs.initial_state(self.inputs)
        self.step = 0

    def snapshot(self) -> dict[str, Any]:
        """The state, as nested dicts of NumPy arrays."""
        return serialization.to_state_dict(_storable(self.layout.to_host(self.state)))

    def restore(self, snapshot: dict[str, Any]) -> None:
        state = serialization.from_state_dict(_storable(self.state), snapshot)
        state = jax.tree.unflatten(jax.tree.structure(self.state), jax.tree.leaves(state))
        self.state = self.layout.to_devices(state)
        self.step = int(snapshot["step"])

    def advance(self, until: int) -> int:
        """Take at least one step toward `until`. Return the first step that diverged, or 0."""
        batches = self._batches.starting_at(self.step, min(until - self.step, self.steps_per_call))
        if self.steps_per_call == 1:
            rows = self.layout.to_devices(batches[0])
            self.state = self._programs.step(self.state, self.inputs, rows)
        else:
            schedule = _padded(batches, self.steps_per_call), np.int32(len(batches))
            on_devices = self.layout.to_devices(schedule)
            self.state = self._programs.steps(self.state, self.inputs, *on_devices)
        self.step += len(batches)
        return int(self.layout.to_host(self.state.diverged_at))

    def evaluate(self, previous: Line | None) -> Line | None:
        """Return a line of metrics and start a new training average. None means not finite."""
        scores = self._scores(self._stop_on)
        if scores and self.problem.stop_on is not None:
            scores = self._at_best_step(scores, previous)
        if not scores:
            return None
        steps = self.step - (previous["step"] if previous else 0)
        loss, error = self.layout.to_host(self.state.totals).astype(float) / steps
        self.state = self.state._replace(totals=self.layout.to_devices(np.zeros(2, np.float32)))
        return {"step": self.step, "train_loss": float(loss), "train_error": float(error), **scores}

    def score_one_batch(self) -> Any:
        """Start scoring, for those who time it."""
        return self._programs.score(self.state, self._scored.inputs, self._scored.batches[0])

    def _scores(self, data: _HeldOut) -> Line | None:
        parts = [self._programs.score(self.state, data.inputs, rows) for rows in data.batches]
        (loss, error, count), squares = (
            np.sum(part, 0, float) for part in zip(*self.layout.to_host(parts), strict=True)
        )
        if not np.isfinite([loss, error, *squares]).all():
            return None
        if not count:
            raise InputError("where leaves none of the scored targets. Mark real ones as True.")
        prefix = self.problem.prefix
        means = {f"{prefix}loss": float(loss / count), f"{prefix}error": float(error / count)}
        return {**means, **self.problem.describe(squares / count)}

    def _at_best_step(self, watched: Line, previous: Line | None) -> Line | None:
        """The scores at the step with the least validation error so far."""
        error = watched[f"{self.problem.prefix}error"]
        if previous and previous["best_validation_error"] <= error:
            best = {
                name: previous[name] for name in (*watched, "best_step", "best_validation_error")
            }
        else:
            scores = watched if self._scored is self._stop_on else self._scores(self._scored)
            if not scores:
                return None
            best = {**scores, "best_step": self.step, "best_validation_error": error}
        return best | {"validation_error": error}

    def _inputs(self, pair: Pair, capacity: int) -> Inputs:
        flat = jax.tree.map(lambda leaf: Flat.of(_padded(leaf, capacity)), (*pair,))
        x, y = self.layout.to_devices(flat)
        return Inputs(x, y, *self._seed_and_constants)

    def _held_out(self, pair: Pair) -> _HeldOut:
        count, size = len(pair[1]), self.scored_at_once
        rows = np.arange(math.ceil(count / size) * size, dtype=np.int32)
        batches = list(np.where(rows < count, rows, np.int32(PADDING)).reshape(-1, size))
        inputs = self._inputs(pair, self.problem.capacity[1])
        return _HeldOut(inputs, self.layout.to_devices(batches))


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    if len(array) >= rows:
        return array
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])


def _storable(state: State) -> State:
    """Stored as a list, the optimizer's state does not depend on how Optax nests it."""
    if isinstance(state.params, nnx_class("State")):
        from flax import nnx

        state = state._replace(params=nnx.to_pure_dict(state.params))
    return state._replace(opt_state=jax.tree.leaves(state.opt_state))


class Batches:
    """Which rows each step trains on. They follow from the seed and the step alone.

    Each epoch is shuffled anew, and the rows that fill no batch sit that epoch out.
    """

    def __init__(self, seed: int, rows: int, batch_size: int) -> None:
        self._seed, self._rows, self._batch_size = seed, rows, batch_size
        self._per_epoch = rows // batch_size
        # Small data has many epochs shuffled in one call, so that one call can train on them all.
        self._epochs = max(1, _ROWS_SHUFFLED_AT_ONCE // rows)
        self._block: int | None = None

    def starting_at(self, step: int, most: int) -> np.ndarray:
        """A row of indices for each of the next steps: at least one, and at most `most`."""
        block, position = divmod(step, self._epochs * self._per_epoch)
        if block != self._block:
            orders = _orders(self._seed, block * self._epochs, self._epochs, self._rows)
            used = orders[:, : self._per_epoch * self._batch_size]
            self._block, self._batches = block, used.reshape(-1, self._batch_size)
        return self._batches[position : position + most]


@functools.lru_cache(maxsize=4)  # a study's runs with one seed follow one another
def _orders(seed: int, first_epoch: int, epochs: int, rows: int) -> np.ndarray:
    numbers = np.arange(first_epoch, first_epoch + epochs, dtype=np.int32)
    return np.asarray(_shuffler(rows)(np.int32(seed), numbers), np.int32)


@functools.lru_cache(maxsize=16)
def _shuffler(rows: int) -> Callable[..., Array]:
    def order(seed: Array, epoch: Array) -> Array:
        return jax.random.permutation(jax.random.fold_in(key_for(seed, ORDER), epoch), rows)

    options = quick_compilation(jax.local_devices()[0])
    return jax.jit(jax.vmap(order, (None, 0)), compiler_options=options)
