"""Argument checks for the public functions. Each returns its argument in one standard form."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from edropout._core._schemes import find_scheme
from edropout._core._types import Axes, Scalar

# Rounding d features up to 2^-31 each stays within the promised 1%, and float32 counts to k.
MAX_SIZE = 2**24


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def check_key(key: Any) -> Array:
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", ())
    typed = dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    if not typed and dtype != np.uint32:
        found = type(key).__name__ if dtype is None else f"a {dtype} array of shape {shape}"
        raise TypeError(
            f"The first argument must be a key such as jax.random.key(0), but it is {found}. "
            "Are the arguments swapped? The key comes first."
        )
    if len(shape) != (0 if typed else 1):
        raise ValueError(f"Expected one key, got keys of shape {shape}. Use jax.vmap for several.")
    return key


def check_scalar(name: str, value: Any) -> Scalar:
    """Return a Python float, or the tracer."""
    if np.ndim(value) != 0:
        raise ValueError(
            f"{name} must be one number, but it has shape {np.shape(value)}. "
            "Check the order of the arguments, or use jax.vmap for several values."
        )
    if value is None or isinstance(value, str | bool):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    return value if is_traced(value) else float(value)


def check_fraction(name: str, value: Any) -> Scalar:
    fraction = check_scalar(name, value)
    if not is_traced(fraction) and not 0 <= fraction <= 1:
        raise ValueError(f"{name} must lie in [0, 1], got {value}. Pass a fraction, such as 0.5.")
    return fraction


def check_rate(rate: Any, scheme: str) -> Scalar:
    _refuse_traced_size("rate", rate, scheme)
    return check_fraction("rate", rate)


def check_draws(k: Any, scheme: str) -> Scalar:
    draws = check_scalar("k", k)
    _refuse_traced_size("k", draws, scheme)
    if is_traced(draws):
        return draws
    if not 0 < draws <= MAX_SIZE:
        raise ValueError(f"k must be above 0 and at most 2^24 = {MAX_SIZE:,}, got {k}.")
    if not find_scheme(scheme).counts_draws:
        return draws
    if draws != int(draws):
        raise ValueError(
            f"k counts draws, so it must be a whole number, got {k}. "
            "For a dropout rate, pass k = round((1 - rate) * d)."
        )
    return int(draws)


def _refuse_traced_size(name: str, value: Any, scheme: str) -> None:
    if find_scheme(scheme).counts_draws and is_traced(value):
        raise TypeError(
            f"{name} is traced, but with scheme={scheme!r} it fixes the number of draws, which "
            "must be known at compile time. Pass a Python number (static_argnames under jax.jit), "
            "or use scheme='odds'."
        )


def check_feature_count(name: str, shape: tuple[int, ...]) -> None:
    if not shape or 0 in shape:
        raise ValueError(
            f"{name} has no features (feature shape {shape}). It needs at least one; "
            "check the order of the arguments and feature_axes."
        )
    if math.prod(shape) > MAX_SIZE:
        raise ValueError(
            f"{name} has {math.prod(shape):,} features; the limit is 2^24 = {MAX_SIZE:,}. "
            "Sample over fewer axes, or split the features into groups with jax.vmap."
        )


def check_magnitudes(name: str, values: ArrayLike, *, may_be_zero: bool = True) -> Array:
    """Check per-feature values whose common scale is of no account (moments, probabilities)."""
    with jax.ensure_compile_time_eval():
        in_jax = any(isinstance(leaf, Array) for leaf in jax.tree.leaves(values))
        values = jnp.asarray(values) if in_jax else np.asarray(values)
        check_feature_count(name, values.shape)
        if jnp.issubdtype(values.dtype, jnp.complexfloating):
            raise TypeError(f"{name} must be real, got {values.dtype}. Pass absolute values.")
        if is_traced(values):
            return jnp.asarray(values)
        if not ((values >= 0) & (values < np.inf)).all():
            raise ValueError(
                f"{name} must be finite and non-negative, but ranges from {values.min()} to "
                f"{values.max()}. Look for NaN or overflow in the data that it came from."
            )
        if not (may_be_zero or values.any()):
            raise ValueError(f"{name} is all zero. Give at least one feature a positive value.")
    if isinstance(values, np.ndarray) and values.dtype == np.float64 and values.any():
        # Narrowing to float32 must turn no value into zero or infinity.
        tiny = np.finfo(jax.dtypes.canonicalize_dtype(np.float64)).tiny
        values = np.where(values > 0, np.maximum(values / values.max(), tiny), 0)
    return jnp.asarray(values)


def check_shape(shape: Axes) -> tuple[int, ...]:
    sizes = _integers("shape", shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"shape must hold no negative size, got {shape}.")
    return sizes


def check_axes(name: str, axes: Axes, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the axes as non-negative numbers, in the order that the array has them."""
    given = _integers(name, axes)
    if not all(-len(shape) <= axis < len(shape) for axis in given):
        raise ValueError(f"{name}={axes} names an axis that x, of shape {shape}, does not have.")
    distinct = {axis % len(shape) for axis in given}
    if len(distinct) < len(given):
        raise ValueError(f"{name}={axes} names an axis twice. Name each once.")
    return tuple(sorted(distinct))


def check_feature_axes(axes: Axes, shape: tuple[int, ...]) -> tuple[int, ...]:
    features = check_axes("feature_axes", axes, shape) if shape else ()
    check_feature_count("x", tuple(shape[axis] for axis in features))
    return features


def _integers(name: str, value: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, value if np.ndim(value) else [value]))
    except TypeError:
        raise TypeError(f"{name} must be an int or a tuple of ints, got {value!r}.") from None


def check_where(where: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    if where is None:
        return None
    where = jnp.asarray(where)
    if where.dtype != bool:
        raise TypeError(f"where must be boolean, got {where.dtype}. Pass `mask != 0`.")
    if where.ndim != len(shape) or any(
        size not in (1, full) for size, full in zip(where.shape, shape, strict=True)
    ):
        raise ValueError(
            f"where has shape {where.shape}, but it needs the rank of x and must broadcast to "
            f"{shape}. For a mask over tokens, pass where=mask[..., None]."
        )
    return where
