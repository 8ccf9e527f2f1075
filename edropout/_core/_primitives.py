"""Building blocks rephrased for the CPU, where JAX's own would dominate the layer's cost."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)


def random_words(key: Array, shape: tuple[int, ...]) -> Array:
    """Return what `jax.random.bits(key, shape, uint32)` does by default.

    On the CPU, JAX runs Threefry's rounds as a loop over whole arrays. Written out, they fuse into
    one vectorised kernel with whatever uses them.
    """
    stock = functools.partial(jax.random.bits, shape=shape, dtype=jnp.uint32)
    size = math.prod(shape)
    if str(jax.random.key_impl(key)) != "threefry2x32" or is_symbolic_dim(size) or size >= 2**32:
        return stock(key)
    return lax.platform_dependent(key, cpu=functools.partial(_threefry, shape=shape), default=stock)


def _threefry(key: Array, shape: tuple[int, ...]) -> Array:
    """Threefry-2x32 (Salmon et al., 2011) of each entry's index, with the two words folded."""
    first, second = jax.random.key_data(key)
    schedule = (first, second, first ^ second ^ _KEY_PARITY)
    left, right = jnp.full(shape, first), jnp.full(shape, second)
    for axis in range(len(shape)):
        stride = np.uint32(math.prod(shape[axis + 1 :]))
        right += lax.broadcasted_iota(jnp.uint32, shape, axis) * stride
    for group in range(5):
        for turn in _ROTATIONS[group % 2]:
            left = lax.add(left, right)
            high = lax.shift_left(right, np.uint32(turn))
            low = lax.shift_right_logical(right, np.uint32(32 - turn))
            right = lax.bitwise_xor(lax.bitwise_or(high, low), left)
        left = lax.add(left, schedule[(group + 1) % 3])
        right = lax.add(right, schedule[(group + 2) % 3] + np.uint32(group + 1))
    return left ^ right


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
