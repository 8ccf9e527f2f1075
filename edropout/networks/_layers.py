"""The layers that Flax lacks, on maps laid out as (height, width, batch, channels)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def convolve(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    return lax.conv_general_dilated(
        x, kernel, (1, 1), [(padding, padding)] * 2, dimension_numbers=("HWNC", "HWIO", "HWNC")
    )


def connect_locally(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    height, width, size, _, _, filters = kernel.shape
    x = jnp.pad(x, [(padding, padding)] * 2 + [(0, 0)] * 2)
    patches = [x[i : i + height, j : j + width] for i in range(size) for j in range(size)]
    return jnp.concatenate(patches, axis=-1) @ kernel.reshape(height, width, -1, filters)


def rnorm(x: jax.Array) -> jax.Array:
    channels = np.arange(x.shape[-1])
    band = jnp.asarray(abs(channels[:, None] - channels) <= 4, x.dtype)
    root = lax.rsqrt(1 + 0.001 / 9 * (x * x @ band))
    return x * root * lax.sqrt(root)


def _reduce(x: jax.Array, start: float, operation: object, size: int, stride: int) -> jax.Array:
    padding = [(0, (size - side) % stride) for side in x.shape[:2]] + [(0, 0)] * 2
    return lax.reduce_window(
        x, start, operation, (size, size, 1, 1), (stride, stride, 1, 1), padding
    )


def max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    return _reduce(x, -np.inf, lax.max, size, stride)


def average_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    inside = _reduce(jnp.ones((*x.shape[:2], 1, 1), x.dtype), 0.0, lax.add, size, stride)
    return _reduce(x, 0.0, lax.add, size, stride) / inside
