"""The windows of a map, which convolution and pooling work on."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def pad_map(x: jax.Array, padding: int) -> jax.Array:
    return jnp.pad(x, [(padding, padding), (padding, padding), (0, 0), (0, 0)])


def varying_with(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """In `shard_map`, have JAX sum a shared kernel's custom gradient over the batch's devices."""
    return kernel + lax.full_like(x, 0, shape=())


def sliced_patches(x: jax.Array, size: int) -> jax.Array:
    """Every window as a vector, ordered by row, column and channel: (side, side, batch, taps)."""
    side = len(x) - size + 1
    x = jnp.concatenate([x[:, j : j + side] for j in range(size)], axis=-1)
    return jnp.concatenate([x[i : i + side] for i in range(size)], axis=-1)


def window_count(side: int, size: int, stride: int) -> int:
    return math.ceil((side - size) / stride) + 1


def covers(side: int, size: int, stride: int) -> np.ndarray:
    """(windows, side): 1 where a window covers an input."""
    offsets = np.arange(side) - stride * np.arange(window_count(side, size, stride))[:, None]
    return ((offsets >= 0) & (offsets < size)).astype(float)
