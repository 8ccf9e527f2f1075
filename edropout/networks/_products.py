"""Products in the precision of their operands."""

import jax
import jax.numpy as jnp
from jax import lax


def precision_for(x: jax.Array) -> lax.Precision | None:
    """Left alone, a TPU multiplies float32 as bfloat16, and a recent GPU as TensorFloat-32."""
    return lax.Precision.HIGHEST if x.dtype.itemsize >= 4 else None


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, precision=precision_for(a))
