"""The locally connected layer, one output position at a time."""

import jax
import jax.numpy as jnp
from jax import lax


@jax.custom_vjp
def one_by_one(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """One position's window stays in a core's cache, where all of them together would not."""
    side, _, size, *_ = kernel.shape

    def position(_: None, at: tuple[jax.Array, jax.Array]) -> tuple[None, jax.Array]:
        index, matrix = at
        return None, _window(x, index, size) @ matrix

    _, y = lax.scan(position, None, (jnp.arange(side * side), _matrices(kernel)))
    return y.reshape(side, side, *y.shape[1:])


def _backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    side, _, size, _, channels, _ = kernel.shape

    def position(x_grad: jax.Array, at: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        index, matrix, grad = at
        corner = _corner(x, index, size)
        share = (grad @ matrix.T).reshape(-1, size, size, channels).transpose(1, 2, 0, 3)
        total = lax.dynamic_slice(x_grad, corner, share.shape) + share
        return lax.dynamic_update_slice(x_grad, total, corner), _window(x, index, size).T @ grad

    positions = (jnp.arange(side * side), _matrices(kernel), lax.collapse(grad, 0, 2))
    x_grad, kernel_grad = lax.scan(position, jnp.zeros_like(x), positions)
    return x_grad, kernel_grad.reshape(kernel.shape)


one_by_one.defvjp(lambda x, kernel: (one_by_one(x, kernel), (x, kernel)), _backward)


def _matrices(kernel: jax.Array) -> jax.Array:
    return kernel.reshape(len(kernel) ** 2, -1, kernel.shape[-1])


def _corner(x: jax.Array, index: jax.Array, size: int) -> tuple[jax.Array | int, ...]:
    return (*divmod(index, len(x) - size + 1), 0, 0)


def _window(x: jax.Array, index: jax.Array, size: int) -> jax.Array:
    """(batch, taps), the taps ordered by row, column and channel."""
    window = lax.dynamic_slice(x, _corner(x, index, size), (size, size, *x.shape[2:]))
    return lax.collapse(window.transpose(2, 0, 1, 3), 1)
