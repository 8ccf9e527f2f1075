"""Time a training step of the paper's networks."""

import statistics
import time
from dataclasses import replace

import numpy as np

from edropout.data import ImageData, Split
from edropout.paper import RECIPES
from edropout.training import Trainer, network_problem

_IMAGES, _TIMED_CALLS = 1024, 7


def seconds_per_step(recipe: str, dtype: str = "auto") -> float:
    """The median time of a whole step on the default devices, on made-up images."""
    # With so small a step size, no unit dies and no number overflows.
    settings = replace(RECIPES[recipe], dtype=dtype, learning_rate=1e-4)
    side, channels = settings.image_size, 1 if recipe == "mnist" else 3
    classes, rng = 100 if recipe == "cifar100" else 10, np.random.default_rng(0)
    images = rng.integers(0, 256, (_IMAGES, side, side, channels), np.uint8)
    split = Split(images, rng.integers(0, classes, _IMAGES, np.int32))
    trainer = Trainer(network_problem(settings, ImageData("made-up", split, split, classes, {})))

    def timed_call() -> float:
        first, started = trainer.step, time.perf_counter()
        if diverged_at := trainer.advance(first + trainer.steps_per_call):
            raise FloatingPointError(f"The {recipe} network diverged at step {diverged_at}.")
        return (time.perf_counter() - started) / (trainer.step - first)

    timed_call()  # this one compiles
    return statistics.median(timed_call() for _ in range(_TIMED_CALLS))
