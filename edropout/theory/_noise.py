"""How much noise a dropout method adds, from the second moments alone."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from edropout._core import _checks
from edropout._core._bernoulli import keep_probabilities
from edropout._core._checks import Scalar, Scheme
from edropout._core._layer import draws_for_rate
from edropout._core._probabilities import normalize, optimal_probabilities, widen


def noise(
    moments: ArrayLike, rate: Scalar, *, scheme: Scheme = "multinomial", smoothing: Scalar = 0.0
) -> Array:
    """Return `E‖y‖^2 / E‖x‖^2` for `y = evolutional_dropout(key, x, rate, ...)`.

    It is `sum(s_i^2 E[eps_i^2]) / sum(s_i^2)`, where `E[eps_i^2]` is `1 + (1 - p_i) / (k p_i)` for
    "multinomial" and `1 / pi_i` for "bernoulli". No dropout has noise 1 and standard dropout
    `1 / (1 - rate)`; rate 1 counts as infinite noise. All-zero moments count as equal ones.

    Example:
        >>> import edropout, jax.numpy as jnp
        >>> moments = jnp.array([100.0, 1.0, 1.0, 1.0])
        >>> round(float(edropout.theory.noise(moments, 0.5)), 2)
        1.32
    """
    rate = _checks.check_rate(rate, scheme)
    energy = normalize(widen(_checks.check_magnitudes("moments", moments))).ravel()
    probs = optimal_probabilities(moments, smoothing=smoothing).ravel()
    if scheme == "multinomial":
        mean_square = 1 + (1 - probs) / (draws_for_rate(float(rate), probs.size) * probs)
    else:
        mean_square = 1 / keep_probabilities(probs, (1 - rate) * probs.size)
    total = jnp.where(energy == 0, 0, energy * mean_square).sum()
    valid = ~jnp.isnan(probs[0]) & (rate >= 0) & (rate <= 1)
    return jnp.select(
        [~valid, jnp.asarray(rate == 0), jnp.asarray(rate == 1)], [jnp.nan, 1, jnp.inf], total
    )


def equivalent_rate(
    moments: ArrayLike, rate: Scalar, *, scheme: Scheme = "multinomial", smoothing: Scalar = 0.0
) -> Array:
    """Return the rate at which standard dropout is as noisy: `1 - 1 / noise(...)`.

    Example:
        >>> import edropout, jax.numpy as jnp
        >>> round(float(edropout.theory.equivalent_rate(jnp.ones(128), 0.5)), 2)
        0.66
    """
    # Rounding can leave the noise just under 1, and a negative rate would be refused.
    return jnp.maximum(1 - 1 / noise(moments, rate, scheme=scheme, smoothing=smoothing), 0)
