"""What multinomial dropout adds to the logistic loss: Propositions 1 and 4."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from edropout._core import sample_mask
from edropout.theory._arguments import (
    as_examples,
    as_magnitudes,
    as_vector,
    over_probabilities,
    positive,
)


def regularizer(weights: ArrayLike, x: ArrayLike, probs: ArrayLike, k: int) -> jax.Array:
    """Return Proposition 1's regulariser to second order.

        R(w) = E[q (1 - q) w' C w] / 2,    q = sigmoid(w . x),    C = mask_covariance(x, p, k)

    The mean is over the rows of `x`. `C` is never formed, so the cost is `O(n d)`.

    Examples:
        >>> from edropout import theory
        >>> print(theory.regularizer([1.0, -1.0], [[1.0, 1.0]], [0.5, 0.5], k=2))
        0.25
    """
    scores, variances = _score_mean_and_variance(weights, x, probs, k)
    return jnp.mean(jax.nn.sigmoid(scores) * jax.nn.sigmoid(-scores) * variances) / 2


def monte_carlo_regularizer(
    key: jax.Array, weights: ArrayLike, x: ArrayLike, probs: ArrayLike, k: int, samples: int = 1000
) -> jax.Array:
    """Estimate Proposition 1's exact regulariser, the dropout loss less the clean loss.

        R(w) = E[softplus(w . (x * eps)) - softplus(w . x)]

    It does not depend on the labels. Each row of `x` gets `samples` masks. The first-order term,
    whose mean is zero, is taken off each: the estimate stays unbiased, varies less and is never
    negative.

    Examples:
        >>> import jax
        >>> from edropout import theory
        >>> key, x = jax.random.key(0), [[1.0, 1.0]]
        >>> estimate = theory.monte_carlo_regularizer(key, [1.0, -1.0], x, [0.5, 0.5], k=2)
        >>> print(f"{estimate:.1f}")
        0.2
    """
    x = as_examples(x)
    terms = x * as_vector(weights, "weights", x.shape[1])[None]
    probs = as_vector(probs, "probs", x.shape[1])
    scores = terms.sum(axis=1)
    positive(samples, "samples")

    def excess_loss(key: jax.Array) -> jax.Array:
        masked = jnp.sum(terms * sample_mask(key, probs, k, scores.shape), axis=1)
        tangent = jax.nn.softplus(scores) + jax.nn.sigmoid(scores) * (masked - scores)
        return jnp.mean(jnp.maximum(jax.nn.softplus(masked) - tangent, 0))

    estimate = jax.lax.map(excess_loss, jax.random.split(key, samples)).mean()
    # As in the closed forms: no mask is unbiased for a feature that matters and is never drawn.
    never_drawn = jnp.isinf(over_probabilities(jnp.abs(terms).max(axis=0), probs))
    return jnp.where(jnp.any(never_drawn), jnp.inf, estimate)


def tight_regularizer_bound(
    weights: ArrayLike, x: ArrayLike, probs: ArrayLike, k: int
) -> jax.Array:
    """Return the bound on the second-order regulariser that follows from `q (1 - q) <= 1/4`.

        (sum(w_i^2 s_i^2 / p_i) - E[(w . x)^2]) / (8 k),    s_i^2 = E[x_i^2]

    It is least at `optimal_probabilities(moments, weights=w)`, the paper's Equation 3.

    Examples:
        >>> from edropout import theory
        >>> print(theory.tight_regularizer_bound([3.0, 1.0], [[1.0, 1.0]], [0.5, 0.5], k=2))
        0.25
    """
    return jnp.mean(_score_mean_and_variance(weights, x, probs, k)[1]) / 8


def regularizer_bound(
    weights: ArrayLike, moments: ArrayLike, probs: ArrayLike, k: int
) -> jax.Array:
    """Return Proposition 4's bound on the second-order regulariser.

        |w|^2 (sum(s_i^2 / p_i) - sum(s_i^2)) / (8 k),    s_i^2 = moments[i]

    Whatever `w` is, it is least at `optimal_probabilities(moments)`.

    Examples:
        >>> from edropout import theory
        >>> print(theory.regularizer_bound([3.0, 1.0], [1.0, 1.0], [0.5, 0.5], k=2))
        1.25
    """
    moments = as_magnitudes(moments, "moments")
    weights = as_vector(weights, "weights", moments.size)
    spread = jnp.sum(over_probabilities(moments, probs) - moments)
    return jnp.sum(weights**2) * spread / (8 * positive(k, "k"))


def _score_mean_and_variance(
    weights: ArrayLike, x: ArrayLike, probs: ArrayLike, k: int
) -> tuple[jax.Array, jax.Array]:
    """Return the mean and variance of `w . (x * eps)` over the masks, for each row."""
    x = as_examples(x)
    terms = x * as_vector(weights, "weights", x.shape[1])[None]
    scores = terms.sum(axis=1)
    spread = over_probabilities(terms**2, probs).sum(axis=1) - scores**2
    return scores, jnp.maximum(spread, 0) / positive(k, "k")
