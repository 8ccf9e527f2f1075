"""Which rows each step trains on. They follow from the seed and the step alone."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from edropout.training._layout import quick_compilation
from edropout.training._step import ORDER, key_for

_ROWS_SHUFFLED_AT_ONCE = 2**15


class Batches:
    """Each epoch is shuffled anew, and the rows that fill no batch sit that epoch out."""

    def __init__(self, seed: int, rows: int, batch_size: int) -> None:
        self._seed, self._rows, self._batch_size = seed, rows, batch_size
        self._per_epoch = rows // batch_size
        # Small data has many epochs shuffled in one call, so that one call can train on them all.
        self._epochs = max(1, _ROWS_SHUFFLED_AT_ONCE // rows)
        self._block: int | None = None

    def starting_at(self, step: int, most: int) -> np.ndarray:
        """A row of indices for each of the next steps: at least one, and at most `most`."""
        block, position = divmod(step, self._epochs * self._per_epoch)
        if block != self._block:
            orders = _orders(self._seed, block * self._epochs, self._epochs, self._rows)
            used = orders[:, : self._per_epoch * self._batch_size]
            self._block, self._batches = block, used.reshape(-1, self._batch_size)
        return self._batches[position : position + most]


@functools.lru_cache(maxsize=4)  # a study's runs with one seed follow one another
def _orders(seed: int, first_epoch: int, epochs: int, rows: int) -> np.ndarray:
    numbers = np.arange(first_epoch, first_epoch + epochs, dtype=np.int32)
    return np.asarray(_shuffler(rows)(np.int32(seed), numbers), np.int32)


@functools.lru_cache(maxsize=16)
def _shuffler(rows: int) -> Callable[..., Array]:
    def order(seed: Array, epoch: Array) -> Array:
        return jax.random.permutation(jax.random.fold_in(key_for(seed, ORDER), epoch), rows)

    options = quick_compilation(jax.local_devices()[0])
    return jax.jit(jax.vmap(order, (None, 0)), compiler_options=options)
