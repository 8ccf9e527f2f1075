"""Running under Explicit mesh axes, where scatter, gather and cumsum cannot infer a sharding."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.sharding import AxisType, NamedSharding, PartitionSpec


def with_automatic_sharding(
    function: Callable[..., Array], *arguments: Any, like: Array | None = None
) -> Array:
    """Call `function`, leaving its inner shardings to the compiler.

    The result is sharded as `like` is, or else replicated.
    """
    arrays = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, Array)]
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(a).sharding.mesh for a in arrays)]
    mesh = next((mesh for mesh in meshes if AxisType.Explicit in mesh.axis_types), None)
    if mesh is None:
        return function(*arguments)
    spec = PartitionSpec() if like is None else jax.typeof(like).sharding.spec
    with jax.sharding.use_abstract_mesh(mesh):
        automatic = jax.sharding.auto_axes(
            function, axes=mesh.explicit_axes, out_sharding=NamedSharding(mesh, spec)
        )
        return automatic(*arguments)
