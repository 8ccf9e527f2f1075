"""What both forms of response normalisation share."""

import jax
from jax import lax

WIDTH = 9
SCALE = 0.001 / WIDTH


def gain(root: jax.Array) -> jax.Array:
    return root * lax.sqrt(root)  # several times quicker than a general power
