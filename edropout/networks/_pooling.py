"""Pooling that rounds up: the last window may hang over the bottom and right edges."""

import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from edropout._core import computed_once
from edropout.networks._separable import Separable


def average_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """The mean of the part of each window that is inside."""
    side = len(x)
    offsets = np.arange(side) - stride * np.arange(_windows(side, size, stride))[:, None]
    covers = ((offsets >= 0) & (offsets < size)).astype(float)
    sums = Separable(down=covers[:, None], across=covers[:, None]).apply(x)
    counts = np.outer(covers.sum(1), covers.sum(1))
    return sums / jnp.asarray(counts[:, :, None, None], x.dtype)


def max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """The largest entry of each window. Of equals, the first in reading order gets the gradient."""
    return _max_pool(x, len(x), size, stride)


def _windows(side: int, size: int, stride: int) -> int:
    return math.ceil((side - size) / stride) + 1


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _max_pool(x: jax.Array, side: int, size: int, stride: int) -> jax.Array:
    return _find_winners(x, side, size, stride)[0]


def _find_winners(x: jax.Array, side: int, size: int, stride: int) -> tuple[jax.Array, jax.Array]:
    """Each window's maximum, and its place in the window as `row * size + column`."""
    span = (_windows(side, size, stride) - 1) * stride + 1
    overhang = (0, span + size - 1 - side)
    x = jnp.pad(x, [overhang, overhang, (0, 0), (0, 0)], constant_values=-np.inf)

    def compare(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        best, *others = (
            lax.slice(x, (i, j, 0, 0), (i + span, j + span, *x.shape[2:]), (stride, stride, 1, 1))
            for i, j in itertools.product(range(size), repeat=2)
        )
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
