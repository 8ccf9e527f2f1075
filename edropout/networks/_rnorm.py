"""cuda-convnet's response normalisation across channels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from edropout.networks import _cpu
from edropout.networks._products import matmul
from edropout.networks._rnorm_terms import SCALE, WIDTH, gain


def rnorm(x: jax.Array) -> jax.Array:
    """`x (1 + (0.001 / 9) s)^-0.75`, where `s` sums `x^2` over the nine nearest channels."""
    return lax.platform_dependent(x, cpu=_cpu.shifted_rnorm, default=banded_rnorm)


def banded_rnorm(x: jax.Array) -> jax.Array:
    channels = np.arange(x.shape[-1])
    band = abs(channels[:, None] - channels) <= WIDTH // 2
    return x * gain(lax.rsqrt(1 + SCALE * matmul(x * x, jnp.asarray(band, x.dtype))))
