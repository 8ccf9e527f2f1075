"""Layers that multiply each window of a map by a matrix."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np


def connect_locally(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    """A convolution with a kernel for each output position: (side, side, size, size, in, out)."""
    side, _, size, _, channels, filters = kernel.shape
    matrices = kernel.reshape(side, side, size * size * channels, filters)
    return _patches(_pad(x, padding), size) @ matrices


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def patch_convolve(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    """A convolution as one matrix product, for inputs with few channels."""
    return _patches(_pad(x, padding), len(kernel)) @ kernel.reshape(-1, kernel.shape[-1])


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

    padded_grad = _overlap_add(grad @ kernel.reshape(-1, kernel.shape[-1]).T, size)
    inside = slice(padding, padding + len(x))
    return padded_grad[inside, inside], kernel_grad


patch_convolve.defvjp(_patch_convolve_forward, _patch_convolve_backward)


def _pad(x: jax.Array, padding: int) -> jax.Array:
    return jnp.pad(x, [(padding, padding), (padding, padding), (0, 0), (0, 0)])


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _patches(x: jax.Array, size: int) -> jax.Array:
    """Every window as a vector, ordered by row, column and channel: (side, side, batch, taps)."""
    side, batch, channels = len(x) - size + 1, x.shape[2], x.shape[3]
    index = np.arange(side)[:, None] + np.arange(size)
    windows = x[index[:, None, :, None], index[None, :, None, :]]
    return windows.transpose(0, 1, 4, 2, 3, 5).reshape(side, side, batch, size * size * channels)


def _overlap_add(patches: jax.Array, size: int) -> jax.Array:
    """The transpose of `_patches`, without the slow scatter that is a gather's own gradient."""
    for axis in (0, 1):
        shifted = []
        for shift, part in enumerate(jnp.split(patches, size, axis=-1)):
            widths = [(0, 0)] * 4
            widths[axis] = (shift, size - 1 - shift)
            shifted.append(jnp.pad(part, widths))
        patches = sum(shifted[1:], shifted[0])
    return patches


_patches.defvjp(
    lambda x, size: (_patches(x, size), None), lambda size, _, grad: (_overlap_add(grad, size),)
)
