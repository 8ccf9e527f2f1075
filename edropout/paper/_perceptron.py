"""A small network on a table of features, which the demo and the map of tasks both train."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import numpy as np
import optax
from jax import Array

from edropout.runs import Task
from edropout.training import make_train

Pair = tuple[np.ndarray, np.ndarray]
Transform = Callable[[np.ndarray], np.ndarray]
Features = Callable[[np.ndarray], Transform]
"""Fits a transform to the training rows."""

_WIDTH, _BATCH, _EVALUATIONS, _DECAY = 128, 64, 10, 1e-4


def centred(train: np.ndarray) -> Transform:
    mean = train.mean(0)
    return lambda x: x - mean


def principal_components(count: int, train: np.ndarray) -> Transform:
    mean = train.mean(0)
    directions = np.linalg.svd(train - mean, full_matrices=False)[2][:count]
    # The signs are arbitrary, and differ between linear algebra libraries.
    signs = np.sign(directions[np.arange(count), abs(directions).argmax(1)])
    return lambda x: (x - mean) @ directions.T * signs


def fit_features(stages: Sequence[Features], train: np.ndarray) -> Transform:
    """Fit each stage in turn, and then one factor, so that one grid of step sizes suits all."""
    transforms: list[Transform] = []

    def apply(x: np.ndarray, transform: Transform) -> np.ndarray:
        return np.asarray(transform(x), np.float32)

    for stage in (*stages, _rescaled):
        transforms.append(stage(train))
        train = apply(train, transforms[-1])
    return lambda x: functools.reduce(apply, transforms, x)


def _rescaled(train: np.ndarray) -> Transform:
    scale = np.sqrt(np.mean(np.square(train, dtype=float)))
    return lambda x: x / scale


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
    train: Pair,
    test: Pair | float,
    *,
    on_hidden: bool,
    steps: int,
    layer: Callable[[Any], nn.Module] = lambda dropout: dropout.linen(),
    **options: Any,
) -> Task:
    """Dropout acts on the input of one hidden layer, or on two hidden layers.

    The `options` go to `make_train`.
    """
    classes = int(train[1].max()) + 1

    def optimizer(learning_rate: float) -> optax.GradientTransformation:
        schedule = optax.cosine_decay_schedule(learning_rate, steps)
        return optax.chain(optax.add_decayed_weights(_DECAY), optax.sgd(schedule, momentum=0.9))

    return make_train(
        lambda dropout: _Perceptron(lambda: layer(dropout), classes, on_hidden),
        train,
        test,
        optimizer,
        steps=steps,
        batch_size=_BATCH,
        evaluations=_EVALUATIONS,
        **options,
    )
