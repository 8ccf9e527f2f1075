"""Flax dropout modules that apply a user's function `(key, x, rate)`."""

import dataclasses
from typing import Any

import flax.linen as nn
from flax import nnx
from jax import Array


class Linen(nn.Dropout):
    function: Any = dataclasses.field(default=None, kw_only=True)

    @nn.compact
    def __call__(
        self, inputs: Array, deterministic: bool | None = None, rng: Array | None = None
    ) -> Array:
        if nn.merge_param("deterministic", self.deterministic, deterministic):
            return inputs
        key = self.make_rng(self.rng_collection) if rng is None else rng
        return self.function(key, inputs, self.rate)


class Nnx(nnx.Dropout):
    def __init__(self, rate: float, *, function: Any, **options: Any) -> None:
        super().__init__(rate, **options)
        self.function = function

    def __call__(
        self, inputs: Array, *, deterministic: bool | None = None, rngs: Any = None
    ) -> Array:
        if self.deterministic if deterministic is None else deterministic:
            return inputs
        source = self.rngs if rngs is None else rngs
        if source is None:
            raise ValueError("This dropout has no keys. Pass rngs=nnx.Rngs(seed) to dropout.nnx.")
        stream = source[self.rng_collection] if isinstance(source, nnx.Rngs) else source
        return self.function(stream if isinstance(stream, Array) else stream(), inputs, self.rate)
