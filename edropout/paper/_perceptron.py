"""A small network on a table of features, which the demo and the map of tasks both train."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
import optax
from jax import Array

from edropout.training import make_train

Pair = tuple[np.ndarray, np.ndarray]
_WIDTH, _BATCH, _EVALUATIONS, _DECAY = 128, 64, 10, 1e-4


class Splits(NamedTuple):
    """Features and labels. Tuning and final runs train on the same rows."""

    train: Pair
    validation: Pair
    test: Pair

    def mapped(self, change: Callable[[np.ndarray], Any]) -> "Splits":
        return Splits(*((np.asarray(change(x), np.float32), y) for x, y in self))

    def centred(self) -> "Splits":
        mean = self.train[0].mean(0)
        return self.mapped(lambda x: x - mean)

    def principal_components(self, count: int) -> "Splits":
        mean = self.train[0].mean(0)
        directions = np.linalg.svd(self.train[0] - mean, full_matrices=False)[2][:count]
        # The signs are arbitrary, and differ between linear algebra libraries.
        signs = np.sign(directions[np.arange(count), abs(directions).argmax(1)])
        return self.mapped(lambda x: (x - mean) @ directions.T * signs)

    def rescaled(self) -> "Splits":
        """One factor for all features, so that one grid of step sizes suits every task."""
        scale = np.sqrt(np.mean(np.square(self.train[0], dtype=float)))
        return self.mapped(lambda x: x / scale)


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


def perceptron_train(
    splits: Splits,
    *,
    on_hidden: bool,
    steps: int,
    layer: Callable[[Any], nn.Module] = lambda dropout: dropout.linen(),
) -> Callable[..., Any]:
    """A `train` with dropout on the input of one hidden layer, or on two hidden layers."""
    train, validation, test = splits.rescaled()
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
        validation=validation,
    )
