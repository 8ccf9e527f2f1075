"""Pooling that rounds up: the last window may hang over the bottom and right edges."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from edropout._core import computed_once
from edropout.networks._separable import Separable


def average_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """The mean of the part of each window that is inside."""
    sums = lax.platform_dependent(
        x,
        cpu=partial(separable_sum_pool, size=size, stride=stride),
        default=partial(native_sum_pool, size=size, stride=stride),
    )
    counts = _covers(len(x), size, stride).sum(1)
    return sums / jnp.asarray(np.outer(counts, counts)[:, :, None, None], x.dtype)


def max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """The largest entry of each window. Of equals, just one gets the gradient."""
    return lax.platform_dependent(
        x,
        cpu=partial(gathering_max_pool, size=size, stride=stride),
        default=partial(native_max_pool, size=size, stride=stride),
    )


def native_sum_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    return _reduce_windows(x, 0.0, lax.add, size, stride)


def native_max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    return _reduce_windows(x, -np.inf, lax.max, size, stride)


def separable_sum_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    covers = _covers(len(x), size, stride)[:, None]
    return Separable(down=covers, across=covers).apply(x)


def gathering_max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """Ties go to the first in reading order."""
    return _max_pool(x, len(x), size, stride)


def _windows(side: int, size: int, stride: int) -> int:
    return math.ceil((side - size) / stride) + 1


def _covers(side: int, size: int, stride: int) -> np.ndarray:
    """(windows, side): 1 where a window covers an input."""
    offsets = np.arange(side) - stride * np.arange(_windows(side, size, stride))[:, None]
    return ((offsets >= 0) & (offsets < size)).astype(float)


def _reduce_windows(
    x: jax.Array, neutral: float, combine: Callable[..., jax.Array], size: int, stride: int
) -> jax.Array:
    overhang = (0, (_windows(len(x), size, stride) - 1) * stride + size - len(x))
    padding = [overhang, overhang, (0, 0), (0, 0)]
    window, strides = (size, size, 1, 1), (stride, stride, 1, 1)
    return lax.reduce_window(x, np.array(neutral, x.dtype), combine, window, strides, padding)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _max_pool(x: jax.Array, side: int, size: int, stride: int) -> jax.Array:
    return _find_winners(x, side, size, stride)[0]


def _find_winners(x: jax.Array, side: int, size: int, stride: int) -> tuple[jax.Array, jax.Array]:
    """Each window's maximum, and its place in the window as `row * size + column`."""
    # An overhanging window repeats its last entries, which saves padding a copy of the map.
    starts = stride * np.arange(_windows(side, size, stride))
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
