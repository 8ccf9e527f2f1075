"""Runs of SGD with dropout, and the rules that pick a step size from them."""

import functools
import itertools
import math
import statistics
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from edropout import theory
from edropout._arms import Arm
from edropout.linear._examples import Coefficients, Examples, TrainingSet
from edropout.linear._masks import Masks, law_of, plan_masks
from edropout.linear._sgd import Descent

LEARNING_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
"""The step sizes that `learning_rate="auto"` tries."""

PAPERS_LEARNING_RATES = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1)

_BLOCKS_AHEAD = 2
_ROWS_AT_ONCE = 2**14
_VALIDATION_SHARE = 0.2
_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
_STRIDE = 3.0
_FARTHEST = 10  # strides from the first guess
_WORTHWHILE = 1e-3  # the share by which a stride must lower the loss


@dataclass(frozen=True)
class Options:
    """Every setting but the step size. `fit` explains most of them.

    With `in_bulk`, dense rows stay dense and a small set's epochs share a block. That is faster,
    but a seed then gives other numbers. `intercept_boost` is added to the square of the
    intercept's constant feature.
    """

    arm: Arm
    rate: float
    epochs: int | Fraction
    intercept: bool
    seed: tuple[int, ...]
    smoothing: float = 0.0
    features: int | None = None
    shuffle: bool = True
    evaluations: int = 1
    in_bulk: bool = False
    intercept_boost: float = 0.0


@dataclass(frozen=True)
class Run:
    """The weights at the end of a run, and the curve up to its last finite point."""

    last: Coefficients
    average: Coefficients
    curve: list[dict[str, float]]
    diverged: bool


class Solver:
    """Examples, made ready for runs at any step size."""

    def __init__(self, examples: Examples, options: Options) -> None:
        self.options = options
        law = law_of(options.arm)
        may_stay_dense = options.in_bulk and not (law and law.is_multinomial)
        self.data = TrainingSet(examples, options.intercept, may_stay_dense)
        self.data.intercept_square += options.intercept_boost
        self.features = int(options.features or self.data.non_empty.size)
        self.steps = math.ceil(options.epochs * examples.targets.size)

    @functools.cached_property
    def masks(self) -> Masks:
        options = self.options
        return plan_masks(options.arm, self.data, self.features, options.rate, options.smoothing)

    @property
    def natural_step(self) -> float:
        """The step size that moves a typical row's score by at most about 1."""
        return 1 / (self.data.squared_norm(self.masks.noise) or 1.0)

    @np.errstate(over="ignore", invalid="ignore")  # overflow is reported as divergence
    def run(self, step_size: float, test: Examples | None = None) -> Run:
        """Train from the start, stopping early if the weights or the loss stop being finite."""
        options, examples = self.options, self.data.examples
        # Order and masks have a stream each, so that every arm sees the same order.
        order_rng, mask_rng = np.random.default_rng(options.seed).spawn(2)
        descent = Descent(self.data, step_size)
        test = test and test.on_columns(self.data.columns)
        curve: list[dict[str, float]] = []
        seconds = 0.0
        queue = np.empty(0, int)
        for stretch in _stretches(self.steps, options.evaluations):
            started = time.perf_counter()
            while stretch:
                queue = queue if queue.size else self._next_epochs(order_rng)
                order, queue = queue[:stretch], queue[stretch:]
                _visit(descent, examples, order, self.masks, mask_rng)
                stretch -= order.size
            seconds += time.perf_counter() - started

            last, average = descent.iterates()
            loss, error = examples.loss_and_error(average)
            if not (math.isfinite(loss) and all(np.isfinite(part).all() for part in average)):
                return Run(last, average, curve, diverged=True)
            point = {
                "step": descent.steps,
                "seconds": seconds,
                "train_loss": loss,
                "train_error": error,
            }
            if test is not None:
                point["test_error"] = test.loss_and_error(average)[1]
                point["test_error_last"] = test.loss_and_error(last)[1]
            curve.append(point)
        return Run(last, average, curve, diverged=False)

    def _next_epochs(self, rng: np.random.Generator) -> np.ndarray:
        options, count = self.options, self.data.examples.targets.size
        at_once = math.ceil(min(self.steps, _ROWS_AT_ONCE) / count) if options.in_bulk else 1
        epochs = np.tile(np.arange(count), (at_once, 1))
        return (rng.permuted(epochs, axis=1) if options.shuffle else epochs).ravel()


def _visit(
    descent: Descent, examples: Examples, order: np.ndarray, masks: Masks, rng: np.random.Generator
) -> None:
    """Step through `order`.

    Masks do not depend on the weights, so a second thread draws them ahead. That is half of the
    work. A third thread was slower on two cores.
    """
    waiting: deque[tuple[Examples, Future[np.ndarray]]] = deque()

    def take_the_oldest_block() -> None:
        part, masked = waiting.popleft()
        descent.advance(descent.pack(part, masked.result()))

    with ThreadPoolExecutor(1, initializer=np.seterr, initargs=("ignore",)) as worker:
        for part in map(examples.take, descent.blocks(order)):
            masked = worker.submit(masks.apply, rng, part.rows, masks.means_at(part.rows))
            waiting.append((part, masked))
            if len(waiting) > _BLOCKS_AHEAD:
                take_the_oldest_block()
        while waiting:
            take_the_oldest_block()


def _stretches(steps: int, evaluations: int) -> list[int]:
    """Return the number of steps before each evaluation, as even as they can be."""
    parts = min(steps, evaluations)
    stops = [steps * part // parts for part in range(parts + 1)]
    return [stop - start for start, stop in itertools.pairwise(stops)]


class _Fold:
    """Trains on all the examples but some, and scores a step size on those."""

    def __init__(self, examples: Examples, held_out: np.ndarray, options: Options) -> None:
        kept = np.delete(np.arange(examples.targets.size), held_out)
        self.solver = Solver(examples.take(kept), replace(options, evaluations=1))
        self.held_out = examples.take(held_out).on_columns(self.solver.data.columns)

    def loss_and_error(self, step_size: float) -> tuple[float, float]:
        run = self.solver.run(step_size)
        return (math.inf, math.inf) if run.diverged else self.held_out.loss_and_error(run.average)


def least_held_out_error(solver: Solver) -> float:
    """Return the one of `LEARNING_RATES` that errs least on a random fifth; loss breaks ties."""
    examples = solver.data.examples
    order = np.random.default_rng(solver.options.seed).permutation(examples.targets.size)
    fold = _Fold(examples, order[: max(1, round(_VALIDATION_SHARE * order.size))], solver.options)
    return min(LEARNING_RATES, key=lambda step_size: fold.loss_and_error(step_size)[::-1])


def least_held_out_loss(
    examples: Examples, options: Options, guess: float = 1.0
) -> tuple[float, float]:
    """Return the least loss on held-out rows, and the multiple of the natural step that gives it.

    The loss falls and then rises with the step size, so this walks downhill from `guess`.
    """
    folds = [_Fold(examples, rows, options) for rows in _stratified_folds(examples, options.seed)]

    @functools.cache
    def loss(strides: int) -> float:
        total = 0.0
        for fold in folds:
            mean, _ = fold.loss_and_error(fold.solver.natural_step * guess * _STRIDE**strides)
            total += mean * fold.held_out.importance.sum()
        return total

    best = 0
    for way in (-1, 1):
        while abs(best) < _FARTHEST and loss(best + way) < (1 - _WORTHWHILE) * loss(best):
            best += way
    return loss(best), guess * _STRIDE**best


def _stratified_folds(examples: Examples, seed: tuple[int, ...]) -> list[np.ndarray]:
    """Return the rows to hold out, for as many folds as a choice needs."""
    count = examples.targets.size
    order = np.random.default_rng(seed).permutation(count)
    folds = np.empty(count, int)
    folds[order[np.argsort(examples.targets[order], kind="stable")]] = np.arange(count) % _FOLDS
    needed = min(_FOLDS, count, math.ceil(_FOLDS * _ENOUGH_HELD_OUT / count))
    return [np.flatnonzero(folds == fold) for fold in range(needed)]


def fastest_in_training(solver: Solver) -> float:
    """Return the paper's step size with the least mean training error along the curve.

    The loss breaks ties.
    """

    def error_and_loss(step_size: float) -> tuple[float, ...]:
        run = solver.run(step_size)
        if run.diverged:
            return math.inf, math.inf
        names = "train_error", "train_loss"
        return tuple(statistics.fmean(point[name] for point in run.curve) for name in names)

    return min(PAPERS_LEARNING_RATES, key=error_and_loss)


def by_the_theorem(solver: Solver, radius: float) -> float:
    # In units of B, whose square may be out of float32's range.
    step_size = float(theory.step_size(radius, 1.0, solver.steps))
    return step_size / math.sqrt(solver.data.squared_norm(solver.masks.noise))
