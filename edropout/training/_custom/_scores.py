"""The default loss and error: for classes if the targets are integers, and otherwise squares."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from edropout._errors import InputError
from edropout.runs import Metrics
from edropout.training._step import Counted, Scores, classification_scores
from edropout.training._trainer import Pair


def default_scores(pairs: Sequence[Pair], counted: Counted | None) -> tuple[Scores, Metrics]:
    """`pairs` are all of the data, the training set first."""
    if not np.issubdtype(pairs[0][1].dtype, np.integer):
        return _squared_errors, Metrics("squared error")
    labels = np.concatenate([_real_labels(x, y, counted) for x, y in pairs])
    if not labels.size:
        raise InputError("where leaves no target at all. Mark real ones as True.")
    if labels.min() < 0:
        raise InputError(
            f"Labels must run from 0, but y holds {labels.min()}. Encode them. If that marks "
            "padding, pass where=lambda x, y: y >= 0."
        )
    is_one_hot = labels.max() == 1 and all(
        y.ndim > 1 and y.shape[-1] > 1 and (y.sum(-1) <= 1).all() and (counted or y.any(-1).all())
        for _, y in pairs
    )
    scores = _ClassScores(int(labels.max()) + 1, bool(is_one_hot))
    return scores, Metrics("error rate", percent=True)


def _real_labels(x: object, y: np.ndarray, counted: Counted | None) -> np.ndarray:
    if counted is None:
        return y.ravel()
    real = np.asarray(counted(x, y), bool)
    if real.shape != y.shape[: real.ndim] or not real.ndim:
        raise InputError(f"where must give y's shape, {y.shape}, but it gives {real.shape}.")
    return y[real].ravel()


@dataclass(frozen=True)
class _ClassScores:
    """The outputs' shape tells a label for each token from a column of labels and from one-hot."""

    classes: int
    may_be_one_hot: bool

    def __call__(self, logits: Array, y: Array) -> tuple[Array, Array]:
        positions, outputs = logits.shape[:-1], logits.shape[-1]
        if y.shape == logits.shape and self.may_be_one_hot:
            return classification_scores(logits, y.argmax(-1))
        if y.shape not in (positions, (*positions, 1)):
            raise InputError(
                f"y has rows of shape {y.shape[1:]}, and the outputs {logits.shape[1:]}. Integer y "
                "must hold a label for each row of outputs, or be one-hot. For anything else, "
                "pass y as floats, or pass scores."
            )
        if outputs < max(self.classes, 2):
            raise InputError(
                f"The labels run up to {self.classes - 1}, but the model has {outputs} "
                "outputs. Give it one for each class, or pass scores."
            )
        # Padding may hold any label, and one out of range would make the gradient NaN.
        return classification_scores(logits, jnp.clip(y.reshape(positions), 0, outputs - 1))


def _squared_errors(outputs: Array, targets: Array) -> tuple[Array, Array]:
    if outputs.size != targets.size:
        raise InputError(
            f"y is real, so the loss is the squared error, but the outputs have shape "
            f"{outputs.shape} and y {targets.shape}. For classes, pass y as integers."
        )
    squares = (outputs.reshape(targets.shape) - targets) ** 2
    return squares, squares
