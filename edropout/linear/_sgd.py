"""Averaged SGD on the logistic loss, one sparse row a step, in float64 on the CPU.

The loops below handle a few scalars at a time. XLA compiles a loop whose body touches so few bytes
into plain machine code, with no dispatch for each operation; a wider body would lose that.
"""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import sparse

_BLOCK_ENTRIES = 2**17
_BLOCK_ROWS = 2**13
_ALIGNMENT = 64
_READS_AT_ONCE = 6
_WRITES_AT_ONCE = 2


class Descent:
    """The iterates `w_1 = 0, w_2, ...` of SGD, fed a block of rows at a time.

    Each column holds its weight and `u = sum(t * (w_{t+1} - w_t))`. The average of `w_1 ... w_n`
    is then `w_{n+1} - u / n`, so a step touches its own row's columns and no others.
    """

    def __init__(self, rows: sparse.csr_array, learning_rate: float) -> None:
        """Start at zero, ready for blocks taken from `rows`."""
        self.steps = 0
        self._learning_rate = learning_rate
        self._columns = rows.shape[1]
        self._lengths = np.diff(rows.indptr)
        # Sizes are rounded up, so that data of about the same size shares one compiled program.
        self._capacity = _power_of_two(max(_BLOCK_ENTRIES, self._lengths.max()))
        width = _power_of_two(max(1024, self._columns))
        self._program = _compile(width, self._capacity)
        with _float64():
            self._state = jnp.zeros((width, 2), np.float64, device=_cpu()).block_until_ready()

    def blocks(self, order: np.ndarray) -> Iterator[np.ndarray]:
        """Cut a sequence of row numbers into pieces that `advance` can take."""
        while order.size:
            ends = np.cumsum(self._lengths[order[:_BLOCK_ROWS]])
            size = np.searchsorted(ends, self._capacity, side="right")
            yield order[:size]
            order = order[size:]

    def advance(self, block: sparse.csr_array, values: np.ndarray, signs: np.ndarray) -> None:
        """Take a step for each row of `block`, with `values` in place of its own."""
        with _float64():
            self._state = self._program(
                self._state,
                _padded(block.indices, self._capacity, np.int32),
                _padded(values, self._capacity, np.float64),
                _padded(block.indptr, _BLOCK_ROWS + 1, np.int32),
                _padded(signs, _BLOCK_ROWS, np.float64),
                np.int32(signs.size),
                np.float64(self.steps + 1),
                np.float64(self._learning_rate),
            ).block_until_ready()
        self.steps += signs.size

    def iterates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the last iterate and the averaged one."""
        last, lag = np.asarray(self._state)[: self._columns].T
        return last.copy(), last - lag / self.steps


def _descend(
    state: jax.Array,
    columns: jax.Array,
    values: jax.Array,
    indptr: jax.Array,
    signs: jax.Array,
    rows: jax.Array,
    first_step: jax.Array,
    learning_rate: jax.Array,
) -> jax.Array:
    def step(row: jax.Array, state: jax.Array) -> jax.Array:
        start, end, sign = _at(indptr, row), _at(indptr, row + 1), _at(signs, row)

        def over_entries(visit: Any, initial: Any, at_once: int) -> jax.Array:
            def visit_several(carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
                first, result = carry
                for entry in (first + offset for offset in range(at_once)):
                    value = jnp.where(entry < end, _at(values, entry), 0)
                    result = visit(result, _at(columns, entry), value)
                return first + at_once, result

            return lax.while_loop(lambda carry: carry[0] < end, visit_several, (start, initial))[1]

        def add_product(score: jax.Array, column: jax.Array, value: jax.Array) -> jax.Array:
            return score + value * _at(state, column)[0]

        score = over_entries(add_product, 0.0, _READS_AT_ONCE)
        pull = learning_rate * sign / (1 + jnp.exp(sign * score))
        change = jnp.stack([pull, pull * (first_step + row.astype(first_step.dtype))])

        def move(state: jax.Array, column: jax.Array, value: jax.Array) -> jax.Array:
            moved = _at(state, column) + change * value
            return lax.dynamic_update_index_in_dim(
                state, moved, column, 0, allow_negative_indices=False
            )

        return over_entries(move, state, _WRITES_AT_ONCE)

    return lax.fori_loop(jnp.int32(0), rows, step, state)


@functools.cache
def _compile(width: int, capacity: int) -> jax.stages.Compiled:
    on_cpu = jax.device_put(np.int32(0), _cpu()).sharding
    arguments = [
        ((width, 2), np.float64),
        ((capacity,), np.int32),
        ((capacity,), np.float64),
        ((_BLOCK_ROWS + 1,), np.int32),
        ((_BLOCK_ROWS,), np.float64),
        ((), np.int32),
        ((), np.float64),
        ((), np.float64),
    ]
    with _float64():
        shapes = [jax.ShapeDtypeStruct(*argument, sharding=on_cpu) for argument in arguments]
        return jax.jit(_descend, donate_argnums=0).lower(*shapes).compile()


def _at(array: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _padded(array: np.ndarray, size: int, dtype: type) -> np.ndarray:
    """Copy `array` to memory that is aligned for XLA, which then makes no copy of its own."""
    memory: np.ndarray = np.zeros(size + _ALIGNMENT, dtype)
    padded = memory[-memory.ctypes.data % _ALIGNMENT // memory.itemsize :][:size]
    padded[: array.size] = array
    return padded


def _power_of_two(at_least: int) -> int:
    return 1 << int(at_least - 1).bit_length()


def _cpu() -> Any:
    # Each step waits for the one before, which leaves an accelerator nothing to do in parallel.
    return jax.local_devices(backend="cpu")[0]


def _float64() -> AbstractContextManager[Any]:
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # before jax 0.8
    return home.enable_x64(True)
