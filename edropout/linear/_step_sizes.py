"""The ways in which `fit` settles its step size."""

import dataclasses
import math
import statistics
from collections.abc import Callable

import numpy as np

from edropout import theory
from edropout.linear._examples import Examples, TrainingSet
from edropout.linear._masks import Masks
from edropout.linear._train import Schedule, train

LEARNING_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
"""The step sizes that `learning_rate="auto"` tries."""

GRIDS = {"auto": LEARNING_RATES, "paper": (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1)}

_VALIDATION_SHARE = 0.2


def best_on_held_out_rows(
    examples: Examples,
    intercept: bool,
    masks_for: Callable[[TrainingSet], Masks],
    schedule: Schedule,
) -> float:
    """Return the step size whose averaged iterate errs least on held-out rows; loss breaks ties."""
    order = np.random.default_rng(schedule.seed).permutation(examples.targets.size)
    held_out, kept = np.split(order, [max(1, round(_VALIDATION_SHARE * order.size))])
    data = TrainingSet(examples.take(np.sort(kept)), intercept)
    validation = examples.take(held_out).on_columns(data.columns)
    masks, schedule = masks_for(data), dataclasses.replace(schedule, evaluations=1)

    def error_and_loss(step_size: float) -> tuple[float, float]:
        run = train(data, None, masks, schedule, step_size)
        if run.diverged:
            return math.inf, math.inf
        return validation.loss_and_error(validation.scores(run.average))[::-1]

    return min(LEARNING_RATES, key=error_and_loss)


def fastest_in_training(data: TrainingSet, masks: Masks, schedule: Schedule) -> float:
    """Return the paper's step size with the least mean training error along the curve.

    The loss breaks ties.
    """

    def error_and_loss(step_size: float) -> tuple[float, ...]:
        run = train(data, None, masks, schedule, step_size)
        if run.diverged:
            return math.inf, math.inf
        names = "train_error", "train_loss"
        return tuple(statistics.fmean(point[name] for point in run.curve) for name in names)

    return min(GRIDS["paper"], key=error_and_loss)


def by_the_theorem(data: TrainingSet, masks: Masks, radius: float, epochs: int) -> float:
    # In units of B, whose square may be out of float32's range.
    step_size = theory.step_size(radius, 1.0, epochs * data.examples.targets.size)
    return float(step_size) / math.sqrt(data.squared_norm(masks.noise))
