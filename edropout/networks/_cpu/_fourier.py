"""Convolution as a product of spectra, in real matrix products only.

For a 5x5 kernel on a 16x16 map it takes 486 multiplications for each pair of channels, where
the direct sum takes 6,400. It rests on two identities:

- The mean of `exp(i w d)` over `L` evenly spaced frequencies `w` is 1 at `d = 0` and 0 at every
  other `|d| < L`. With `d = output + tap - padding - input`, that picks the terms of a convolution
  and splits into one factor each for the input, the kernel and the output.
- `Re(a b c) = 4/3 sum_t Re(a t) Re(b t) Re(c t)` over the three cube roots of unity `t`, so one
  complex product costs three real ones.
"""

import jax
import jax.numpy as jnp
import numpy as np

from edropout.networks._cpu._separable import Separable


def fourier_convolve(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    """Convolve square maps (side, side, batch, in) with a kernel (size, size, in, out)."""
    side, size = x.shape[0], kernel.shape[0]
    period = side + padding  # whatever wraps round lands in the padding
    inputs = _spectrum(-np.arange(side), period)
    taps = _spectrum(np.arange(size) - padding, period)
    outputs = _spectrum(np.arange(side + 2 * padding - size + 1), period)

    # The transforms cancel large terms, which 16 bits cannot carry.
    wide = jnp.promote_types(x.dtype, jnp.float32)
    x_spectrum = inputs.apply(x.astype(wide))
    terms = x_spectrum.shape[0] * x_spectrum.shape[1]
    kernel_spectrum = taps.apply(kernel.astype(wide) * (4 / terms))
    return outputs.apply_transposed(x_spectrum @ kernel_spectrum).astype(x.dtype)


def _spectrum(positions: np.ndarray, period: int) -> Separable:
    """The map from values at (r, c) to `Re(t sum value exp(i (u r + v c)))` for each u, v and t."""
    # Half a step off zero, the frequencies u come in conjugate pairs, and one of each is enough.
    pairs = (period + 1) // 2
    u = np.pi * (np.arange(pairs) + 0.5) / pairs
    v = 2 * np.pi * np.arange(period) / period
    roots = 2 * np.pi * np.arange(3) / 3
    down = np.outer(u, positions)
    across = (np.outer(v, positions)[:, None] + roots[:, None]).reshape(3 * period, -1)
    return Separable(
        down=np.stack([np.cos(down), np.sin(down)], axis=1),
        across=np.stack([np.cos(across), -np.sin(across)], axis=1),
    )
