"""Pooling that rounds up: the last window may hang over the bottom and right edges."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from edropout.networks import _cpu
from edropout.networks._windows import covers, window_count


def average_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """The mean of the part of each window that is inside."""
    sums = lax.platform_dependent(
        x,
        cpu=partial(_cpu.separable_sum_pool, size=size, stride=stride),
        default=partial(native_sum_pool, size=size, stride=stride),
    )
    counts = covers(len(x), size, stride).sum(1)
    return sums / jnp.asarray(np.outer(counts, counts)[:, :, None, None], x.dtype)


def max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """The largest entry of each window. Of equals, just one gets the gradient."""
    return lax.platform_dependent(
        x,
        cpu=partial(_cpu.gathering_max_pool, size=size, stride=stride),
        default=partial(native_max_pool, size=size, stride=stride),
    )


def native_sum_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    return _reduce_windows(x, 0.0, lax.add, size, stride)


def native_max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    return _reduce_windows(x, -np.inf, lax.max, size, stride)


def _reduce_windows(
    x: jax.Array, neutral: float, combine: Callable[..., jax.Array], size: int, stride: int
) -> jax.Array:
    overhang = (0, (window_count(len(x), size, stride) - 1) * stride + size - len(x))
    padding = [overhang, overhang, (0, 0), (0, 0)]
    window, strides = (size, size, 1, 1), (stride, stride, 1, 1)
    return lax.reduce_window(x, np.array(neutral, x.dtype), combine, window, strides, padding)
