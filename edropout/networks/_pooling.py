"""Pooling that rounds up: the last window may hang over the bottom and right edges."""

import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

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
    first, *others = (
        lax.slice(x, (i, j, 0, 0), (i + span, j + span, *x.shape[2:]), (stride, stride, 1, 1))
        for i, j in itertools.product(range(size), repeat=2)
    )
    best, winner = first, jnp.zeros_like(first, np.min_scalar_type(size * size))
    for place, candidate in enumerate(others, start=1):
        winner = jnp.where(candidate > best, place, winner)
        best = jnp.maximum(best, candidate)
    return best, winner


def _route_to_winners(
    side: int, size: int, stride: int, winner: jax.Array, grad: jax.Array
) -> tuple[jax.Array]:
    """Each stride x stride block of the input collects from the few windows that reach it."""
    reach = math.ceil(size / stride)
    blocks = math.ceil(side / stride)
    widths = [(reach - 1, blocks - len(grad))] * 2 + [(0, 0)] * 2
    winner, grad = jnp.pad(winner, widths), jnp.pad(grad, widths)

    # The places of a window, block by block; those past its end get one that never wins.
    places = np.full((reach * stride, reach * stride), size * size, winner.dtype)
    places[:size, :size] = np.arange(size * size).reshape(size, size)
    places = places.reshape(reach, stride, reach, stride)[::-1, :, ::-1]

    shares = []
    for i, j in itertools.product(range(reach), repeat=2):
        windows = np.s_[i : i + blocks, None, j : j + blocks, None]
        won = winner[windows] == places[i, :, j].reshape(1, stride, 1, stride, 1, 1)
        shares.append(jnp.where(won, grad[windows], 0))
    total = sum(shares[1:], shares[0])
    return (total.reshape(blocks * stride, blocks * stride, *grad.shape[2:])[:side, :side],)


_max_pool.defvjp(_find_winners, _route_to_winners)
