"""Changes to the method that might make it win on learned layers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

import edropout

_odds = functools.partial(edropout.evolutional_dropout, scheme="odds")
_TINY = 1e-12


@dataclass(frozen=True)
class Running:
    """A scheme with slow running moments. It has state, so only `layer` can build it."""

    scheme: Any

    def __call__(self, key: Array, x: Array, rate: float) -> Array:
        raise TypeError("Running moments need a module. Build it with `layer`.")


def layer(dropout: Any) -> nn.Module:
    if not isinstance(dropout.method, Running):
        return dropout.linen()
    return edropout.linen.EvolutionalDropout(
        dropout.rate,
        deterministic=dropout.deterministic,
        scheme=dropout.method.scheme,
        momentum=0.99,
    )


def centred(key: Array, x: Array, rate: float) -> Array:
    """Variances for moments, and a dropped unit falls to its mean."""
    mean = x.mean(0, keepdims=True)
    return mean + _odds(key, x - mean, rate)


def half_power(key: Array, x: Array, rate: float) -> Array:
    """`p ∝ sqrt(s)`, midway between standard dropout and the paper's."""
    return _odds(key, x, rate, moments=jnp.sqrt(edropout.second_moments(stop_gradient(x))))


def _variances(x: Array, rate: float) -> Array:
    """Those of the odds scheme's mask, as a differentiable function of the batch."""
    scales = jnp.sqrt(jnp.mean(x**2, 0, keepdims=True) + _TINY)
    return scales.mean() / scales * rate / (1 - rate)


def gradient_through_p(key: Array, x: Array, rate: float) -> Array:
    """The noise's size is differentiated, so the expected penalty has its true gradient."""
    size = jnp.sqrt(_variances(x, rate))
    return x + (_odds(key, x, rate) - x) * size / stop_gradient(size)


def gaussian_mask(key: Array, x: Array, rate: float) -> Array:
    """The same variances and gradient, without the rare huge weights."""
    return x * (1 + jnp.sqrt(_variances(x, rate)) * jax.random.normal(key, x.shape))


def straight_through(key: Array, x: Array, rate: float) -> Array:
    """The backward pass ignores the mask, so nothing pulls a weak unit toward zero."""
    return x + stop_gradient(_odds(key, x, rate) - x)


def rotated(key: Array, x: Array, rate: float) -> Array:
    """Drop the batch's principal components, since the method wins on those as inputs."""
    deviations = x - x.mean(0, keepdims=True)
    fixed = stop_gradient(deviations)
    squares, left = jnp.linalg.eigh(fixed @ fixed.T)
    is_real = squares > 1e-5 * squares[-1]
    directions = fixed.T @ left * jnp.where(is_real, jax.lax.rsqrt(squares), 0)[None]
    components = deviations @ directions
    return x + (_odds(key, components, rate) - components) @ directions.T


VARIANTS: dict[str, Callable[[Array, Array, float], Array]] = {
    "running": Running("multinomial"),
    "odds-running": Running("odds"),
    "odds-centred": centred,
    "odds-half-power": half_power,
    "odds-gradient-through-p": gradient_through_p,
    "odds-gaussian-mask": gaussian_mask,
    "odds-straight-through": straight_through,
    "odds-rotated": rotated,
}
