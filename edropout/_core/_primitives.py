"""Building blocks rephrased for the CPU, where JAX's own would dominate the layer's cost."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax


def running_sum(values: Array) -> Array:
    """Return `jnp.cumsum(values, axis=-1)`, which on the CPU compiles to a dozen kernels."""
    stock = functools.partial(jnp.cumsum, axis=-1)
    return lax.platform_dependent(values, cpu=_sum_by_doubling, default=stock)


def _sum_by_doubling(values: Array) -> Array:
    size = values.shape[-1]

    def add_shifted(level: Array, sums: Array) -> Array:
        padded = jnp.concatenate([jnp.zeros_like(sums), sums], axis=-1)
        return sums + lax.dynamic_slice_in_dim(padded, size - (1 << level), size, axis=-1)

    return lax.fori_loop(0, (size - 1).bit_length(), add_shifted, values)


def computed_once(
    function: Callable[..., Array], *arguments: Array, only_on_cpu: bool = False
) -> Array:
    """Call `function` and keep its result in memory, so that XLA does not redo it at every use."""
    traced_once = jax.jit(function, inline=True)

    def blank(*arguments: Array) -> Array:
        return jnp.zeros_like(traced_once(*arguments))

    def behind_branch(*arguments: Array) -> Array:
        # The CPU compiler drops barriers just before it fuses, but never fuses across a branch.
        always = lax.optimization_barrier(jnp.array(True))
        return lax.cond(always, traced_once, blank, *arguments)

    def behind_barrier(*arguments: Array) -> Array:
        return lax.optimization_barrier(traced_once(*arguments))

    elsewhere = traced_once if only_on_cpu else behind_barrier
    return lax.platform_dependent(*arguments, cpu=behind_branch, default=elsewhere)
