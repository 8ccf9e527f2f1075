"""What keeps arithmetic right at every scale, under JAX's checks and in XLA's hands."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.sharding import AxisType, NamedSharding, PartitionSpec

Axes = int | Sequence[int]
Scalar = float | Array

# A large array, held as a `jax.tree_util.Partial` that makes it from a few small ones.
Deferred = Callable[[], Array]


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def as_numbers(values: Any, integers_as: type = np.float32) -> Any:
    """Return a JAX array if `values` holds one, and else a NumPy array that is not of integers.

    JAX would wrap NumPy's 64-bit integers round to 32 bits.
    """
    if isinstance(values, Array):
        return values
    if isinstance(values, list | tuple) and any(
        isinstance(leaf, Array) for leaf in jax.tree.leaves(values)
    ):
        return jnp.asarray([as_numbers(part, integers_as) for part in values])
    if hasattr(values, "__jax_array__"):
        return jnp.asarray(values.__jax_array__())
    array = np.asarray(values)
    if array.dtype == object:  # Python's integers past 64 bits
        return array.astype(np.float64)
    return array.astype(integers_as) if array.dtype.kind in "iub" else array


def as_float(size: Any) -> Scalar:
    """Return an array's size, which under `jax.export` may be a symbol, as a float."""
    return jnp.asarray(size).astype(float) if is_symbolic_dim(size) else float(size)


def widen(x: Array) -> Array:
    """Cast to the type that sums run in: single precision, or double where `x` has it."""
    if x.dtype == jnp.float64 or jnp.issubdtype(x.dtype, jnp.complexfloating):
        return x
    return x.astype(jnp.float32)


def magnitudes(x: Array) -> Array:
    """Return `abs(x)` as values that carry no gradient and that the compiler cannot foresee.

    XLA regroups products of constants: `(x / peak)^2` would become `x^2 * (1 / peak)^2`, which
    overflows, and is NaN for a silent feature.
    """
    return jnp.abs(widen(lax.optimization_barrier(lax.stop_gradient(x))))


def nan_unless(valid: Array, values: Array) -> Array:
    """Spoil invalid values. Valid ones meet no NaN on the way, which `debug_nans` would report."""
    return values + jnp.sqrt(jnp.where(valid, 0, -1).astype(values.dtype))


def invertible(divisor: Array) -> Array:
    """Keep a divisor and its reciprocal normal, since XLA flushes subnormal numbers to zero."""
    tiny = jnp.finfo(divisor.dtype).tiny
    return jnp.clip(divisor, tiny, 1 / tiny)


def above_zero_where(live: Array, values: Array) -> Array:
    """Undo underflow, which would silence a live feature."""
    return jnp.where(live, jnp.maximum(values, jnp.finfo(values.dtype).tiny), values)


def running_sum(values: Array) -> Array:
    """Return `jnp.cumsum(values, axis=-1)`, which with jax 0.12.1 may not compile for an H100."""
    *others, size = values.shape
    window, padding = [*(1 for _ in others), size], [*((0, 0) for _ in others), (size - 1, 0)]
    return lax.reduce_window(values, np.zeros((), values.dtype), lax.add, window, None, padding)


def computed_once(function: Callable[..., Array], *arguments: Array) -> Array:
    """Call `function`. A CPU keeps the result in memory, where XLA would redo it at every use."""
    traced_once = jax.jit(function, inline=True)

    def blank(*arguments: Array) -> Array:
        return jnp.zeros_like(traced_once(*arguments))

    def behind_branch(*arguments: Array) -> Array:
        # The CPU compiler drops barriers just before it fuses, but never fuses across a branch.
        always = lax.optimization_barrier(jnp.array(True))
        return lax.cond(always, traced_once, blank, *arguments)

    return lax.platform_dependent(*arguments, cpu=behind_branch, default=traced_once)


def with_automatic_sharding(
    function: Callable[..., Array], *arguments: Any, like: Array | None = None
) -> Array:
    """Call `function`, leaving its inner shardings to the compiler.

    Under Explicit mesh axes, scatter, gather and cumsum cannot infer one. The result is sharded
    as `like` is, or else replicated.
    """
    arrays = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, Array)]
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(a).sharding.mesh for a in arrays)]
    mesh = next((mesh for mesh in meshes if AxisType.Explicit in mesh.axis_types), None)
    if mesh is None:
        # JAX sets the mesh for a derivative's rule, which can reuse our traces if we do too.
        with jax.sharding.use_abstract_mesh(meshes[0]):
            return function(*arguments)
    spec = PartitionSpec() if like is None else jax.typeof(like).sharding.spec
    with jax.sharding.use_abstract_mesh(mesh):
        automatic = jax.sharding.auto_axes(
            function, axes=mesh.explicit_axes, out_sharding=NamedSharding(mesh, spec)
        )
        return automatic(*arguments)
