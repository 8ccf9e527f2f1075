"""How fast SGD with dropout converges: Lemma 1 and Theorem 1."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from edropout.theory._arguments import as_floats, positive


def regret_bound(radius: ArrayLike, learning_rate: ArrayLike, gradients: ArrayLike) -> jax.Array:
    """Return Lemma 1's bound on `sum(g_t . (w_t - w*))`, for any `|w*| <= r`.

        r^2 / (2 eta) + eta sum(|g_t|^2) / 2

    It holds on every path of `w_{t+1} = w_t - eta g_t` from `w_1 = 0`. `gradients` has a row for
    each step.

    Examples:
        >>> from edropout import theory
        >>> print(theory.regret_bound(1.0, 0.5, [[1.0, 0.0], [0.0, 1.0]]))
        1.5
    """
    eta = positive(learning_rate, "learning_rate")
    squares = jnp.sum(jnp.square(as_floats(gradients)))
    return positive(radius, "radius") ** 2 / (2 * eta) + eta * squares / 2


def step_size(
    radius: ArrayLike, squared_norm: ArrayLike, steps: ArrayLike, *, lipschitz: ArrayLike = 1.0
) -> jax.Array:
    """Return Theorem 1's step size, `r / (G B sqrt(n))`.

    Args:
        radius: `r`, a bound on the norm of the weights `w*` to compete with.
        squared_norm: `B^2`, a bound on `E|x * eps|^2` such as `expected_squared_norm`.
        steps: `n`.
        lipschitz: `G`, the loss's Lipschitz constant; 1 for the logistic loss.

    Examples:
        >>> from edropout import theory
        >>> print(theory.step_size(radius=5.0, squared_norm=4.0, steps=100))
        0.25
    """
    r, gradient_norm, root_steps = _terms(radius, squared_norm, steps, lipschitz)
    return r / (gradient_norm * root_steps)


def risk_bound(
    radius: ArrayLike, squared_norm: ArrayLike, steps: ArrayLike, *, lipschitz: ArrayLike = 1.0
) -> jax.Array:
    """Return Theorem 1's bound on the excess risk, `G B r / sqrt(n)`.

    After `n` steps of size `step_size` on independent examples, the average of `w_1 ... w_n` has
    an expected dropout loss at most this far above that of `w*`. The arguments are `step_size`'s.

    Examples:
        >>> from edropout import theory
        >>> print(theory.risk_bound(radius=5.0, squared_norm=4.0, steps=100))
        1.0
    """
    r, gradient_norm, root_steps = _terms(radius, squared_norm, steps, lipschitz)
    return r * gradient_norm / root_steps


def _terms(
    radius: ArrayLike, squared_norm: ArrayLike, steps: ArrayLike, lipschitz: ArrayLike
) -> list[jax.Array]:
    """Return `r`, `G B` and `sqrt(n)`."""
    r, b_squared, n, g = jnp.broadcast_arrays(
        positive(radius, "radius"),
        positive(squared_norm, "squared_norm"),
        positive(steps, "steps"),
        positive(lipschitz, "lipschitz"),
    )
    return [r, g * jnp.sqrt(b_squared), jnp.sqrt(n)]
