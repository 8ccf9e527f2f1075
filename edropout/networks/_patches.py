"""Layers that multiply each window of a map by a matrix."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np


def connect_locally(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    """A convolution with a kernel for each output position: (side, side, size, size, in, out)."""
    side, _, size, _, channels, filters = kernel.shape
    matrices = kernel.reshape(side, side, size * size * channels, filters)
    return _patches(x, size, padding) @ matrices


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def patch_convolve(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    """A convolution as one matrix product, for inputs with few channels."""
    return _patches(x, len(kernel), padding) @ kernel.reshape(-1, kernel.shape[-1])


def _patch_convolve_forward(
    x: jax.Array, kernel: jax.Array, padding: int
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return patch_convolve(x, kernel, padding), (x, kernel)


def _patch_convolve_backward(
    padding: int, saved: tuple[jax.Array, jax.Array], grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    size = len(kernel)
    # Gathering the windows again, taps first, costs far less than transposing the patches.
    planes = _pad(x, padding).transpose(3, 0, 1, 2)
    index = np.arange(size)[:, None] + np.arange(len(grad))
    windows = planes[:, index[:, None, :, None], index[None, :, None, :]]
    kernel_grad = jnp.tensordot(windows, grad, axes=3).transpose(1, 2, 0, 3)

    _, pull_back = jax.vjp(lambda x: _patches(x, size, padding), x)
    (x_grad,) = pull_back(grad @ kernel.reshape(-1, kernel.shape[-1]).T)
    return x_grad, kernel_grad


patch_convolve.defvjp(_patch_convolve_forward, _patch_convolve_backward)


def _pad(x: jax.Array, padding: int) -> jax.Array:
    return jnp.pad(x, [(padding, padding), (padding, padding), (0, 0), (0, 0)])


def _patches(x: jax.Array, size: int, padding: int) -> jax.Array:
    """Every window as a vector, ordered by row, column and channel: (side, side, batch, taps)."""
    x = _pad(x, padding)
    side = len(x) - size + 1
    x = jnp.concatenate([x[:, j : j + side] for j in range(size)], axis=-1)
    return jnp.concatenate([x[i : i + side] for i in range(size)], axis=-1)
