"""Independent keep-or-drop decisions with unequal probabilities."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from edropout._core._primitives import computed_once
from edropout._core._threefry import random_words
from edropout._core._types import Recipe, Scalar


def capped_shares(probs: Array, k: Scalar) -> Array:
    """Return `pi_i = min(1, p_i / level)`, at the level where they sum to `k`.

    These are the probabilities with which Wangni et al. (2018) sparsify gradients.
    """
    level = lax.platform_dependent(probs, k, cpu=_level_by_lowering, default=_level_by_sorting)
    capped = probs >= level
    return jnp.where(probs > 0, jnp.where(capped, 1, probs / jnp.where(capped, 1, level)), 0)


def draw(key: Array, keep: Array, shape: tuple[int, ...]) -> tuple[Recipe, Array]:
    """Return a recipe for booleans of shape `shape + keep.shape`, and the probabilities used.

    Those are `keep` rounded up to a whole number of the random integers' steps.
    """
    bits = jnp.finfo(keep.dtype).bits
    word, steps = jnp.dtype(f"uint{bits}"), 2.0 ** (bits - 1)
    thresholds = jnp.ceil(keep * steps)
    full = shape + keep.shape

    def decide(key: Array, thresholds: Array) -> Array:
        random = random_words(key, full) if bits == 32 else jax.random.bits(key, full, word)
        return random >> 1 < lax.broadcast(thresholds, shape)

    kept = computed_once(decide, key, thresholds.astype(word), only_on_cpu=True)
    return Partial(jnp.asarray, kept), thresholds / steps


def _level_by_sorting(probs: Array, k: Scalar) -> Array:
    # Capping only the j largest gives the level (sum of the others) / (k - j). Each such guess
    # is too high unless j is right, so the least of them is the answer.
    budgets = k - jnp.flip(lax.iota(probs.dtype, probs.size))
    return _guess(jnp.cumsum(jnp.sort(probs)), budgets).min()


def _level_by_lowering(probs: Array, k: Scalar) -> Array:
    """Cap what the last guess reaches, and guess again. A few rounds beat a CPU's sort."""

    def next_guess(probs: Array, k: Scalar, level: Array) -> Array:
        capped = probs >= level
        return _guess(jnp.where(capped, 0, probs).sum(), k - capped.sum(dtype=probs.dtype))

    def lower(guesses: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return *guesses[1:], next_guess(*fixed, guesses[-1])

    fixed = lax.stop_gradient((probs, k))
    first = next_guess(*fixed, largest := jnp.array(jnp.finfo(probs.dtype).max))
    top = jnp.full_like(first, largest)
    before_least, _, _ = lax.while_loop(lambda g: g[2] < g[1], lower, (top, top, first))
    return next_guess(probs, k, before_least)  # outside the loop, so that it has a gradient


def _guess(uncapped_sum: Array, budget: Array) -> Array:
    level = uncapped_sum / jnp.where(budget > 0, budget, 1)
    return jnp.where(budget > 0, level, jnp.finfo(level.dtype).max)
