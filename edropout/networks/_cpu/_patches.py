"""Convolution as a product of each window of a map with one matrix."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from edropout._core import computed_once
from edropout.networks._windows import pad_map, sliced_patches, varying_with


def patch_convolve(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    """For the CPU, and for inputs with few channels."""
    return _convolve(pad_map(x, padding), varying_with(x, kernel))


def _gathered_patches(x: jax.Array, size: int) -> jax.Array:
    """Like `sliced_patches`, but quicker for few channels: a window's row is copied in one go."""
    side, channels = len(x) - size + 1, x.shape[-1]
    lines = computed_once(lambda x: lax.collapse(x.transpose(0, 2, 1, 3), 2), x)

    def window(lines: jax.Array, row: jax.Array, column: jax.Array) -> jax.Array:
        shape = (size, lines.shape[1], size * channels)
        runs = lax.dynamic_slice(lines, (row, 0, column * channels), shape)
        return lax.collapse(runs.transpose(1, 0, 2), 1)

    windows = jax.vmap(jax.vmap(window, (None, None, 0)), (None, 0, None))
    starts = jnp.arange(side)
    return computed_once(windows, lines, starts, starts)


@jax.custom_vjp
def _convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _gathered_patches(x, len(kernel)) @ lax.collapse(kernel, 0, 3)


def _backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    size, side = len(kernel), len(grad)
    planes = computed_once(lambda x: x.transpose(3, 0, 1, 2), x)
    columns = np.arange(size)[:, None] + np.arange(side)

    # Gathering the windows again, taps first and a row at a time, keeps them in the cache.
    def share_of(row: jax.Array) -> jax.Array:
        windows = lax.dynamic_slice_in_dim(planes, row, size, axis=1)[:, :, columns]
        return jnp.tensordot(windows, grad[row], axes=2)

    kernel_grad = lax.map(share_of, jnp.arange(side)).sum(0).transpose(1, 2, 0, 3)
    _, pull_back = jax.vjp(partial(sliced_patches, size=size), x)
    (x_grad,) = pull_back(grad @ lax.collapse(kernel, 0, 3).T)
    return x_grad, kernel_grad


_convolve.defvjp(lambda x, kernel: (_convolve(x, kernel), (x, kernel)), _backward)
