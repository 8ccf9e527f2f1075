"""JAX's default random bits, computed faster on a CPU.

There JAX runs Threefry's rounds as a loop over whole arrays. Written out, the rounds fuse into one
vectorised kernel with whatever uses them.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)


@functools.partial(jax.jit, static_argnames="shape")  # so that its many steps are traced once
def random_words(key: Array, shape: tuple[int, ...]) -> Array:
    """Return what `jax.random.bits(key, shape, uint32)` does by default."""
    stock = functools.partial(jax.random.bits, shape=shape, dtype=jnp.uint32)
    return _on_cpu(lambda data: _random_bits(data, 32, shape), stock, key, shape)


def sample_quickly(sample: Callable[[Array], Array], key: Array, shape: tuple[int, ...]) -> Array:
    """Return `sample(key)`, for a sampler of `jax.random` that draws an array of this shape."""
    if not jax.threefry_partitionable.value:  # JAX then numbers the entries in another way
        return sample(key)
    return _on_cpu(
        lambda data: sample(jax.random.wrap_key_data(data, impl=_generator())), sample, key, shape
    )


def _on_cpu(
    from_key_data: Callable[[Array], Array],
    stock: Callable[[Array], Array],
    key: Array,
    shape: tuple[int, ...],
) -> Array:
    size = math.prod(shape)
    if str(jax.random.key_impl(key)) != "threefry2x32" or is_symbolic_dim(size) or size >= 2**32:
        return stock(key)
    return lax.platform_dependent(
        key, cpu=lambda key: from_key_data(jax.random.key_data(key)), default=stock
    )


def _random_bits(key_data: Array, width: int, shape: tuple[int, ...]) -> Array:
    left, right = _threefry(key_data, shape)
    if width == 64:
        return left.astype(jnp.uint64) << 32 | right.astype(jnp.uint64)
    return (left ^ right).astype(f"uint{width}")


def _threefry(key_data: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Threefry-2x32 (Salmon et al., 2011) of each entry's index."""
    first, second = key_data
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
    return left, right


@functools.cache
def _generator() -> Any:
    """A kind of key of our own, so that JAX's samplers still turn the bits into numbers.

    How they do that differs between JAX's versions. `jax.extend` promises nothing, so only
    standard dropout depends on it.
    """
    from jax.extend.random import define_prng_impl, threefry_prng_impl

    return define_prng_impl(
        key_shape=threefry_prng_impl.key_shape,
        seed=threefry_prng_impl.seed,
        split=threefry_prng_impl.split,
        fold_in=threefry_prng_impl.fold_in,
        random_bits=_random_bits,
        name="threefry2x32_written_out",
        tag="fry_out",
    )
