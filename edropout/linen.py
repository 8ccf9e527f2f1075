"""Evolutional dropout for Flax Linen."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax import traverse_util
from jax import Array
from jax.typing import ArrayLike

from edropout._core import _checks
from edropout._core._layer import evolutional_dropout, output_without_draws
from edropout._core._probabilities import second_moments
from edropout._core._schemes import SchemeName
from edropout._core._types import Axes

__all__ = ["EvolutionalDropout", "layer_moments"]

_SOWN = "dropout_moments"


class EvolutionalDropout(nn.Dropout):
    """A `flax.linen.Dropout` that computes `x * m / (k p)`, with `p_i ∝ sqrt(mean(x_i^2))`.

    It takes Flax's arguments, then `scheme`, `feature_axes`, `axis_name` and `smoothing` as in
    `edropout.evolutional_dropout`; `where` and `moments` are keywords of the call. It holds no
    state, and ignores `axis_name` during `init`.

    Example:
        >>> import edropout, jax, jax.numpy as jnp
        >>> layer = edropout.linen.EvolutionalDropout(0.5, deterministic=False)
        >>> layer.apply({}, jnp.ones((8, 16)), rngs={"dropout": jax.random.key(0)}).shape
        (8, 16)
    """

    scheme: SchemeName = dataclasses.field(default="multinomial", kw_only=True)
    feature_axes: Axes = dataclasses.field(default=-1, kw_only=True)
    axis_name: Hashable | None = dataclasses.field(default=None, kw_only=True)
    smoothing: float = dataclasses.field(default=0.0, kw_only=True)

    @nn.compact
    def __call__(
        self,
        inputs: Array,
        deterministic: bool | None = None,
        rng: Array | None = None,
        *,
        where: ArrayLike | None = None,
        moments: ArrayLike | None = None,
    ) -> Array:
        """Apply a fresh mask, or nothing if `deterministic`."""
        deterministic = nn.merge_param("deterministic", self.deterministic, deterministic)
        rate = _checks.check_rate(self.rate, self.scheme)
        if deterministic:
            return inputs
        if (trivial := output_without_draws(inputs, rate)) is not None:
            return trivial
        return evolutional_dropout(
            self.make_rng(self.rng_collection) if rng is None else rng,
            inputs,
            rate,
            moments=moments,
            scheme=self.scheme,
            feature_axes=self.feature_axes,
            broadcast_dims=self.broadcast_dims,
            where=where,
            axis_name=None if self.is_initializing() else self.axis_name,
            smoothing=self.smoothing,
        )


def layer_moments(
    model: nn.Module, variables: Mapping[str, Any], *args: Any, **kwargs: Any
) -> dict[str, Array]:
    """Run a model, and return the moments `mean(x_i^2)` of the input of each dropout layer.

    It finds Flax's layers as well as ours, so it can be asked before any swap. A layer that is
    called several times gives the mean over its calls; one under `nn.scan`, a row for each step.

    Args:
        model, variables, *args, **kwargs: as for `model.apply(variables, *args, **kwargs)`,
            so `variables` is `{"params": ...}` and not the parameters alone.

    Returns:
        The moments by the layer's path.

    Example:
        >>> import edropout, flax.linen as nn, jax.numpy as jnp
        >>> model = nn.Sequential([nn.relu, nn.Dropout(0.5, deterministic=True)])
        >>> edropout.linen.layer_moments(model, {}, jnp.array([[3.0, -1.0]]))
        {'layers_1': Array([9., 0.], dtype=float32)}
    """

    def sow_moments(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, nn.Dropout) and context.method_name == "__call__":
            moments = second_moments(
                args[0] if args else kwargs["inputs"],
                feature_axes=getattr(layer, "feature_axes", -1),
                where=kwargs.get("where"),
            )
            if not layer.sow("intermediates", _SOWN, moments):
                raise ValueError(
                    f"The moments of {'/'.join(layer.path)} cannot leave its nn.scan or nn.vmap. "
                    "Add 'intermediates': 0 to that transform's variable_axes."
                )
        return call(*args, **kwargs)

    kwargs["mutable"] = True
    with nn.intercept_methods(sow_moments):
        _, state = model.apply(variables, *args, **kwargs)
    return {
        "/".join(path[:-1]): jnp.stack(calls).mean(0)
        for path, calls in traverse_util.flatten_dict(state.get("intermediates", {})).items()
        if path[-1] == _SOWN
    }
