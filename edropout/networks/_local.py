"""A convolution with a kernel for each output position: (side, side, size, size, in, out)."""

import jax
from jax import lax

from edropout.networks import _cpu
from edropout.networks._products import matmul
from edropout.networks._windows import pad_map, sliced_patches, varying_with


def connect_locally(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    x, kernel = pad_map(x, padding), varying_with(x, kernel)
    return lax.platform_dependent(x, kernel, cpu=_cpu.one_by_one, default=all_at_once)


def all_at_once(x: jax.Array, kernel: jax.Array) -> jax.Array:
    side, _, size, _, _, filters = kernel.shape
    return matmul(sliced_patches(x, size), kernel.reshape(side, side, -1, filters))
