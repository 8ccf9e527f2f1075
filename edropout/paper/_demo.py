"""The demo: a small network on two made-up tables. The map of tasks shares it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
import optax
from jax import Array

from edropout import study
from edropout.runs import Task, Wording
from edropout.training import make_train

DEMO_TASKS = {
    "large-signal": "Made-up data whose large features carry the signal",
    "small-signal": "Made-up data whose small features carry the signal",
}
_STEPS, _SEEDS = 400, 10
_GRID = {"learning_rate": (0.03, 0.1, 0.3), "rate": (0.1, 0.3, 0.5)}
_WIDTH, _BATCH, _EVALUATIONS, _DECAY = 128, 64, 10, 1e-4


def rescaled(train: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Fit one factor for all the features, so that one grid of step sizes suits any table."""
    scale = np.sqrt(np.mean(np.square(train, dtype=float)))
    return lambda x: np.asarray(x / scale, np.float32)


class _Perceptron(nn.Module):
    layer: Callable[[], nn.Module]
    classes: int
    on_hidden: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.on_hidden:
            for _ in range(2):
                x = self.layer()(nn.relu(nn.Dense(_WIDTH)(x)))
        else:
            x = nn.relu(nn.Dense(_WIDTH)(self.layer()(x)))
        return nn.Dense(self.classes)(x)


def perceptron_task(
    train: Any, test: float, *, on_hidden: bool, steps: int, **options: Any
) -> Task:
    """Dropout acts on the input of one hidden layer, or on two hidden layers.

    The `options` go to `make_train`.
    """
    classes = int(train[1].max()) + 1

    def optimizer(learning_rate: float) -> optax.GradientTransformation:
        schedule = optax.cosine_decay_schedule(learning_rate, steps)
        return optax.chain(optax.add_decayed_weights(_DECAY), optax.sgd(schedule, momentum=0.9))

    return make_train(
        lambda dropout: _Perceptron(dropout.linen, classes, on_hidden),
        train,
        test,
        optimizer,
        steps=steps,
        batch_size=_BATCH,
        evaluations=_EVALUATIONS,
        **options,
    )


def run_demo_task(out: Path, name: str) -> None:
    """Of 64 features, 8 tell the class. Each seed trains on so few rows that dropout matters."""
    random = np.random.default_rng(0)
    y, x = random.integers(4, size=6000), random.normal(size=(6000, 64))
    x[:, :8] += random.normal(size=(4, 8))[y]
    signal, noise = (1, 0.5) if name == "large-signal" else (0.3, 1)
    task = perceptron_task(
        (x * np.where(np.arange(64) < 8, signal, noise), y),
        0.3,
        on_hidden=False,
        steps=_STEPS,
        validation=0.3,
        train_size=128,
        preprocess=rescaled,
    )
    task.wording = Wording(DEMO_TASKS[name])
    study.compare(
        task,
        arms=("standard", "evolutional"),
        grid=_GRID,
        seeds=_SEEDS,
        version="demo",  # its code is ours, so an upgrade resumes it
        out=out / "sets" / name,
        progress=False,
    )
