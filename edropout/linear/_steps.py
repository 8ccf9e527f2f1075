"""The compiled loops: a step of SGD on the logistic loss for each row of a block.

Each weight is stored with its lag, `u = sum(t * (w_{t+1} - w_t))`. The average of `w_1 ... w_n`
is then `w_{n+1} - u / n`, so a step touches its own row's columns and no others.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

ENTRIES_AT_ONCE = 8
_MOST_OUTPUTS_WHOLE = 256


class Block(NamedTuple):
    """Masked rows, padded to fixed shapes. Dense ones have no `columns` and no `indptr`.

    Sparse ones are read `ENTRIES_AT_ONCE` at a time, and so need as much padding at least.
    """

    values: Any
    columns: Any
    indptr: Any
    targets: Any
    step_sizes: Any
    rows: Any
    first_step: Any
    intercept_square: Any


def descend(state: jax.Array, block: Block) -> jax.Array:
    """Take the block's steps.

    For sparse rows `state` has the axes (column, weight or lag, output), so that a column's
    numbers lie side by side. For dense rows the column comes last. The last column is the
    intercept's.
    """
    step = _dense_step if block.columns is None else _sparse_step

    def loop(state: jax.Array, block: Block) -> jax.Array:
        return lax.fori_loop(jnp.int32(0), block.rows, lambda i, s: step(s, block, i), state)

    if block.columns is None or state.shape[2] > _MOST_OUTPUTS_WHOLE:
        return loop(state, block)
    # XLA marks the smallest loops like this itself, and compiles them whole instead of dispatching
    # each operation. It cannot do that for operations on thousands of numbers, nor would it pay.
    stepped = jax.jit(loop)(state, block)
    return set_xla_metadata(stepped, xla_cpu_small_call="true", inlineable="false")


def _change(scores: jax.Array, block: Block, row: jax.Array) -> jax.Array:
    """Return what a feature of value 1 adds to its weights and to their lags."""
    target, step_size = _at(block.targets, row), _at(block.step_sizes, row)
    if scores.size == 1:
        sign = (2 * target - 1).astype(scores.dtype)
        pull = step_size * sign / (1 + jnp.exp(sign * scores))
    else:
        wanted = jax.nn.one_hot(target, scores.size, dtype=scores.dtype)
        pull = step_size * (wanted - jax.nn.softmax(scores))
    return jnp.stack([pull, pull * (block.first_step + row.astype(scores.dtype))])


def _dense_step(state: jax.Array, block: Block, row: jax.Array) -> jax.Array:
    x = _at(block.values, row)
    is_intercept = jnp.arange(x.size) == x.size - 1
    scores = (state[0] * jnp.where(is_intercept, 1, x)[None]).sum(axis=1)
    x = jnp.where(is_intercept, block.intercept_square, x)
    return state + _change(scores, block, row)[..., None] * x[None, None]


def _sparse_step(state: jax.Array, block: Block, row: jax.Array) -> jax.Array:
    start, end = _at(block.indptr, row), _at(block.indptr, row + 1)

    def over_entries(visit: Callable[..., jax.Array], initial: jax.Array) -> jax.Array:
        def visit_several(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            first, result = carry
            columns, values = (
                lax.dynamic_slice_in_dim(part, first, ENTRIES_AT_ONCE, allow_negative_indices=False)
                for part in (block.columns, block.values)
            )
            values = jnp.where(first + lax.iota(first.dtype, ENTRIES_AT_ONCE) < end, values, 0)
            for entry in range(ENTRIES_AT_ONCE):
                result = visit(result, columns[entry], values[entry])
            return first + ENTRIES_AT_ONCE, result

        return lax.while_loop(lambda carry: carry[0] < end, visit_several, (start, initial))[1]

    def add_product(scores: jax.Array, column: jax.Array, value: jax.Array) -> jax.Array:
        return scores + value * _at(state, column)[0]

    def move(state: jax.Array, column: Any, value: jax.Array) -> jax.Array:
        moved = _at(state, column) + change * value
        return lax.dynamic_update_index_in_dim(
            state, moved, column, 0, allow_negative_indices=False
        )

    change = _change(over_entries(add_product, state[-1, 0]), block, row)
    return move(over_entries(move, state), len(state) - 1, block.intercept_square)


def _at(array: jax.Array, index: Any) -> jax.Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
