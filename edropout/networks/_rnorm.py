"""cuda-convnet's response normalisation across channels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from edropout._core import computed_once
from edropout.networks._products import matmul

_WIDTH = 9
_SCALE = 0.001 / _WIDTH


def rnorm(x: jax.Array) -> jax.Array:
    """`x (1 + (0.001 / 9) s)^-0.75`, where `s` sums `x^2` over the nine nearest channels."""
    return lax.platform_dependent(x, cpu=shifted_rnorm, default=banded_rnorm)


def banded_rnorm(x: jax.Array) -> jax.Array:
    channels = np.arange(x.shape[-1])
    band = abs(channels[:, None] - channels) <= _WIDTH // 2
    return x * _gain(lax.rsqrt(1 + _SCALE * matmul(x * x, jnp.asarray(band, x.dtype))))


@jax.custom_vjp
def shifted_rnorm(x: jax.Array) -> jax.Array:
    return _forward(x)[0]


def _forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    squares = computed_once(lambda x: _pad_channels(x * x), x)
    root = computed_once(lambda squares: lax.rsqrt(1 + _SCALE * _sum_neighbours(squares)), squares)
    return x * _gain(root), (x, root)


def _backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array]:
    def pull(x: jax.Array, root: jax.Array, grad: jax.Array) -> jax.Array:
        return _pad_channels(grad * x * root * root * _gain(root))

    x, root = saved
    pulls = computed_once(pull, x, root, grad)
    return (grad * _gain(root) - 1.5 * _SCALE * x * _sum_neighbours(pulls),)


shifted_rnorm.defvjp(_forward, _backward)


def _gain(root: jax.Array) -> jax.Array:
    return root * lax.sqrt(root)  # several times quicker than a general power


def _pad_channels(x: jax.Array) -> jax.Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(_WIDTH // 2, _WIDTH // 2)])


def _sum_neighbours(padded: jax.Array) -> jax.Array:
    channels = padded.shape[-1] - _WIDTH + 1
    first, *others = (padded[..., shift : shift + channels] for shift in range(_WIDTH))
    return sum(others, first)
