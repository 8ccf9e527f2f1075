"""The NNX module."""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from edropout._core import (
    Axes,
    SchemeName,
    Stored,
    check_fraction,
    check_rate,
    check_stored_moments,
    evolutional_dropout,
    feature_shape,
    is_traced,
    output_without_draws,
    pick_width,
    update_moments,
)
from edropout.nnx._standard import KeySource, current_rate, is_deterministic, next_key

# JAX 0.10 moved this function.
_current_trace = (
    getattr(jax.extend.core, "get_opaque_trace_state", None) or jax.core.get_opaque_trace_state
)

# The trace that a layer last ran in, and the moments that it began there with. As an attribute
# this would become part of the model's state.
_AT_START: weakref.WeakKeyDictionary[nnx.Module, tuple[Any, Array]] = weakref.WeakKeyDictionary()


class EvolutionalDropout(nnx.Dropout):
    """A `flax.nnx.Dropout` that computes `x * m / (k p)`, with `p_i ∝ sqrt(mean(x_i^2))`.

    It takes Flax's arguments, and those of `edropout.evolutional_dropout`. Without stored moments
    its only state is the key stream that Flax's layer has too.

    Args:
        rate: a number, or an `nnx.Variable` that can change without recompiling; see `set_rate`.
        broadcast_dims: axes that share one mask.
        deterministic: whether to return the input unchanged.
        rng_collection: the name of the stream of keys.
        rngs: where the keys come from, unless the call names a source.
        scheme: "multinomial" (the paper's), "odds" or "bernoulli".
        feature_axes: the axes that are sampled over.
        axis_name: a mapped axis to pool the moments over.
        smoothing: the share of the probability that is spread evenly.
        moments: second moments to use instead of each batch's, stored as an `nnx.BatchStat`.
        momentum: update `moments` as a running average after each training call. Within one
            transform, such as `nnx.jit`, every call draws from the moments that it began with.
            Elsewhere each call counts as a new pass, so a layer that is called twice in one pass
            should have fixed moments. An update restores moments of half precision to float32.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> from flax import nnx
        >>> layer = edropout.nnx.EvolutionalDropout(0.5, rngs=nnx.Rngs(0))
        >>> layer(jnp.ones((8, 16))).shape
        (8, 16)
    """

    # Defaults of the class, so that a layer without them is stored as it always was.
    moments: Any = None
    momentum: float | None = None

    def __init__(
        self,
        rate: float | nnx.Variable,
        *,
        broadcast_dims: Sequence[int] = (),
        deterministic: bool | None = False,
        rng_collection: str = "dropout",
        rngs: nnx.Rngs | nnx.RngStream | None = None,
        scheme: SchemeName = "multinomial",
        feature_axes: Axes = -1,
        axis_name: Hashable | None = None,
        smoothing: float = 0.0,
        moments: ArrayLike | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(
            rate,  # type: ignore[arg-type]
            broadcast_dims=broadcast_dims,
            deterministic=deterministic,
            rng_collection=rng_collection,
            rngs=rngs,
        )
        self.scheme = scheme
        self.feature_axes = feature_axes
        self.axis_name = axis_name
        self.smoothing = smoothing
        check_rate(current_rate(self), self.scheme)
        if moments is not None:
            self.moments = as_variables(check_stored_moments(moments))
        if momentum is not None:
            if moments is None:
                raise ValueError(
                    "momentum needs moments to start from, since an NNX layer makes its state "
                    "when it is built. For equal ones, pass moments=jnp.ones(features)."
                )
            self.momentum = float(check_fraction("momentum", momentum))

    def __call__(
        self,
        inputs: Array,
        *,
        deterministic: bool | None = None,
        rngs: KeySource | None = None,
        where: ArrayLike | None = None,
        moments: ArrayLike | None = None,
    ) -> Array:
        """Apply a fresh mask, or nothing if `deterministic`.

        Args:
            inputs: a batch.
            deterministic: whether to return it unchanged.
            rngs: a source of keys to use instead of the layer's own.
            where: booleans with the rank of `inputs`. False entries are ignored and pass unchanged.
            moments: second moments to use for this call.
        """
        if is_deterministic(self, deterministic):
            return inputs
        rate = check_rate(current_rate(self), self.scheme)
        stored = self._stored_moments(inputs, where)
        if (trivial := output_without_draws(inputs, rate)) is not None:
            return trivial
        return evolutional_dropout(
            next_key(self, rngs),
            inputs,
            rate,
            moments=stored if moments is None else moments,
            scheme=self.scheme,
            feature_axes=self.feature_axes,
            broadcast_dims=self.broadcast_dims,
            where=where,
            axis_name=self.axis_name,
            smoothing=self.smoothing,
        )

    def _stored_moments(self, inputs: Array, where: ArrayLike | None) -> Array | None:
        """Return the stored moments to draw from, if any, and advance a running average."""
        if self.moments is None or (shape := feature_shape(inputs, self.feature_axes)) is None:
            return None
        variable = pick_width(self.moments, shape)
        before = variable[...]
        if self.momentum is None:
            return before
        updated = update_moments(
            before,
            inputs,
            self.momentum,
            feature_axes=self.feature_axes,
            where=where,
            axis_name=self.axis_name,
        )
        if before.dtype != updated.dtype:
            # The model was cast to half precision, which would round each small update away.
            variable.update_from_state(jax.tree.map(lambda _: updated, variable))
        variable[...] = updated
        if not (is_traced(before) or is_traced(inputs)):
            return before
        trace = _current_trace(convention="nnx")
        if self not in _AT_START or _AT_START[self][0] != trace:
            _AT_START[self] = trace, before
        return _AT_START[self][1]


def as_variables(stored: Stored) -> Any:
    """Wrap checked moments as the value of a layer's `moments`."""
    return nnx.data(jax.tree.map(lambda moments: nnx.BatchStat(jnp.array(moments)), stored))
