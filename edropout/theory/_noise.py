"""How much noise a dropout method adds, from the second moments alone."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from edropout._core import (
    SCHEMES,
    Scalar,
    SchemeName,
    check_rate,
    nan_unless,
    optimal_probabilities,
)


def evenness(moments: ArrayLike) -> Array:
    """Return `sum(s)^2 / (d sum(s^2))`: 1 for equal moments, and `1 / d` for one live feature.

    It is the share of standard dropout's added noise that the "odds" scheme adds. All-zero moments
    count as equal ones.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> round(float(edropout.theory.evenness(jnp.array([9.0, 1.0, 0.0, 0.0]))), 2)
        0.4
    """
    probs = optimal_probabilities(moments)
    return jnp.clip(1 / (probs.size * jnp.sum(probs**2)), 1 / probs.size, 1)


def noise(
    moments: ArrayLike, rate: Scalar, *, scheme: SchemeName = "multinomial", smoothing: Scalar = 0.0
) -> Array:
    """Return `E‖y‖^2 / E‖x‖^2` for `y = evolutional_dropout(key, x, rate, ...)`.

    It is `sum(s_i^2 E[eps_i^2]) / sum(s_i^2)`, where `E[eps_i^2]` is `1 + (1 - p_i) / (k p_i)` for
    "multinomial" and `1 / pi_i` for the others. No dropout has noise 1, standard dropout
    `1 / (1 - rate)`, and "odds" `1 + evenness(moments) * rate / (1 - rate)`. Rate 1 counts as
    infinite noise. All-zero moments count as equal ones.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> moments = jnp.array([100.0, 1.0, 1.0, 1.0])
        >>> round(float(edropout.theory.noise(moments, 0.5)), 2)
        1.32
    """
    rate = check_rate(rate, scheme)
    energy = optimal_probabilities(moments).ravel() ** 2
    probs = optimal_probabilities(moments, smoothing=smoothing).ravel()
    k = SCHEMES[scheme].k_for_rate(rate, probs.size)
    # The stand-ins for zeros change no result, and keep NaN out of the products.
    mean_square = SCHEMES[scheme].mean_square(
        jnp.maximum(probs, jnp.finfo(probs.dtype).tiny), jnp.where(rate == 1, 1, k)
    )
    total = jnp.sum(energy * jnp.where(energy == 0, 0, mean_square)) / energy.sum()
    valid = ~jnp.isnan(probs[0]) & (rate >= 0) & (rate <= 1)
    return nan_unless(valid, jnp.where(rate == 0, 1, total / jnp.where(rate == 1, 0, 1)))


def equivalent_rate(
    moments: ArrayLike, rate: Scalar, *, scheme: SchemeName = "multinomial", smoothing: Scalar = 0.0
) -> Array:
    """Return the rate at which standard dropout is as noisy: `1 - 1 / noise(...)`.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> round(float(edropout.theory.equivalent_rate(jnp.ones(128), 0.5)), 2)
        0.66
    """
    # Rounding can leave the noise just under 1, and a negative rate would be refused.
    return jnp.maximum(1 - 1 / noise(moments, rate, scheme=scheme, smoothing=smoothing), 0)
