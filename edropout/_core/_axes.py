"""Checks of shapes and axes. Each returns its argument in one standard form."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.export import is_symbolic_dim
from jax.typing import ArrayLike

from edropout._core._types import Axes

# Rounding d features up to 2^-31 each stays within the promised 1%, and float32 counts to k.
MAX_SIZE = 2**24


def check_feature_count(name: str, shape: tuple[int, ...]) -> None:
    if not shape or 0 in shape:
        raise ValueError(
            f"{name} has no features (feature shape {shape}). It needs at least one; "
            "check the order of the arguments and feature_axes."
        )
    if not is_symbolic_dim(math.prod(shape)) and math.prod(shape) > MAX_SIZE:
        raise ValueError(
            f"{name} has {math.prod(shape):,} features; the limit is 2^24 = {MAX_SIZE:,}. "
            "Sample over fewer axes, or split the features into groups with jax.vmap."
        )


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
    return tuple(sorted(axis % len(shape) for axis in given))


def check_feature_axes(axes: Axes, shape: tuple[int, ...]) -> tuple[int, ...]:
    features = check_axes("feature_axes", axes, shape) if shape else ()
    if len(set(features)) < len(features):
        raise ValueError(f"feature_axes={axes} names an axis twice. Name each once.")
    check_feature_count("x", tuple(shape[axis] for axis in features))
    return features


def feature_shape(x: Any, axes: Axes) -> tuple[int, ...] | None:
    """The shape of the moments of `x`, or None if it is a scalar or has no features."""
    shape = np.shape(x)
    sizes = shape and tuple(shape[axis] for axis in check_axes("feature_axes", axes, shape))
    return None if not shape or 0 in sizes else sizes


def _integers(name: str, value: Any) -> tuple[int, ...]:
    try:
        several = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
        given: Iterable[Any] = value if several else [value]
        sizes: list[Any] = [n if is_symbolic_dim(n) else operator.index(n) for n in given]
        return tuple(sizes)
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
