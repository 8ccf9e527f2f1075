"""Conversions and guards that keep arithmetic right at every scale and under JAX's checks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from edropout._core._types import Scalar


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def as_numbers(values: Any, integers_as: type = np.float32) -> Any:
    """Return a JAX array if `values` holds one, and else a NumPy array that is not of integers.

    JAX would wrap NumPy's 64-bit integers round to 32 bits.
    """
    if isinstance(values, Array):
        return values
    if isinstance(values, list | tuple) and any(
        isinstance(leaf, Array) for leaf in jax.tree.leaves(values)
    ):
        return jnp.asarray([as_numbers(part, integers_as) for part in values])
    if hasattr(values, "__jax_array__"):
        return jnp.asarray(values.__jax_array__())
    array = np.asarray(values)
    if array.dtype == object:  # Python's integers past 64 bits
        return array.astype(np.float64)
    return array.astype(integers_as) if array.dtype.kind in "iub" else array


def as_float(size: Any) -> Scalar:
    """Return an array's size, which under `jax.export` may be a symbol, as a float."""
    return jnp.asarray(size).astype(float) if is_symbolic_dim(size) else float(size)


def widen(x: Array) -> Array:
    """Cast to the type that sums run in: single precision, or double where `x` has it."""
    if x.dtype == jnp.float64 or jnp.issubdtype(x.dtype, jnp.complexfloating):
        return x
    return x.astype(jnp.float32)


def magnitudes(x: Array) -> Array:
    """Return `abs(x)` as values that carry no gradient and that the compiler cannot foresee.

    XLA regroups products of constants: `(x / peak)^2` would become `x^2 * (1 / peak)^2`, which
    overflows, and is NaN for a silent feature.
    """
    return jnp.abs(widen(lax.optimization_barrier(lax.stop_gradient(x))))


def nan_unless(valid: Array, values: Array) -> Array:
    """Spoil invalid values. Valid ones meet no NaN on the way, which `debug_nans` would report."""
    return values + jnp.sqrt(jnp.where(valid, 0, -1).astype(values.dtype))


def invertible(divisor: Array) -> Array:
    """Keep a divisor and its reciprocal normal, since XLA flushes subnormal numbers to zero."""
    tiny = jnp.finfo(divisor.dtype).tiny
    return jnp.clip(divisor, tiny, 1 / tiny)


def above_zero_where(live: Array, values: Array) -> Array:
    """Undo underflow, which would silence a live feature."""
    return jnp.where(live, jnp.maximum(values, jnp.finfo(values.dtype).tiny), values)
