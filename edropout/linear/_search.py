"""The classifier's training, and its search for a step size on held-out rows."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from edropout._arms import Arm
from edropout.linear._examples import Examples, TrainingSet
from edropout.linear._masks import plan_masks, takes_dense_rows
from edropout.linear._train import Run, Schedule, train

_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
_ROWS_AT_ONCE = 2**14
_STRIDE = 3.0
_FARTHEST = 10  # strides from the first guess
_WORTHWHILE = 1e-3  # the share by which a stride must lower the loss


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Every setting but the step size."""

    arm: Arm
    rate: float
    epochs: int
    intercept: bool
    seed: tuple[int, ...]


class Trainer:
    """Examples, made ready for runs at any step size."""

    def __init__(self, examples: Examples, recipe: Recipe) -> None:
        self.data = TrainingSet(examples, recipe.intercept, takes_dense_rows(recipe.arm))
        self._masks = plan_masks(recipe.arm, self.data, self.data.non_empty.size, recipe.rate, 0.0)
        at_once = min(recipe.epochs, math.ceil(_ROWS_AT_ONCE / examples.targets.size))
        self._schedule = Schedule(recipe.epochs, 1, True, recipe.seed, at_once)

    @property
    def natural_step(self) -> float:
        """The step size that moves a typical row's score by at most about 1."""
        return 1 / (self.data.squared_norm(self._masks.noise) or 1.0)

    def run(self, step_size: float) -> Run:
        return train(self.data, None, self._masks, self._schedule, step_size)


class BestStep(NamedTuple):
    """The least held-out loss, and the multiple of the natural step size that gives it."""

    loss: float
    multiple: float


def search(examples: Examples, recipe: Recipe) -> BestStep:
    """Find the step size with the least loss on held-out rows.

    The loss falls and then rises with the step size, so this walks downhill until it stops falling.
    """
    folds = []
    for kept, held_out in _splits(examples, recipe.seed):
        trainer = Trainer(examples.take(kept), recipe)
        folds.append((trainer, examples.take(held_out).on_columns(trainer.data.columns)))

    @functools.cache
    def loss(strides: int) -> float:
        total = 0.0
        for trainer, held_out in folds:
            run = trainer.run(trainer.natural_step * _STRIDE**strides)
            if run.diverged:
                return math.inf
            mean, _ = held_out.loss_and_error(held_out.scores(run.average))
            total += mean * held_out.importance.sum()
        return total

    best = 0
    for way in (-1, 1):
        while abs(best) < _FARTHEST and loss(best + way) < (1 - _WORTHWHILE) * loss(best):
            best += way
    return BestStep(loss(best), _STRIDE**best)


def _splits(examples: Examples, seed: tuple[int, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the rows to train on and to score, for as many stratified folds as a choice needs."""
    count = examples.targets.size
    order = np.random.default_rng(seed).permutation(count)
    folds = np.empty(count, int)
    folds[order[np.argsort(examples.targets[order], kind="stable")]] = np.arange(count) % _FOLDS
    needed = min(_FOLDS, count, math.ceil(_FOLDS * _ENOUGH_HELD_OUT / count))
    return [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(needed)
    ]
