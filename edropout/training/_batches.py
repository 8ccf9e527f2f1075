"""Which rows each step trains on. They follow from the seed and the step alone."""

import functools

import jax
import numpy as np
from jax import Array

from edropout.training._step import ORDER, key_for

_ROWS_SHUFFLED_AT_ONCE = 2**15


class Batches:
    """Each epoch is shuffled anew, and the rows that fill no batch sit that epoch out."""

    def __init__(self, seed: int, rows: int, batch_size: int) -> None:
        self._seed, self._rows, self._batch_size = np.int32(seed), rows, batch_size
        self._per_epoch = rows // batch_size
        # Small data has many epochs shuffled in one call, so that one call can train on them all.
        self._epochs = max(1, _ROWS_SHUFFLED_AT_ONCE // rows)
        self._block: int | None = None

    def starting_at(self, step: int, most: int) -> np.ndarray:
        """A row of indices for each of the next steps: at least one, and at most `most`."""
        block, position = divmod(step, self._epochs * self._per_epoch)
        if block != self._block:
            epochs = np.arange(block * self._epochs, (block + 1) * self._epochs, dtype=np.int32)
            orders = np.asarray(_shuffled(self._seed, epochs, self._rows), np.int32)
            used = orders[:, : self._per_epoch * self._batch_size]
            self._block, self._batches = block, used.reshape(-1, self._batch_size)
        return self._batches[position : position + most]


@functools.partial(jax.jit, static_argnums=2)
def _shuffled(seed: Array, epochs: Array, rows: int) -> Array:
    def order(epoch: Array) -> Array:
        return jax.random.permutation(jax.random.fold_in(key_for(seed, ORDER), epoch), rows)

    return jax.vmap(order)(epochs)
