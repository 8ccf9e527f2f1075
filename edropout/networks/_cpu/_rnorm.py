"""Response normalisation as a sum of shifted channels."""

import jax
import jax.numpy as jnp
from jax import lax

from edropout._core import computed_once
from edropout.networks._rnorm_terms import SCALE, WIDTH, gain


@jax.custom_vjp
def shifted_rnorm(x: jax.Array) -> jax.Array:
    return _forward(x)[0]


def _forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    squares = computed_once(lambda x: _pad_channels(x * x), x)
    root = computed_once(lambda squares: lax.rsqrt(1 + SCALE * _sum_neighbours(squares)), squares)
    return x * gain(root), (x, root)


def _backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array]:
    def pull(x: jax.Array, root: jax.Array, grad: jax.Array) -> jax.Array:
        return _pad_channels(grad * x * root * root * gain(root))

    x, root = saved
    pulls = computed_once(pull, x, root, grad)
    return (grad * gain(root) - 1.5 * SCALE * x * _sum_neighbours(pulls),)


shifted_rnorm.defvjp(_forward, _backward)


def _pad_channels(x: jax.Array) -> jax.Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(WIDTH // 2, WIDTH // 2)])


def _sum_neighbours(padded: jax.Array) -> jax.Array:
    channels = padded.shape[-1] - WIDTH + 1
    first, *others = (padded[..., shift : shift + channels] for shift in range(WIDTH))
    return sum(others, first)
