"""Standard dropout that gives Flax's output for the same key, and keeps a bit an entry."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from edropout._core import _axes, _checks
from edropout._core._layer import output_without_draws
from edropout._core._masking import keep_where
from edropout._core._numbers import is_traced, nan_unless, widen
from edropout._core._primitives import computed_once
from edropout._core._sharding import with_automatic_sharding
from edropout._core._threefry import sample_quickly
from edropout._core._types import Axes, Scalar


def standard_dropout(key: Array, x: Array, rate: Scalar, broadcast_dims: Axes = ()) -> Array:
    """Zero each entry with probability `rate`, and divide the others by `1 - rate`.

    Args:
        key: a JAX random key.
        x: a floating-point or complex array.
        rate: a number from 0 to 1. It may be traced, and then gives NaN outside that range.
        broadcast_dims: axes that share one mask.

    Returns:
        What Flax's `Dropout` returns for this key.
    """
    if (trivial := output_without_draws(x, _checks.check_fraction("rate", rate))) is not None:
        return trivial
    key = _checks.check_key(key)
    dtype = _checks.check_floating(x).dtype
    shared = _axes.check_axes("broadcast_dims", broadcast_dims, jnp.shape(x))

    # As in Flax, a concrete rate's own type decides the precision of the random numbers.
    keep = lax.stop_gradient(1.0 - widen(jnp.asarray(rate))) if is_traced(rate) else 1.0 - rate
    with jax.named_scope("dropout"):
        # The division stays outside our jit, so that XLA rounds it as it rounds Flax's.
        return _zero_at_random(key, x / _divisor(keep, dtype), keep, shared)


def _divisor(keep: Scalar, dtype: jnp.dtype) -> Scalar:
    if type(keep) is float:
        return keep
    # At rate 1 nothing is kept, and a division by zero would make the gradient NaN.
    divisor = nan_unless(jnp.asarray((keep >= 0) & (keep <= 1)), jnp.where(keep == 0, 1, keep))
    return divisor.astype(dtype)


@functools.partial(jax.jit, static_argnames="shared")
def _zero_at_random(key: Array, x: Array, keep: Array, shared: tuple[int, ...]) -> Array:
    shape = tuple(1 if axis in shared else size for axis, size in enumerate(x.shape))

    def draw(key: Array, keep: Array) -> Array:
        # A rate above 1 keeps everything, so that the divisor's NaN shows.
        keep = jnp.where(keep >= 0, keep, 1)
        return sample_quickly(lambda key: jax.random.bernoulli(key, keep, shape), key, shape)

    def zero(key: Array, x: Array, keep: Array) -> Array:
        return keep_where(computed_once(draw, key, keep, only_on_cpu=True), x)

    return with_automatic_sharding(zero, key, x, keep, like=x)
