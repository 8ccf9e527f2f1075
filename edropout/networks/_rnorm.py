"""cuda-convnet's response normalisation across channels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_WIDTH = 9
_SCALE = 0.001 / _WIDTH


@jax.custom_vjp
def rnorm(x: jax.Array) -> jax.Array:
    """`x (1 + (0.001 / 9) s)^-0.75`, where `s` sums `x^2` over the nine nearest channels."""
    return _forward(x)[0]


def _forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    base = 1 + _SCALE * _sum_neighbours(x * x)
    root = lax.rsqrt(base)
    gain = root * lax.sqrt(root)  # several times quicker than a general power
    return x * gain, (x, gain / base, gain)


def _backward(saved: tuple[jax.Array, ...], grad: jax.Array) -> tuple[jax.Array]:
    x, slope, gain = saved
    return (grad * gain - 1.5 * _SCALE * x * _sum_neighbours(grad * x * slope),)


rnorm.defvjp(_forward, _backward)


def _sum_neighbours(x: jax.Array) -> jax.Array:
    channels = np.arange(x.shape[-1])
    band = abs(channels[:, None] - channels) <= _WIDTH // 2
    return x @ jnp.asarray(band, x.dtype)
