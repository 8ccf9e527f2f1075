"""From probabilities to counts and masks."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from edropout._core import _axes, _checks
from edropout._core._numbers import nan_unless, widen
from edropout._core._probabilities import normalize
from edropout._core._schemes import SCHEMES, SchemeName
from edropout._core._sharding import with_automatic_sharding
from edropout._core._types import Axes, Scalar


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
    k = _checks.check_draws(k, scheme)
    _checks.check_size_is_known(checked.size, scheme)
    draws, budget = (k, None) if SCHEMES[scheme].counts_draws else (None, k)
    return _compiled_sample(key, checked, budget, draws, _axes.check_shape(shape), scheme, finish)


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
            valid &= (budget > 0) & (budget <= _axes.MAX_SIZE)
        k = draws if budget is None else jnp.asarray(budget, flat.dtype)
        counts, expected = SCHEMES[scheme].draw(key, flat, k, shape, None)
        return finish(counts(), expected, valid).reshape(shape + probs.shape)

    return with_automatic_sharding(sample, key, *lax.stop_gradient((probs, budget)))
