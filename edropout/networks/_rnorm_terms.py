"""What both forms of response normalisation share."""

import jax
from jax import lax

WIDTH = 9
SCALE = 0.001 / WIDTH


def gain(root: jax.Array) -> jax.Array:
    """Return `base^-0.75`, given `root = base^-0.5`."""
    return root * lax.sqrt(root)  # several times quicker than a general power
