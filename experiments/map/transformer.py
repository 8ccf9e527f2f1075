"""A small causal transformer that learns Shakespeare's characters from scratch."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from edropout.study import Metrics, Task
from edropout.training import make_train
from experiments.sources import obtain

# A run costs many of a perceptron's, so the step size is fixed and there are fewer seeds.
CHANGES: dict[str, Any] = {
    "grid": {"learning_rate": (0.005,), "rate": (0.05, 0.1, 0.2)},
    "seeds": 5,
    "repeat_ties": False,
}
_BLOCKS, _WIDTH, _HEADS, _CONTEXT = 2, 64, 4, 32
_STEPS, _TRAINING_ROWS, _SCORED_ROWS = 1200, 600, 500


class Transformer(nn.Module):
    """Written for Flax's own dropout, which acts on the embedding and on each branch."""

    characters: int

    @nn.compact
    def __call__(self, tokens: Array, train: bool) -> Array:
        def drop(x: Array) -> Array:
            return nn.Dropout(0.1, deterministic=not train)(x)

        positions = nn.Embed(_CONTEXT, _WIDTH)(jnp.arange(tokens.shape[1])[None])
        x = drop(nn.Embed(self.characters, _WIDTH)(tokens) + positions)
        causal = nn.make_causal_mask(tokens)
        for _ in range(_BLOCKS):
            x += drop(nn.MultiHeadAttention(_HEADS)(nn.LayerNorm()(x), mask=causal))
            x += drop(nn.Dense(_WIDTH)(nn.relu(nn.Dense(4 * _WIDTH)(nn.LayerNorm()(x)))))
        return nn.Dense(self.characters)(nn.LayerNorm()(x))


def cross_entropy(logits: Array, tokens: Array) -> tuple[Array, Array]:
    """As both the loss and the error, since a language model is judged by it."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, tokens)
    return losses, losses


def build(data_dir: Path | None) -> Task:
    text = np.frombuffer(obtain("shakespeare.txt", data_dir).read_bytes(), np.uint8)
    characters, tokens = np.unique(text, return_inverse=True)
    rows = np.resize(tokens.astype(np.int32), (len(tokens) // (_CONTEXT + 1), _CONTEXT + 1))
    return make_train(
        Transformer(len(characters)),
        (rows[:, :-1], rows[:, 1:]),
        _SCORED_ROWS / len(rows),
        optax.adamw,
        steps=_STEPS,
        batch_size=16,
        evaluations=8,
        validation=_SCORED_ROWS / len(rows),
        train_size=_TRAINING_ROWS,
        scores=cross_entropy,
        metrics=Metrics("loss"),
        early_stopping=True,
        # A batch's own moments would carry later characters into earlier masks.
        dropout_options={"momentum": 0.99},
    )
