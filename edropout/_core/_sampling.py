"""From probabilities to counts and masks, by each of the schemes."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.tree_util import Partial
from jax.typing import ArrayLike, DTypeLike

from edropout._core import _checks, _multinomial
from edropout._core._checks import MAX_SIZE
from edropout._core._moments import normalize
from edropout._core._numbers import (
    Axes,
    Deferred,
    Scalar,
    above_zero_where,
    as_float,
    computed_once,
    is_traced,
    nan_unless,
    running_sum,
    widen,
    with_automatic_sharding,
)
from edropout._core._threefry import random_words

SchemeName = Literal["multinomial", "bernoulli", "odds"]
DEFAULT_SCHEME: SchemeName = "multinomial"

# Below this rate, the paper's scheme is too unlike standard dropout to be taken for granted.
_LEAST_RATE_FOR_DEFAULT = 0.25


def sample_counts(
    key: Array, probs: ArrayLike, k: Scalar, shape: Axes = (), *, scheme: SchemeName = "multinomial"
) -> Array:
    """Draw how often each feature is picked: `m ~ Multinomial(k; p)`.

    The other schemes draw `m_i ~ Bernoulli(pi_i)` independently. For "odds",
    `pi_i = k p_i / (1 + k p_i)`. For "bernoulli", `pi_i = min(1, lambda p_i)` with `sum(pi) = k`
    (Wangni et al., 2018); if at most `k` features are live, it keeps them all and adds no noise.

    Args:
        key: a JAX random key.
        probs: one joint distribution over all its entries (at most 2^24). It need not sum to 1.
        k: the number of draws, at most 2^24. The other schemes take a fraction or a tracer.
        shape: how many independent samples to draw.
        scheme: "multinomial" (the paper's), "odds" or "bernoulli".

    Returns:
        int32 counts of shape `shape + probs.shape`.

    Raises:
        ValueError: if `probs` is negative, non-finite or all zero. Traced, it gives counts of -1.

    Examples:
        >>> import edropout, jax, jax.numpy as jnp
        >>> counts = edropout.sample_counts(jax.random.key(0), jnp.array([3.0, 1.0, 0.0]), 8, (2,))
        >>> counts.sum(axis=1).tolist(), counts[:, 2].tolist()
        ([8, 8], [0, 0])
    """
    return _sample(key, probs, k, shape, scheme, _as_counts)


def sample_mask(
    key: Array,
    probs: ArrayLike,
    k: Scalar,
    shape: Axes = (),
    *,
    scheme: SchemeName = "multinomial",
    dtype: DTypeLike | None = None,
) -> Array:
    """Draw an unbiased dropout mask, `eps_i = m_i / E[m_i]`: for the paper, `m_i / (k p_i)`.

    The counts `m` are those that `sample_counts` gives for the same arguments. A feature with
    probability 0 gets 0. No gradient flows to `probs`.

    Args:
        key: a JAX random key.
        probs: one joint distribution over all its entries. It need not sum to 1.
        k: the number of draws, as for `sample_counts`.
        shape: how many independent masks to draw.
        scheme: "multinomial" (the paper's), "odds" or "bernoulli".
        dtype: the mask's type; by default float32, or float64 where `probs` is.

    Returns:
        A mask of shape `shape + probs.shape`.

    Raises:
        ValueError: if `probs` is negative, non-finite or all zero. Traced, it gives NaN.

    Examples:
        >>> import edropout, jax, jax.numpy as jnp
        >>> x = jnp.ones((10_000, 3)) * jnp.array([[4.0, 2.0, 1.0]])
        >>> probs = edropout.optimal_probabilities(edropout.second_moments(x))
        >>> mask = edropout.sample_mask(jax.random.key(0), probs, 2, (len(x),))
        >>> bool(jnp.allclose(mask.mean(axis=0), 1, atol=0.1))
        True
    """
    if dtype is not None and not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"dtype must be a float type, got {dtype}. For integers use sample_counts.")
    mask = _sample(key, probs, k, shape, scheme, _as_mask)
    return mask if dtype is None else mask.astype(dtype)


def _as_counts(counts: Array, expected: Array, valid: Array) -> Array:
    return jnp.where(valid, counts.astype(jnp.int32), -1)


def _as_mask(counts: Array, expected: Array, valid: Array) -> Array:
    weights = 1 / jnp.where(expected > 0, expected, 1)
    return nan_unless(valid, counts.astype(weights.dtype) * jnp.broadcast_to(weights, counts.shape))


_Finish = Callable[[Array, Array, Array], Array]


def _sample(
    key: Array, probs: ArrayLike, k: Scalar, shape: Axes, scheme: SchemeName, finish: _Finish
) -> Array:
    key = _checks.check_key(key)
    checked = _checks.check_magnitudes("probs", probs, may_be_zero=False)
    k = _check_draws(k, scheme)
    check_size_is_known(checked.size, scheme)
    draws, budget = (k, None) if SCHEMES[scheme].counts_draws else (None, k)
    return _compiled_sample(key, checked, budget, draws, _checks.check_shape(shape), scheme, finish)


@functools.partial(jax.jit, static_argnames=("draws", "shape", "scheme", "finish"))
def _compiled_sample(
    key: Array,
    probs: Array,
    budget: Array | None,
    draws: int,
    shape: tuple[int, ...],
    scheme: SchemeName,
    finish: _Finish,
) -> Array:
    """Sample with a static number of `draws`, or with a traced `budget` if there is one."""

    def sample(key: Array, probs: Array, budget: Array | None) -> Array:
        flat = normalize(widen(probs).ravel())
        valid = ~jnp.isnan(flat[0]) & jnp.any(probs != 0)
        if budget is not None:
            valid &= (budget > 0) & (budget <= MAX_SIZE)
        k = draws if budget is None else jnp.asarray(budget, flat.dtype)
        counts, expected = SCHEMES[scheme].draw(key, flat, k, shape, None)
        return finish(counts(), expected, valid).reshape(shape + probs.shape)

    return with_automatic_sharding(sample, key, *lax.stop_gradient((probs, budget)))


def capped_shares(probs: Array, k: Scalar) -> Array:
    """Return `pi_i = min(1, p_i / level)`, at the level where they sum to `k`.

    These are the probabilities with which Wangni et al. (2018) sparsify gradients.
    """
    level = lax.platform_dependent(probs, k, cpu=_level_by_lowering, default=_level_by_sorting)
    capped = probs >= level
    return jnp.where(probs > 0, jnp.where(capped, 1, probs / jnp.where(capped, 1, level)), 0)


def draw_independently(key: Array, keep: Array, shape: tuple[int, ...]) -> tuple[Deferred, Array]:
    """Return deferred booleans of shape `shape + keep.shape`, and the probabilities used.

    Those are `keep` rounded up to a whole number of the random integers' steps.
    """
    bits = jnp.finfo(keep.dtype).bits
    word, steps = jnp.dtype(f"uint{bits}"), 2.0 ** (bits - 1)
    thresholds = jnp.ceil(keep * steps)
    full = shape + keep.shape

    def decide(key: Array, thresholds: Array) -> Array:
        random = random_words(key, full) if bits == 32 else jax.random.bits(key, full, word)
        return random >> 1 < lax.broadcast(thresholds, shape)

    kept = Partial(functools.partial(computed_once, decide), key, thresholds.astype(word))
    return kept, thresholds / steps


def _level_by_sorting(probs: Array, k: Scalar) -> Array:
    # Capping only the j largest gives the level (sum of the others) / (k - j). Each such guess
    # is too high unless j is right, so the least of them is the answer.
    budgets = k - jnp.flip(lax.iota(probs.dtype, probs.size))
    return _guess(running_sum(jnp.sort(probs, stable=False)), budgets).min()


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


class Scheme(NamedTuple):
    """How probabilities `p` and a strength `k` become counts `m`; the mask is `m / E[m]`.

    Attributes:
        k_for_rate: `(rate, d) -> k`.
        draw: `(key, p, k, shape, even) -> (deferred m, E[m])`. `even` is `1 - rate`, or None.
        mean_square: `(p, k) -> E[mask^2]`, for `p` and `k` above zero.
        counts_draws: whether `k` is a whole number, which must be known at compile time.
    """

    k_for_rate: Callable[..., Scalar]
    draw: Callable[..., tuple[Deferred, Array]]
    mean_square: Callable[..., Array]
    counts_draws: bool = False


def draws_for_rate(rate: float, features: int) -> int:
    """The multinomial scheme's `k`."""
    return max(1, round((1 - rate) * features))


def _odds_for_rate(rate: Scalar, features: int) -> Scalar:
    # The floor keeps `k` finite at rate 0.
    return as_float(features) * (1 - rate) / jnp.maximum(rate, 2.0**-100)


def _independent_scheme(
    k_for_rate: Callable[..., Scalar], keep_probabilities: Callable[[Array, Scalar], Array]
) -> Scheme:
    """A scheme that keeps or drops each feature on its own."""

    def draw(
        key: Array, probs: Array, k: Scalar, shape: tuple[int, ...], even: Array | None
    ) -> tuple[Deferred, Array]:
        keep = above_zero_where((probs > 0) & (k > 0), keep_probabilities(probs, k))
        if even is not None:
            # Standard dropout's probability exactly, with no rounding on the way.
            keep = jnp.where(jnp.all(probs == probs[0]) | (even == 1), even, keep)
        return draw_independently(key, keep, shape)

    return Scheme(k_for_rate, draw, lambda probs, k: 1 / keep_probabilities(probs, k))


# To add a scheme, add it here. Only type checkers need its name in `SchemeName`.
SCHEMES: dict[SchemeName, Scheme] = {
    "multinomial": Scheme(
        draws_for_rate,
        lambda key, probs, k, shape, even: _multinomial.draw(key, probs, k, shape),
        lambda probs, k: 1 + (1 - probs) / (k * probs),
        counts_draws=True,
    ),
    "bernoulli": _independent_scheme(lambda rate, d: (1 - rate) * as_float(d), capped_shares),
    "odds": _independent_scheme(_odds_for_rate, lambda probs, k: k * probs / (1 + k * probs)),
}


def find_scheme(name: str) -> Scheme:
    if not isinstance(name, str) or name not in SCHEMES:
        *others, last = map(repr, SCHEMES)
        raise ValueError(f"Unknown scheme {name!r}. Use {', '.join(others)} or {last}.")
    return SCHEMES[name]


def check_rate(rate: Any, scheme: str | None) -> Scalar:
    """Check a rate for this scheme. None stands for the default, which a low rate may not use."""
    _refuse_traced_size("rate", rate, DEFAULT_SCHEME if scheme is None else scheme)
    rate = _checks.check_fraction("rate", rate)
    if scheme is None and 0 < rate < _LEAST_RATE_FOR_DEFAULT:
        raise ValueError(
            f"rate={rate:g} is below {_LEAST_RATE_FOR_DEFAULT}, so name the scheme. Pass "
            "scheme='odds' for a rate as gentle as standard dropout's, or scheme='multinomial' for "
            "the paper's formula, which zeroes over a third of the features however low the rate."
        )
    return rate


def _check_draws(k: Any, scheme: str) -> Scalar:
    draws = _checks.check_scalar("k", k)
    _refuse_traced_size("k", draws, scheme)
    if is_traced(draws):
        return draws
    if not 0 < draws <= MAX_SIZE:
        raise ValueError(f"k must be above 0 and at most 2^24 = {MAX_SIZE:,}, got {k}.")
    if not find_scheme(scheme).counts_draws:
        if draws < 1:
            warnings.warn(
                f"k={k} keeps under one feature on average. If it is a dropout rate, pass "
                "k = d (1 - rate) / rate for 'odds', or k = d (1 - rate) for 'bernoulli'.",
                stacklevel=4,
            )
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


def check_size_is_known(size: Any, scheme: str) -> None:
    if find_scheme(scheme).counts_draws and is_symbolic_dim(size):
        raise ValueError(
            f"The number of features is the symbol {size}, but scheme={scheme!r} must know it at "
            "compile time. Fix the size of the feature axes, or use scheme='odds'."
        )
