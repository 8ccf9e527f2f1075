"""Checks and conversions that the formulas share."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from edropout._core import as_numbers, is_traced, nan_unless


def as_vector(values: ArrayLike, name: str, size: int | None = None) -> jax.Array:
    """Return one float for each feature."""
    vector = as_floats(values)
    if vector.ndim != 1 or vector.size == 0 or size not in (None, vector.size):
        features = "each feature" if size is None else f"each of the {size} features"
        raise ValueError(f"{name} needs one entry for {features}, but has shape {vector.shape}.")
    return vector


def as_magnitudes(values: ArrayLike, name: str, size: int | None = None) -> jax.Array:
    """Return moments or probabilities. Invalid ones raise, or give NaN when traced."""
    vector = as_vector(values, name, size)
    valid = jnp.all(jnp.isfinite(vector) & (vector >= 0))
    if not is_traced(valid) and not valid:
        raise ValueError(f"{name} must be finite and non-negative. Look for NaN in the data.")
    return nan_unless(valid, vector)


def as_examples(x: ArrayLike) -> jax.Array:
    """Return a matrix with a row for each example; a vector is one example."""
    examples = as_floats(x)
    if examples.ndim not in (1, 2) or examples.size == 0:
        raise ValueError(f"x must have shape (d,) or (n, d), not {examples.shape}.")
    return jnp.atleast_2d(examples)


def positive(value: ArrayLike, name: str) -> jax.Array:
    """Return `value` as floats, refusing it if it is known not to be positive."""
    if not is_traced(value) and not np.all(np.asarray(value) > 0):
        raise ValueError(f"{name} must be positive, not {value}.")
    return as_floats(value)


def over_probabilities(squares: jax.Array, probs: ArrayLike) -> jax.Array:
    """Divide the last axis by the normalised `probs`; a silent feature never drawn gives 0."""
    probs = as_magnitudes(probs, "probs", squares.shape[-1])
    probs = jnp.where(probs.sum() == 0, 1, probs)  # all zeros mean equal, as for `sample_mask`
    probs = jnp.broadcast_to(probs / probs.sum(), squares.shape)
    return squares / jnp.where((probs == 0) & (squares == 0), 1, probs)


def as_floats(values: ArrayLike) -> jax.Array:
    """Return floats of single precision or wider."""
    array = jnp.asarray(as_numbers(values, integers_as=np.float64))
    return array.astype(jnp.promote_types(jnp.result_type(array, float), jnp.float32))
