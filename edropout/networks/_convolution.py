"""Convolution, by the method that suits the platform."""

from functools import partial

import jax
from jax import lax

from edropout.networks import _cpu
from edropout.networks._products import precision_for


def convolve(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    """Convolve maps (side, side, batch, in) with a kernel (size, size, in, out), at stride 1.

    XLA's own convolution is the best on accelerators, but its gradients are very slow on a CPU.
    """
    return lax.platform_dependent(
        x,
        kernel,
        cpu=partial(_cpu.convolve, padding=padding),
        default=partial(native_convolve, padding=padding),
    )


def native_convolve(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        (1, 1),
        [(padding, padding)] * 2,
        dimension_numbers=("HWNC", "HWIO", "HWNC"),
        precision=precision_for(x),
    )
