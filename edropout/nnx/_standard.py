"""Standard dropout as an NNX module, and how every NNX layer here reads its settings."""

import jax.numpy as jnp
from flax import nnx
from jax import Array

from edropout._core import Scalar, check_fraction, output_without_draws, standard_dropout

KeySource = nnx.Rngs | nnx.RngStream | Array


class Dropout(nnx.Dropout):
    """A `flax.nnx.Dropout` that gives the same output for the same key, in less memory.

    It keeps one bit of each entry for the backward pass, where Flax's layer keeps a byte. On a CPU
    it is also faster. It takes Flax's arguments, and has the same state.

    Attributes:
        rate: the probability of zeroing an entry. It may be traced or an `nnx.Variable`. Assign a
            traced rate to a built layer as `layer.rate = nnx.data(rate)`, or use `set_rate`.
        broadcast_dims: axes that share one mask.
        deterministic: whether to return the input unchanged.
        rng_collection: the name of the stream of keys.
        rngs: where the keys come from, unless the call names a source.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> from flax import nnx
        >>> ours = edropout.nnx.Dropout(0.1, rngs=nnx.Rngs(0))
        >>> flaxs = nnx.Dropout(0.1, rngs=nnx.Rngs(0))
        >>> bool((ours(jnp.ones(100)) == flaxs(jnp.ones(100))).all())
        True
    """

    def __call__(
        self, inputs: Array, *, deterministic: bool | None = None, rngs: KeySource | None = None
    ) -> Array:
        """Apply a fresh mask, or nothing if `deterministic`."""
        if is_deterministic(self, deterministic):
            return inputs
        rate = current_rate(self)
        if (trivial := output_without_draws(inputs, check_fraction("rate", rate))) is not None:
            return trivial
        return standard_dropout(next_key(self, rngs), inputs, rate, self.broadcast_dims)


def is_deterministic(layer: nnx.Dropout, given: bool | None) -> bool:
    deterministic = layer.deterministic if given is None else given
    if deterministic is None:
        raise ValueError(
            f"No `deterministic` argument was provided to {type(layer).__name__}. Pass it to the "
            "constructor or the call, or use model.train(), model.eval() or nnx.view."
        )
    return deterministic


def current_rate(layer: nnx.Dropout) -> Scalar:
    if isinstance(layer.rate, nnx.Variable):  # it may have been cast with the model
        return jnp.asarray(layer.rate[...], float)
    return float(layer.rate) if isinstance(layer.rate, bool) else layer.rate


def next_key(layer: nnx.Dropout, given: KeySource | None) -> Array:
    source = layer.rngs if given is None else given
    if source is None:
        raise ValueError(
            "`deterministic` is False, but no `rngs` argument was provided to "
            f"{type(layer).__name__}. Pass rngs=nnx.Rngs(seed) to the constructor or the call."
        )
    if isinstance(source, nnx.Rngs):
        return source[layer.rng_collection]()
    if isinstance(source, nnx.RngStream):
        return source()
    if isinstance(source, Array):
        return source
    raise TypeError(f"rngs must be a Rngs, RngStream or jax.Array, but got {type(source)}.")
