"""Pooling without XLA's windowed reductions."""

import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from edropout._core import computed_once
from edropout.networks._cpu._separable import Separable
from edropout.networks._windows import covers, window_count


def separable_sum_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    covered = covers(len(x), size, stride)[:, None]
    return Separable(down=covered, across=covered).apply(x)


def gathering_max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """Ties go to the first in reading order."""
    return _max_pool(x, len(x), size, stride)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _max_pool(x: jax.Array, side: int, size: int, stride: int) -> jax.Array:
    return _find_winners(x, side, size, stride)[0]


def _find_winners(x: jax.Array, side: int, size: int, stride: int) -> tuple[jax.Array, jax.Array]:
    """Each window's maximum, and its place in the window as `row * size + column`."""
    # An overhanging window repeats its last entries, which saves padding a copy of the map.
    starts = stride * np.arange(window_count(side, size, stride))
    inputs = np.minimum(starts + np.arange(size)[:, None], side - 1)

    def compare(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        best, *others = (x[np.ix_(*pair)] for pair in itertools.product(inputs, repeat=2))
        # Places are floats because XLA:CPU vectorises a loop badly when its types differ in width.
        winner = jnp.zeros_like(best, _exact_float(x.dtype, size * size))
        for place, candidate in enumerate(others, start=1):
            winner = jnp.where(candidate > best, place, winner)
            best = jnp.maximum(best, candidate)
        return best, winner

    return computed_once(lambda x: compare(x)[0], x), computed_once(lambda x: compare(x)[1], x)


def _exact_float(dtype: np.dtype, count: int) -> np.dtype:
    """`dtype` if it holds every integer up to `count`, or else float32."""
    return dtype if count <= 2 ** (jnp.finfo(dtype).nmant + 1) else np.dtype(np.float32)


def _route_to_winners(
    side: int, size: int, stride: int, winner: jax.Array, grad: jax.Array
) -> tuple[jax.Array]:
    """Each input collects from the few windows that cover it, so that nothing is scattered."""
    inputs = np.arange(side)
    windows = inputs // stride - np.arange(math.ceil(size / stride))[:, None]
    offsets = inputs - windows * stride
    exists = (windows >= 0) & (windows < len(grad)) & (offsets < size)
    offsets = np.where(exists, offsets, -size * size)  # a negative place never wins
    windows = np.where(exists, windows, 0)

    def collect(winner: jax.Array, grad: jax.Array) -> jax.Array:
        shares = []
        for i, j in itertools.product(range(len(windows)), repeat=2):
            window = np.ix_(windows[i], windows[j])
            place = jnp.asarray(offsets[i][:, None] * size + offsets[j], winner.dtype)
            shares.append(jnp.where(winner[window] == place[:, :, None, None], grad[window], 0))
        return sum(shares[1:], shares[0])

    return (computed_once(collect, winner, grad),)


_max_pool.defvjp(_find_winners, _route_to_winners)
