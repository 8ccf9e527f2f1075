"""Telling attention weights from features. One layer may be called on both, so only values tell."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from edropout._core._numbers import widen

# Weights in float32 may have come from a softmax in bfloat16.
_LEAST_TOLERANCE = 0.02


@jax.jit
def are_attention_weights(x: Array) -> Array:
    """Whether `x` has three axes or more, none of it is negative, and its rows sum to 1.

    A row that is wholly masked may hold zeros or NaN. Axes under `vmap` count too.
    """
    if not (x.ndim and jnp.issubdtype(x.dtype, jnp.floating)):
        return jnp.array(False)
    tolerance = max(_LEAST_TOLERANCE, float(jnp.finfo(x.dtype).eps))
    x = widen(lax.stop_gradient(x))
    sums = jnp.where(x < 0, 2, x).sum(-1)  # so that one pass also finds a negative entry
    is_whole = abs(sums - 1) <= tolerance
    return _has_two_axes(sums) & is_whole.any() & jnp.all(is_whole | ~(sums > 0))


@custom_vmap
def _has_two_axes(x: Array) -> Array:
    return jnp.array(x.ndim >= 2)


_has_two_axes.def_vmap(lambda size, mapped, x: (_has_two_axes(x), False))
