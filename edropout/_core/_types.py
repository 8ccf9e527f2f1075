"""The types of arguments that many functions share."""

from collections.abc import Callable, Sequence

from jax import Array

Axes = int | Sequence[int]
Scalar = float | Array

# A large array, held as a `jax.tree_util.Partial` that makes it from a few small ones.
Recipe = Callable[[], Array]
