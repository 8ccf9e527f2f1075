"""From moments to probabilities."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from edropout._core import _checks
from edropout._core._numbers import (
    above_zero_where,
    as_float,
    as_numbers,
    invertible,
    magnitudes,
    nan_unless,
    widen,
)
from edropout._core._types import Scalar


def optimal_probabilities(
    moments: ArrayLike, *, weights: ArrayLike | None = None, smoothing: Scalar = 0.0
) -> Array:
    """Return the probabilities `p_i = s_i / sum(s_j)` of the paper's Proposition 3.

    They minimise `E‖x * mask‖^2`. No gradient flows through them.

    Args:
        moments: the second moments `s_i^2`, of any shape. All zeros give equal probabilities.
        weights: a linear model's weights, for Equation 3: `p_i ∝ abs(w_i) s_i`.
        smoothing: `a` in `(1 - a) p + a / d`, which bounds one draw's weight by `d / (a k)`.

    Raises:
        ValueError: for negative or non-finite moments. Traced ones give NaN instead.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> edropout.optimal_probabilities(jnp.array([9.0, 1.0, 0.0]))
        Array([0.75, 0.25, 0.  ], dtype=float32)
    """
    moments = _checks.check_magnitudes("moments", moments)
    smoothing = _checks.check_fraction("smoothing", smoothing)
    if weights is None:
        return _probabilities(moments, None, smoothing)
    with jax.ensure_compile_time_eval():
        sizes = as_numbers(weights)
        sizes = abs(widen(sizes) if isinstance(sizes, Array) else sizes)
    sizes = _checks.check_magnitudes("abs(weights)", sizes)
    if sizes.shape != moments.shape:
        raise ValueError(
            f"weights has shape {sizes.shape} and moments {moments.shape}. "
            "Pass one weight for each feature."
        )
    return _probabilities(moments, sizes, smoothing)


@jax.jit
def _probabilities(moments: Array, weights: Array | None, smoothing: Scalar) -> Array:
    scales = square_roots(moments)
    if weights is not None:
        sizes = magnitudes(weights)
        product = (scales / invertible(scales.max())) * (sizes / invertible(sizes.max()))
        valid = jnp.isfinite(scales) & jnp.isfinite(sizes)
        scales = nan_unless(valid, above_zero_where((scales > 0) & (sizes > 0), product))
    return normalize(scales, smoothing)


def square_roots(moments: Array) -> Array:
    """Return the scales `s_i`, with no gradient; NaN for a negative moment."""
    return jnp.sqrt(widen(lax.optimization_barrier(lax.stop_gradient(moments))))


def normalize(scales: Array, smoothing: Scalar = 0.0) -> Array:
    """Turn non-negative scales into smoothed probabilities; any invalid one makes them all NaN.

    All-zero scales count as equal ones.
    """
    scales = lax.optimization_barrier(lax.stop_gradient(scales))
    # One reduction finds the peak and any invalid scale, which the division makes infinite.
    sound = scales >= 0
    peak = (jnp.where(sound, scales, 1) / sound.astype(scales.dtype)).max()
    relative = jnp.where(peak == 0, 1, scales / invertible(peak))
    probs = above_zero_where(scales > 0, relative / relative.sum())
    smoothing = lax.stop_gradient(jnp.asarray(smoothing, probs.dtype))
    probs = (1 - smoothing) * probs + smoothing / as_float(probs.size)
    return nan_unless(jnp.isfinite(peak) & (smoothing >= 0) & (smoothing <= 1), probs)
