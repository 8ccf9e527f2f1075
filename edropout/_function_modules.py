"""Flax modules for the arms that need no moments, with the keywords of our own layer's call.

Their `function` takes `(key, x, rate, broadcast_dims, where)`. None leaves the input alone.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
from flax import nnx
from jax import Array


class Dropout(nn.Dropout):
    """Named as Flax's layer is, because Linen derives a layer's keys from its name."""

    function: Any = dataclasses.field(default=None, kw_only=True)

    @nn.compact
    def __call__(
        self,
        inputs: Array,
        deterministic: bool | None = None,
        rng: Array | None = None,
        *,
        where: Array | None = None,
        moments: Any = None,
    ) -> Array:
        if nn.merge_param("deterministic", self.deterministic, deterministic) or not self.function:
            return inputs
        key = self.make_rng(self.rng_collection) if rng is None else rng
        return self.function(key, inputs, self.rate, self.broadcast_dims, where)


class NnxDropout(nnx.Dropout):
    def __init__(
        self,
        rate: float,
        *,
        function: Any,
        broadcast_dims: Sequence[int] = (),
        deterministic: bool = False,
        rng_collection: str = "dropout",
        rngs: Any = None,
    ) -> None:
        super().__init__(
            rate,
            broadcast_dims=broadcast_dims,
            deterministic=deterministic,
            rng_collection=rng_collection,
            rngs=rngs,
        )
        self.function = function

    def __call__(
        self,
        inputs: Array,
        *,
        deterministic: bool | None = None,
        rngs: Any = None,
        where: Array | None = None,
        moments: Any = None,
    ) -> Array:
        is_off = self.deterministic if deterministic is None else deterministic
        if is_off or not self.function:
            return inputs
        source = self.rngs if rngs is None else rngs
        if source is None:
            raise ValueError("This dropout layer has no keys. Build it with rngs=nnx.Rngs(seed).")
        stream = source[self.rng_collection] if isinstance(source, nnx.Rngs) else source
        key = stream if isinstance(stream, Array) else stream()
        return self.function(key, inputs, self.rate, self.broadcast_dims, where)
