"""Fixed linear maps of an image plane, as two matrix products that XLA:CPU runs at full speed."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


@dataclass(frozen=True, eq=False)
class Separable:
    """`y[u, v] = sum over p, r, c of down[u, p, r] across[v, p, c] x[r, c]`, for 4-D `x`.

    Each direction is the other's gradient. Automatic differentiation would put the large operand
    on the left, and pay for transposing it and the result.
    """

    down: np.ndarray
    across: np.ndarray

    def apply(self, x: jax.Array) -> jax.Array:
        return _forward(self, x)

    def apply_transposed(self, y: jax.Array) -> jax.Array:
        return _backward(self, y)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _forward(plan: Separable, x: jax.Array) -> jax.Array:
    x = jnp.tensordot(jnp.asarray(plan.down, x.dtype), x, axes=1)
    across = _repeat(plan.across, len(x), x.dtype)
    return lax.dot_general(across, x, (((2, 3), (1, 2)), ((0,), (0,))))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _backward(plan: Separable, y: jax.Array) -> jax.Array:
    across = _repeat(plan.across.transpose(1, 2, 0), len(y), y.dtype)
    y = lax.dot_general(across, y, (((3,), (1,)), ((0,), (0,))))
    return jnp.tensordot(jnp.asarray(plan.down.transpose(2, 0, 1), y.dtype), y, axes=2)


def _repeat(matrix: np.ndarray, times: int, dtype: np.dtype) -> jax.Array:
    return jnp.asarray(np.broadcast_to(matrix, (times, *matrix.shape)), dtype)


_forward.defvjp(lambda plan, x: (_forward(plan, x), None), lambda plan, _, g: (_backward(plan, g),))
_backward.defvjp(
    lambda plan, y: (_backward(plan, y), None), lambda plan, _, g: (_forward(plan, g),)
)
