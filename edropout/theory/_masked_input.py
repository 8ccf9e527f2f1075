"""The second moments of `x * eps` under multinomial dropout."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from edropout.theory._arguments import as_magnitudes, as_vector, over_probabilities, positive


def mask_covariance(x: ArrayLike, probs: ArrayLike, k: int) -> jax.Array:
    """Return the `d` by `d` covariance of `x * eps`, for one example `x`.

        C = (diag(x_i^2 / p_i) - x x') / k

    Examples:
        >>> from edropout import theory
        >>> theory.mask_covariance([1.0, 2.0], [0.5, 0.5], k=2).tolist()
        [[0.5, -1.0], [-1.0, 2.0]]
    """
    x = as_vector(x, "x")
    return (jnp.diag(over_probabilities(x**2, probs)) - jnp.outer(x, x)) / positive(k, "k")


def expected_squared_norm(moments: ArrayLike, probs: ArrayLike, k: int) -> jax.Array:
    """Return Proposition 2's `E|x * eps|^2`, which is the `B^2` of Theorem 1.

        sum(s_i^2 / p_i) / k + sum(s_i^2) (k - 1) / k,    s_i^2 = moments[i]

    By Proposition 3 it is least at `optimal_probabilities(moments)`.

    Examples:
        >>> from edropout import theory
        >>> print(theory.expected_squared_norm([9.0, 1.0], [0.5, 0.5], k=2))
        15.0
        >>> print(theory.expected_squared_norm([9.0, 1.0], [0.75, 0.25], k=2))
        13.0
    """
    moments, draws = as_magnitudes(moments, "moments"), positive(k, "k")
    return (over_probabilities(moments, probs).sum() + (draws - 1) * moments.sum()) / draws
