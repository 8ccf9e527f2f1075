"""The types of arguments that many functions share."""

from collections.abc import Sequence

from jax import Array

Axes = int | Sequence[int]
Scalar = float | Array
