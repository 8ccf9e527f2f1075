"""A problem on the devices: its data and its state. It knows nothing of files."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from flax import serialization

from edropout._errors import InputError
from edropout.runs import Line
from edropout.training._step import Inputs, Learner, State

_STEPS_PER_LOOP = 200
_SCORED_PER_DEVICE = {True: 128, False: 1024}


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that decides a run.

    Attributes:
        train, scored: pairs of examples and targets.
        constants: the learner's traced arguments, such as the step size.
        prefix: goes before "loss" and "error" in the metrics.
        describe: more metrics, from the second moments of the dropout's input.
        kept: what a checkpoint must also hold for the model to be used later.
    """

    learner: Learner
    train: tuple[np.ndarray, np.ndarray]
    scored: tuple[np.ndarray, np.ndarray]
    seed: int
    steps: int
    evaluations: int
    constants: Mapping[str, Any]
    prefix: str = ""
    describe: Callable[[np.ndarray], Line] = lambda moments: {}
    kept: Mapping[str, Any] = field(default_factory=dict)


class Trainer:
    """Trains step by step."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.layout = problem, problem.learner.layout
        count, batch_size = len(self.layout.devices), problem.learner.batch_size
        if batch_size % count:
            raise InputError(
                f"A batch of {batch_size} does not divide among {count} devices. "
                f"Use --batch-size {math.ceil(batch_size / count) * count}."
            )
        on_cpu = self.layout.devices[0].platform == "cpu"
        self.steps_per_call = _STEPS_PER_LOOP if problem.learner.loops_on_cpu or not on_cpu else 1
        self._scored_at_once = count * min(
            _SCORED_PER_DEVICE[on_cpu], math.ceil(len(problem.scored[1]) / count)
        )
        self._programs = problem.learner.programs
        self.inputs, self._scored = (
            Inputs(*self.layout.to_devices((*pair, np.int32(problem.seed), problem.constants)))
            for pair in (problem.train, problem.scored)
        )
        self.state = self._programs.initial_state(self.inputs)
        self.step = 0
        self._epoch = -1

    def snapshot(self) -> dict[str, Any]:
        """The state, as nested dicts of NumPy arrays."""
        return serialization.to_state_dict(_flat_optimizer(self.layout.to_host(self.state)))

    def restore(self, snapshot: dict[str, Any]) -> None:
        state = serialization.from_state_dict(_flat_optimizer(self.state), snapshot)
        opt_state = jax.tree.unflatten(jax.tree.structure(self.state.opt_state), state.opt_state)
        self.state = self.layout.to_devices(state._replace(opt_state=opt_state))
        self.step = int(snapshot["step"])

    def advance(self, until: int) -> int:
        """Take at least one step toward `until`. Return the first step that diverged, or 0."""
        per_epoch = len(self.problem.train[1]) // self.problem.learner.batch_size
        epoch, position = divmod(self.step, per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._batches = self._programs.shuffle(self.inputs, self._number(epoch))
        count = min(until - self.step, per_epoch - position, self.steps_per_call)
        arguments = (self.state, self.inputs, self._batches)
        if self.steps_per_call == 1:
            self.state = self._programs.step(*arguments)
        else:
            self.state = self._programs.steps(*arguments, self._number(count))
        self.step += count
        return int(self.layout.to_host(self.state.diverged_at))

    def evaluate(self, last_evaluated: int) -> Line | None:
        """Return a line of metrics and start a new training average; None if it is not finite."""
        count, prefix = len(self.problem.scored[1]), self.problem.prefix
        sums = self.layout.to_host([self.score(start) for start in self.scoring_starts])
        (loss, error), moments = (
            np.sum(part, 0, float) / count for part in zip(*sums, strict=True)
        )
        if not np.isfinite([loss, error, *moments]).all():
            return None
        totals = self.layout.to_host(self.state.totals).astype(float) / (self.step - last_evaluated)
        self.state = self.state._replace(totals=self.layout.to_devices(np.zeros(2, np.float32)))
        return {
            "step": self.step,
            "train_loss": float(totals[0]),
            "train_error": float(totals[1]),
            f"{prefix}loss": float(loss),
            f"{prefix}error": float(error),
            **self.problem.describe(moments),
        }

    @property
    def scoring_starts(self) -> range:
        return range(0, len(self.problem.scored[1]), self._scored_at_once)

    def score(self, start: int) -> Any:
        """Start scoring one batch of the held-out examples."""
        indices = np.arange(start, start + self._scored_at_once, dtype=np.int32)
        return self._programs.score(self.state, self._scored, self.layout.to_devices(indices))

    def _number(self, value: int) -> Any:
        return self.layout.to_devices(np.int32(value))


def _flat_optimizer(state: State) -> State:
    """Stored as a list, the optimizer's state does not depend on how Optax nests it."""
    return state._replace(opt_state=jax.tree.leaves(state.opt_state))
