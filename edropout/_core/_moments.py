"""From a batch to its second moments and probabilities, and how the modules store the moments."""

import functools
import math
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from edropout._core import _checks
from edropout._core._numbers import (
    Axes,
    Scalar,
    above_zero_where,
    as_float,
    as_numbers,
    invertible,
    magnitudes,
    nan_unless,
    widen,
    with_automatic_sharding,
)

# How far a running moment must lie above all those of a batch to be started afresh. Left to
# decay at momentum 0.99, the square of one entry of 1e20 would rule for 8,000 batches.
_SPOILT_FROM = 1e6

# Between these, a mean of plain squares has lost nothing to underflow or overflow.
_LEAST_SAFE_MOMENT, _LARGEST_SAFE_MOMENT = 1e-20, 1e20

# One layer's moments: an array, or one for each `width_label` if it is used at several widths.
Stored = Array | Mapping[str, Array]


def second_moments(
    x: ArrayLike,
    *,
    feature_axes: Axes = -1,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Array:
    """Return each feature's second moment, `s_i^2 = mean(x_i^2)` over the examples.

    Args:
        x: a batch, which counts as `abs(x)` if complex. Every other axis than the features'
            counts examples.
        feature_axes: the axes that the result keeps, in the order that `x` has them.
        where: booleans with the rank of `x`. False entries count for nothing, whatever they hold.
        axis_name: a `pmap`, `shard_map` or `vmap` axis to pool sums and counts over.

    Returns:
        The moments in float32 or wider; 0 for a feature with no entries.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> edropout.second_moments(jnp.array([[1.0, 0.0], [3.0, 2.0]]))
        Array([5., 2.], dtype=float32)
    """
    x = jnp.asarray(as_numbers(x))
    features = _checks.check_feature_axes(feature_axes, x.shape)
    where = _checks.check_where(where, x.shape)
    x = widen(x) if where is None else jnp.where(where, widen(x), 0)
    squares = x.real**2 + x.imag**2 if jnp.iscomplexobj(x) else x * x
    total, count = _sum_and_count(squares, _example_axes(x, features), where, axis_name)
    return total / jnp.maximum(count, 1)


def update_moments(
    moments: ArrayLike,
    x: ArrayLike,
    momentum: Scalar = 0.99,
    *,
    feature_axes: Axes = -1,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Array:
    """Return the running average `momentum * moments + (1 - momentum) * second_moments(x)`.

    Draw the mask from the old moments and then update them, so that no example affects another's
    mask. The result is finite, and float32 or wider. No gradient flows through it.

    One bad batch does no lasting harm. Non-finite entries count for nothing, and a feature with no
    entries keeps its moment. A moment over a million times the largest of the batch is taken for
    the trace of an outlier, and restarts from the batch's. Smaller outliers fade within about
    `20 / (1 - momentum)` batches.

    Args:
        moments: the average so far, shaped as the feature axes. Ones are a neutral start.
        x: the new batch.
        momentum: the share of the old moments that stays.
        feature_axes: the axes that the result keeps.
        where: booleans with the rank of `x`. False entries count for nothing.
        axis_name: a mapped axis to pool the moments over.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> edropout.update_moments(jnp.ones(2), jnp.array([[3.0, 0.0]]), momentum=0.75)
        Array([3.  , 0.75], dtype=float32)
    """
    x = jnp.asarray(as_numbers(x))
    features = _checks.check_feature_axes(feature_axes, x.shape)
    moments = _checks.check_stored_moments(moments)
    _checks.check_moments_fit(moments, tuple(x.shape[axis] for axis in features))
    momentum = _checks.check_fraction("momentum", momentum)
    where = _checks.check_where(where, x.shape)
    axis_name = _checks.check_axis_name(axis_name)
    return _updated(features, axis_name, moments, x, where, momentum, 1 - momentum)


@functools.partial(jax.jit, static_argnames=("features", "axis_name"))
def _updated(
    features: tuple[int, ...], axis_name: Hashable | None, moments: Array, *others: Any
) -> Array:
    def update(old: Array, x: Array, where: Array | None, stay: Array, enter: Array) -> Array:
        sizes, counted = _finite_magnitudes(x, where)
        total, count = _sum_and_count(sizes**2, _example_axes(x, features), counted, axis_name)
        largest = jnp.finfo(old.dtype).max
        batch = jnp.minimum((total / jnp.maximum(count, 1)).astype(old.dtype), largest)
        stay, enter = jnp.asarray(stay, old.dtype), jnp.asarray(enter, old.dtype)
        mixed = jnp.minimum(stay * old + enter * batch, largest)
        spoilt = (old / _SPOILT_FROM > batch.max()) & (batch.max() > 0) & (enter > 0)
        new = jnp.where(count > 0, jnp.where(spoilt, batch, mixed), old)
        return nan_unless(jnp.isfinite(old) & (old >= 0) & (stay >= 0) & (enter >= 0), new)

    return with_automatic_sharding(update, *lax.stop_gradient((moments, *others)), like=moments)


def root_mean_squares(
    x: Array, features: tuple[int, ...], where: Array | None, axis_name: Hashable | None
) -> Array:
    """Return `sqrt(second_moments(x))` at any scale of `x`, with non-finite entries as zeros."""
    at_any_scale = functools.partial(_rescaled_roots, features, axis_name)

    def in_one_pass_if_safe(x: Array, where: Array | None) -> Array:
        moments = second_moments(lax.optimization_barrier(x), feature_axes=features, where=where)
        in_range = (moments > _LEAST_SAFE_MOMENT) & (moments < _LARGEST_SAFE_MOMENT)

        def the_others_are_silent() -> Array:
            peaks = magnitudes(x).max(_example_axes(x, features), initial=0)
            return jnp.all(in_range | (peaks == 0) & (moments == 0))

        all_in_range = in_range.all()
        is_safe = lax.cond(all_in_range, lambda: all_in_range, the_others_are_silent)
        return lax.cond(is_safe, lambda: jnp.sqrt(moments), lambda: at_any_scale(x, where))

    return lax.platform_dependent(
        lax.stop_gradient(x),
        where,
        cpu=in_one_pass_if_safe if axis_name is None else at_any_scale,
        default=functools.partial(_roots_at_three_scales, features, axis_name),
    )


def _roots_at_three_scales(
    features: tuple[int, ...], axis_name: Hashable | None, x: Array, where: Array | None
) -> Array:
    """Sum the squares at three fixed scales, and pick the sum that is in range.

    That takes one pass and no branch. On a GPU, a branch waits for the host.
    """
    sizes, _ = _finite_magnitudes(x, where)
    unit = 2.0 ** (jnp.finfo(sizes.dtype).maxexp // 8)  # the type's range is unit^-8 to unit^8
    scales = jnp.array([1, unit**5, unit**-5], sizes.dtype)
    scaled = jnp.minimum(sizes[..., None] * lax.broadcast_to_rank(scales, x.ndim + 1), unit**3)
    squares, examples = scaled * scaled, _example_axes(x, features)
    if len(examples) > 1:
        # XLA would store the squares before a sum with few results, so this one comes first.
        squares = lax.optimization_barrier(squares.sum(examples[1:], keepdims=True))
    # The barrier keeps XLA from making three sums of it.
    totals = _pooled(lax.optimization_barrier(squares.sum(examples)), axis_name)
    count = jnp.maximum(_count(sizes, examples, where, axis_name), 1)
    plain, small, large = (jnp.sqrt(total / count) for total in jnp.unstack(totals, axis=-1))
    too_small, too_large = totals[..., 0] < unit**-4, totals[..., 0] > unit**4
    return jnp.where(too_small, small / unit**5, jnp.where(too_large, large * unit**5, plain))


def _rescaled_roots(
    features: tuple[int, ...], axis_name: Hashable | None, x: Array, where: Array | None
) -> Array:
    """Divide each feature by its peak before squaring it, which takes a second pass over `x`."""
    sizes, _ = _finite_magnitudes(x, where)
    examples = _example_axes(x, features)
    peak = sizes.max(examples, keepdims=True, initial=0)
    if axis_name is not None:
        peak = lax.pmax(peak, axis_name)
    peak = invertible(peak)
    scaled = sizes * (1 / peak)
    total, count = _sum_and_count(scaled * scaled, examples, where, axis_name)
    return peak.squeeze(examples) * jnp.sqrt(total / jnp.maximum(count, 1))


def _finite_magnitudes(x: Array, where: Array | None) -> tuple[Array, Array]:
    """Return `abs(x)` with zeros for the entries that do not count, and which ones do."""
    sizes = magnitudes(x)
    counted = jnp.isfinite(sizes) if where is None else jnp.isfinite(sizes) & where
    return jnp.where(counted, sizes, 0), counted


def _example_axes(x: Array, features: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis for axis in range(x.ndim) if axis not in features)


def _sum_and_count(
    values: Array, axes: tuple[int, ...], where: Array | None, axis_name: Hashable | None
) -> tuple[Array, Scalar]:
    """Sum over `axes`, given that `values` is already zero outside `where`."""
    return _pooled(values.sum(axes), axis_name), _count(values, axes, where, axis_name)


def _count(
    values: Array, axes: tuple[int, ...], where: Array | None, axis_name: Hashable | None
) -> Scalar:
    if where is None:
        return _pooled(as_float(math.prod(values.shape[axis] for axis in axes)), axis_name)
    repeats = math.prod(values.shape[axis] for axis in axes if where.shape[axis] == 1)
    return _pooled(where.sum(axes, dtype=values.dtype) * as_float(repeats), axis_name)


def _pooled(total: Any, axis_name: Hashable | None) -> Any:
    return total if axis_name is None else lax.psum(total, axis_name)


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


def width_label(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def pick_width(stored: Any, shape: tuple[int, ...]) -> Any:
    """Return a layer's moments for features of this shape."""
    if not isinstance(stored, Mapping):
        return stored
    if width_label(shape) not in stored:
        raise ValueError(
            f"The layer has moments for the widths {', '.join(stored)}, but the feature axes of x "
            f"have shape {shape}. Compute them with the same model and feature_axes."
        )
    return stored[width_label(shape)]


def name_by_path(calls: Mapping[tuple[str, str], Sequence[Array]]) -> dict[str, Array]:
    """Average the calls at each path and width, as "path", or "path:width" if it has several."""
    widths = Counter(path for path, _ in calls)
    return {
        path if widths[path] == 1 else f"{path}:{width}": jnp.stack(list(moments)).mean(0)
        for (path, width), moments in calls.items()
    }


def group_by_layer(named: Mapping[str, ArrayLike]) -> dict[str, Stored]:
    """Check what `name_by_path` gave, and gather each layer's widths."""
    if not isinstance(named, Mapping):
        raise TypeError(
            f"moments must map each layer's path to its moments, got {type(named).__name__}. "
            "Pass the result of layer_moments."
        )
    layers: dict[str, Any] = {}
    for name, moments in named.items():
        if match := re.fullmatch(r"(.*):([\dx]+)", name):
            layers.setdefault(match[1], {})[match[2]] = _checks.check_stored_moments(moments)
        else:
            layers[name] = _checks.check_stored_moments(moments)
    return layers
