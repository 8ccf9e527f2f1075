"""One run of SGD with dropout at one step size, and its learning curve."""

import itertools
import math
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from edropout.linear._examples import Coefficients, Examples, TrainingSet
from edropout.linear._masks import Masks
from edropout.linear._sgd import Descent

_BLOCKS_AHEAD = 2


@dataclass(frozen=True)
class Schedule:
    """Which examples are visited, and how often the run is scored.

    Blocks end with each group of `epochs_at_once`. Where they end decides the multinomial draws
    that a seed gives.
    """

    epochs: int
    evaluations: int
    shuffle: bool
    seed: tuple[int, ...]
    epochs_at_once: int = 1


@dataclass(frozen=True)
class Run:
    """The weights at the end of a run, and the curve up to its last finite point."""

    last: Coefficients
    average: Coefficients
    curve: list[dict[str, float]]
    diverged: bool


# Overflow is reported as divergence.
@np.errstate(over="ignore", invalid="ignore")
def train(
    data: TrainingSet,
    test: Examples | None,
    masks: Masks,
    schedule: Schedule,
    learning_rate: float,
) -> Run:
    """Run the schedule, stopping early if the weights or the loss stop being finite."""
    # Order and masks have a stream each, so that every arm sees the same order.
    order_rng, mask_rng = np.random.default_rng(schedule.seed).spawn(2)
    descent, examples = Descent(data, learning_rate), data.examples
    count = examples.targets.size
    curve: list[dict[str, float]] = []
    seconds = 0.0
    queue = np.empty(0, int)
    for stretch in _stretches(schedule.epochs * count, schedule.evaluations):
        started = time.perf_counter()
        while stretch:
            if not queue.size:
                epochs = np.tile(np.arange(count), (schedule.epochs_at_once, 1))
                queue = (order_rng.permuted(epochs, axis=1) if schedule.shuffle else epochs).ravel()
            order, queue = queue[:stretch], queue[stretch:]
            _visit(descent, examples, order, masks, mask_rng)
            stretch -= order.size
        seconds += time.perf_counter() - started

        last, average = descent.iterates()
        loss, error = examples.loss_and_error(examples.scores(average))
        if not (math.isfinite(loss) and all(np.isfinite(part).all() for part in average)):
            return Run(last, average, curve, diverged=True)
        point = {
            "step": descent.steps,
            "seconds": seconds,
            "train_loss": loss,
            "train_error": error,
        }
        if test is not None:
            point["test_error"] = test.loss_and_error(test.scores(average))[1]
            point["test_error_last"] = test.loss_and_error(test.scores(last))[1]
        curve.append(point)
    return Run(last, average, curve, diverged=False)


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
