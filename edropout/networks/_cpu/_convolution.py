"""Convolution, by the method that suits the number of channels."""

import jax

from edropout.networks._cpu._fourier import fourier_convolve
from edropout.networks._cpu._patches import patch_convolve

# With fewer input channels the transforms cost more than the products that they save.
_FOURIER_CHANNELS = 8


def convolve(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    method = fourier_convolve if x.shape[-1] >= _FOURIER_CHANNELS else patch_convolve
    return method(x, kernel, padding)
