"""From a batch to its second moments, and from moments to probabilities."""

import math
from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from edropout._core import _checks
from edropout._core._types import Axes, Scalar


def second_moments(
    x: ArrayLike,
    *,
    feature_axes: Axes = -1,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Array:
    """Return each feature's second moment, `s_i^2 = mean(x_i^2)` over the examples.

    Args:
        x: a batch. Every axis that is not a feature axis counts examples.
        feature_axes: the axes that the result keeps, in the order that `x` has them.
        where: booleans with the rank of `x`. False entries count for nothing, whatever they hold.
        axis_name: a `pmap`, `shard_map` or `vmap` axis to pool sums and counts over.

    Returns:
        The moments in float32 or wider; 0 for a feature with no entries.

    Example:
        >>> import edropout, jax.numpy as jnp
        >>> edropout.second_moments(jnp.array([[1.0, 0.0], [3.0, 2.0]]))
        Array([5., 2.], dtype=float32)
    """
    x = jnp.asarray(x)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        raise TypeError(f"x must be real, got {x.dtype}. Pass jnp.abs(x).")
    features = _checks.check_feature_axes(feature_axes, x.shape)
    where = _checks.check_where(where, x.shape)
    x = widen(x) if where is None else jnp.where(where, widen(x), 0)
    return _mean(x * x, _example_axes(x, features), where, axis_name)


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

    Example:
        >>> import edropout, jax.numpy as jnp
        >>> edropout.optimal_probabilities(jnp.array([9.0, 1.0, 0.0]))
        Array([0.75, 0.25, 0.  ], dtype=float32)
    """
    scales = jnp.sqrt(lax.stop_gradient(widen(_checks.check_magnitudes("moments", moments))))
    smoothing = _checks.check_fraction("smoothing", smoothing)
    if weights is not None:
        sizes: Any = weights
        sizes = abs(sizes if hasattr(sizes, "shape") else jnp.asarray(sizes))
        sizes = lax.stop_gradient(widen(_checks.check_magnitudes("abs(weights)", sizes)))
        if sizes.shape != scales.shape:
            raise ValueError(
                f"weights has shape {sizes.shape} and moments {scales.shape}. "
                "Pass one weight for each feature."
            )
        product = (scales / _invertible(scales.max())) * (sizes / _invertible(sizes.max()))
        scales = _above_zero_where((scales > 0) & (sizes > 0), product)
    return normalize(scales, smoothing)


def normalize(scales: Array, smoothing: Scalar = 0.0, *, all_zero: float = 1.0) -> Array:
    """Turn non-negative scales into smoothed probabilities; any invalid one makes them all NaN.

    `all_zero` stands in for every scale if none is above zero.
    """
    peak = jnp.where(scales >= 0, scales, jnp.inf).max()
    relative = jnp.where(peak == 0, all_zero, scales / _invertible(peak))
    probs = _above_zero_where(scales > 0, relative / relative.sum())
    probs = (1 - smoothing) * probs + smoothing / probs.size
    valid = (peak < jnp.inf) & (smoothing >= 0) & (smoothing <= 1)
    return lax.stop_gradient(jnp.where(valid, probs, jnp.nan))


def root_mean_squares(
    x: Array, features: tuple[int, ...], where: Array | None, axis_name: Hashable | None
) -> Array:
    """Return `sqrt(second_moments(x))` at any scale of `x`, with non-finite entries as zeros."""
    sizes = jnp.abs(widen(lax.stop_gradient(x)))
    counted = sizes < jnp.inf if where is None else (sizes < jnp.inf) & where
    sizes = jnp.where(counted, sizes, 0)
    examples = _example_axes(x, features)
    peak = sizes.max(examples, keepdims=True, initial=0)
    if axis_name is not None:
        peak = lax.pmax(peak, axis_name)
    peak = _invertible(peak)
    scaled = sizes * (1 / peak)
    return peak.squeeze(examples) * jnp.sqrt(_mean(scaled * scaled, examples, where, axis_name))


def widen(x: Array) -> Array:
    """Cast to the type that sums run in: float32, or float64 where `x` has it."""
    return x.astype(jnp.float64 if x.dtype == jnp.float64 else jnp.float32)


def _invertible(divisor: Array) -> Array:
    """Keep a divisor and its reciprocal normal, since XLA flushes subnormal numbers to zero."""
    tiny = jnp.finfo(divisor.dtype).tiny
    return jnp.clip(divisor, tiny, 1 / tiny)


def _above_zero_where(live: Array, values: Array) -> Array:
    """Undo underflow, which would silence a live feature."""
    return jnp.where(live, jnp.maximum(values, jnp.finfo(values.dtype).tiny), values)


def _example_axes(x: Array, features: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis for axis in range(x.ndim) if axis not in features)


def _mean(
    values: Array, axes: tuple[int, ...], where: Array | None, axis_name: Hashable | None
) -> Array:
    """Average over `axes`, given that `values` is already zero outside `where`."""
    total = values.sum(axes)
    count: Scalar = float(math.prod(values.shape[axis] for axis in axes))
    if where is not None:
        repeats = math.prod(values.shape[axis] for axis in axes if where.shape[axis] == 1)
        count = where.sum(axes, dtype=values.dtype) * float(repeats)
    if axis_name is not None:
        total, count = lax.psum(total, axis_name), lax.psum(count, axis_name)
    return total / jnp.maximum(count, 1)
