"""Averaged SGD in float64 on the CPU: feeds blocks of rows to the compiled steps."""

import functools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from edropout.linear._examples import Coefficients, Examples, TrainingSet
from edropout.linear._steps import ENTRIES_AT_ONCE, Block, descend

_BLOCK_ENTRIES = 2**17
_BLOCK_ROWS = 2**13
_ALIGNMENT = 64


class Descent:
    """The iterates `w_1, w_2, ...` of SGD, fed a block of rows at a time."""

    def __init__(self, data: TrainingSet, learning_rate: float) -> None:
        self.steps = 0
        self._data, self._learning_rate = data, learning_rate
        rows: Any = data.examples.rows
        outputs = data.examples.outputs
        self._dense = not sparse.issparse(rows)
        # Sizes are rounded up, so that data of about the same size shares one compiled program.
        if self._dense:
            width = _rounded_up(rows.shape[1], at_least=16, bits=3) + 1
            self._sizes = np.full(rows.shape[0], width)
            self._capacity = max(_BLOCK_ENTRIES, width)
            self._values_shape: tuple[int, ...] = (self._capacity // width, width)
            shape = (2, outputs, width)
        else:
            self._sizes = np.diff(rows.indptr)
            self._capacity = _rounded_up(self._sizes.max(), _BLOCK_ENTRIES, bits=1)
            self._values_shape = (self._capacity + ENTRIES_AT_ONCE,)
            shape = (_rounded_up(rows.shape[1], at_least=1024, bits=2) + 1, 2, outputs)
        with _float64(), jax.default_device(_cpu()):
            self._state = _start(data.start.intercept, shape, self._dense)

    def blocks(self, order: np.ndarray) -> Iterator[np.ndarray]:
        """Cut a sequence of row numbers into pieces that `pack` can take."""
        edges = np.append(0, np.cumsum(self._sizes[order]))
        start = 0
        while start < order.size:
            fitting = np.searchsorted(edges, edges[start] + self._capacity, side="right") - 1
            stop = min(int(fitting), start + _BLOCK_ROWS)
            yield order[start:stop]
            start = stop

    def pack(self, examples: Examples, values: np.ndarray) -> Block:
        """Return a block of these examples for `advance`, with `values` in place of their own."""
        rows: Any = examples.rows
        return Block(
            values=_padded(values, self._values_shape, np.float64),
            columns=None if self._dense else _padded(rows.indices, self._values_shape, np.int32),
            indptr=None if self._dense else _padded(rows.indptr, (_BLOCK_ROWS + 1,), np.int32),
            targets=_padded(examples.targets, (_BLOCK_ROWS,), np.int32),
            step_sizes=_padded(
                self._learning_rate * examples.importance, (_BLOCK_ROWS,), np.float64
            ),
            rows=np.int32(examples.targets.size),
            first_step=None,
            intercept_square=np.float64(self._data.intercept_square),
        )

    def advance(self, block: Block) -> None:
        """Take a step for each row of `block`."""
        block = block._replace(first_step=np.float64(self.steps + 1))
        with _float64(), jax.default_device(_cpu()):
            self._state = _descend(self._state, block).block_until_ready()
        self.steps += int(block.rows)

    def iterates(self) -> tuple[Coefficients, Coefficients]:
        """Return the last iterate and the averaged one."""
        state = np.asarray(self._state)
        last, lag = state.transpose((0, 2, 1) if self._dense else (1, 0, 2))
        width = self._data.columns.size
        average = lag[:width] / -self.steps
        average += last[:width]
        return (
            Coefficients(last[:width].copy(), last[-1].copy()),
            Coefficients(average, last[-1] - lag[-1] / self.steps),
        )


_descend = jax.jit(descend, donate_argnums=0)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _start(intercept: jax.Array, shape: tuple[int, ...], dense: bool) -> jax.Array:
    zeros = jnp.zeros(shape, intercept.dtype)
    return zeros.at[0, :, -1].set(intercept) if dense else zeros.at[-1, 0].set(intercept)


def _padded(array: np.ndarray, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Copy `array` to memory that is aligned for XLA, which then makes no copy of its own.

    The padding along the first axis is never used, and so is left as it comes.
    """
    size = math.prod(shape)
    memory: np.ndarray = np.empty(size + _ALIGNMENT, dtype)
    padded = memory[-memory.ctypes.data % _ALIGNMENT // memory.itemsize :][:size].reshape(shape)
    padded[tuple(map(slice, array.shape))] = array
    if array.ndim == 2:
        padded[: len(array), array.shape[1] :] = 0
    return padded


def _rounded_up(size: int, at_least: int, bits: int) -> int:
    """Return the next number with only so many leading binary digits, then zeros."""
    size = max(int(size), at_least)
    unit = 1 << (size.bit_length() - bits)
    return -(-size // unit) * unit


def _cpu() -> Any:
    # Each step waits for the one before, which leaves an accelerator nothing to do in parallel.
    return jax.local_devices(backend="cpu")[0]


def _float64() -> AbstractContextManager[Any]:
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # before jax 0.8
    return home.enable_x64(True)
