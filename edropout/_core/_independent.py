"""Independent keep-or-drop decisions with unequal probabilities."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from edropout._core._primitives import computed_once, random_words, running_sum
from edropout._core._types import Scalar


def capped_shares(probs: Array, k: Scalar) -> Array:
    """Return `pi_i = min(1, p_i / level)`, at the level where they sum to `k`.

    These are the probabilities with which Wangni et al. (2018) sparsify gradients.
    """
    # Capping only the j largest gives the level (sum of the others) / (k - j). Each such guess
    # is too high unless j is right, so the least of them is the answer.
    uncapped_sums = running_sum(_sort_magnitudes(probs))
    budgets = k - jnp.flip(lax.iota(probs.dtype, probs.size))
    guesses = uncapped_sums / jnp.where(budgets > 0, budgets, 1)
    level = jnp.where(budgets > 0, guesses, jnp.finfo(probs.dtype).max).min()
    capped = probs >= level
    return jnp.where(probs > 0, jnp.where(capped, 1, probs / jnp.where(capped, 1, level)), 0)


def draw(key: Array, keep: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return booleans of shape `shape + keep.shape`, and the probabilities really used.

    Those are `keep` rounded up to a whole number of the random integers' steps.
    """
    bits = jnp.finfo(keep.dtype).bits
    word, steps = jnp.dtype(f"uint{bits}"), 2.0 ** (bits - 1)
    thresholds = jnp.ceil(keep * steps)
    full = shape + keep.shape

    def decide(key: Array, thresholds: Array) -> Array:
        random = random_words(key, full) if bits == 32 else jax.random.bits(key, full, word)
        return random >> 1 < lax.broadcast(thresholds, shape)

    return computed_once(decide, key, thresholds.astype(word), only_on_cpu=True), thresholds / steps


def _sort_magnitudes(values: Array) -> Array:
    """Sort non-negative floats by their bits: the same order, and a much faster comparison."""
    integer = jnp.dtype(f"int{jnp.finfo(values.dtype).bits}")
    ordered = lax.sort(lax.bitcast_convert_type(values, integer), is_stable=False)
    return lax.bitcast_convert_type(ordered, values.dtype)
