"""Evolutional dropout for Flax NNX."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from edropout._core import _checks
from edropout._core._layer import evolutional_dropout, output_without_draws
from edropout._core._probabilities import second_moments
from edropout._core._schemes import SchemeName, find_scheme
from edropout._core._types import Axes

__all__ = ["EvolutionalDropout", "layer_moments", "replace_dropouts"]

_Model = TypeVar("_Model", bound=nnx.Module)
_KeySource = nnx.Rngs | nnx.RngStream | Array


class EvolutionalDropout(nnx.Dropout):
    """A `flax.nnx.Dropout` that computes `x * m / (k p)`, with `p_i ∝ sqrt(mean(x_i^2))`.

    It takes Flax's arguments, then `scheme`, `feature_axes`, `axis_name` and `smoothing` as in
    `edropout.evolutional_dropout`; `where` and `moments` are keywords of the call. Its only state
    is the key stream that Flax's layer has too.

    Example:
        >>> import edropout, jax.numpy as jnp
        >>> from flax import nnx
        >>> layer = edropout.nnx.EvolutionalDropout(0.5, rngs=nnx.Rngs(0))
        >>> layer(jnp.ones((8, 16))).shape
        (8, 16)
    """

    def __init__(
        self,
        rate: float,
        *,
        broadcast_dims: Sequence[int] = (),
        deterministic: bool | None = False,
        rng_collection: str = "dropout",
        rngs: nnx.Rngs | nnx.RngStream | None = None,
        scheme: SchemeName = "multinomial",
        feature_axes: Axes = -1,
        axis_name: Hashable | None = None,
        smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            rate,
            broadcast_dims=broadcast_dims,
            deterministic=deterministic,
            rng_collection=rng_collection,
            rngs=rngs,
        )
        _checks.check_rate(rate, scheme)
        self.scheme = scheme
        self.feature_axes = feature_axes
        self.axis_name = axis_name
        self.smoothing = smoothing

    def __call__(
        self,
        inputs: Array,
        *,
        deterministic: bool | None = None,
        rngs: _KeySource | None = None,
        where: ArrayLike | None = None,
        moments: ArrayLike | None = None,
    ) -> Array:
        """Apply a fresh mask, or nothing if `deterministic`."""
        deterministic = self.deterministic if deterministic is None else deterministic
        if deterministic is None:
            raise ValueError(
                "No `deterministic` argument was provided to EvolutionalDropout. Pass it to the "
                "constructor or the call, or use model.train(), model.eval() or nnx.view."
            )
        if deterministic:
            return inputs
        rate = _checks.check_rate(self.rate, self.scheme)
        if (trivial := output_without_draws(inputs, rate)) is not None:
            return trivial
        return evolutional_dropout(
            self._next_key(self.rngs if rngs is None else rngs),
            inputs,
            rate,
            moments=moments,
            scheme=self.scheme,
            feature_axes=self.feature_axes,
            broadcast_dims=self.broadcast_dims,
            where=where,
            axis_name=self.axis_name,
            smoothing=self.smoothing,
        )

    def _next_key(self, source: _KeySource | None) -> Array:
        if source is None:
            raise ValueError(
                "`deterministic` is False, but no `rngs` argument was provided to "
                "EvolutionalDropout. Pass rngs=nnx.Rngs(seed) to the constructor or the call."
            )
        if isinstance(source, nnx.Rngs):
            return source[self.rng_collection]()
        if isinstance(source, nnx.RngStream):
            return source()
        if isinstance(source, Array):
            return source
        raise TypeError(f"rngs must be a Rngs, RngStream or jax.Array, but got {type(source)}.")


def replace_dropouts(
    model: _Model,
    *,
    scheme: SchemeName = "multinomial",
    feature_axes: Axes = -1,
    axis_name: Hashable | None = None,
    smoothing: float = 0.0,
) -> _Model:
    """Turn each `nnx.Dropout` of a built model into an `EvolutionalDropout`, in place.

    Each layer then computes `x * m / (k p)`, and keeps its rate, keys and mode. Layers that are
    already ours take the new keywords; other subclasses of `nnx.Dropout` are left alone. To change
    a part of the model, pass that part.

    Returns:
        The same model.

    Example:
        >>> import edropout
        >>> from flax import nnx
        >>> model = nnx.Sequential(nnx.Dropout(0.1, rngs=nnx.Rngs(0)))
        >>> layer = edropout.nnx.replace_dropouts(model, scheme="odds").layers[0]
        >>> type(layer).__name__, layer.rate
        ('EvolutionalDropout', 0.1)
    """
    if not isinstance(model, nnx.Module):
        raise TypeError(
            f"Expected a built NNX model, got {type(model).__name__}. In a Linen model, write "
            "edropout.linen.EvolutionalDropout in place of nn.Dropout."
        )
    find_scheme(scheme)
    _checks.check_fraction("smoothing", smoothing)
    options = {
        "scheme": scheme,
        "feature_axes": feature_axes,
        "axis_name": axis_name,
        "smoothing": smoothing,
    }
    layers = [
        layer
        for layer in _dropouts(model).values()
        if type(layer) in (nnx.Dropout, EvolutionalDropout)
    ]
    if not layers:
        warnings.warn("The model has no nnx.Dropout, so nothing was replaced.", stacklevel=2)
    for layer in layers:
        # Changing the class keeps every reference to a shared layer valid.
        object.__setattr__(layer, "__class__", EvolutionalDropout)
        for name, value in options.items():
            setattr(layer, name, value)
    return model


def layer_moments(model: nnx.Module, *args: Any, **kwargs: Any) -> dict[str, Array]:
    """Run a copy of a model, and return the moments `mean(x_i^2)` at each dropout layer.

    It finds Flax's layers as well as ours, so it can be asked before any swap. A layer that is
    called several times gives the mean over its calls; one under `nnx.scan`, a row for each step.

    Args:
        model, *args, **kwargs: as for `model(*args, **kwargs)`.

    Returns:
        The moments of each layer's input, by the layer's path.

    Example:
        >>> import edropout, jax.numpy as jnp
        >>> from flax import nnx
        >>> model = nnx.Sequential(nnx.relu, nnx.Dropout(0.5, deterministic=True))
        >>> edropout.nnx.layer_moments(model, jnp.array([[3.0, -1.0]]))
        {'layers/1': Array([9., 0.], dtype=float32)}
    """
    copy = nnx.clone(model)
    for layer in _dropouts(copy).values():
        object.__setattr__(layer, "__class__", _sowing_subclass(type(layer)))
    copy(*args, **kwargs)
    return {
        path: jnp.stack(list(layer.sown_moments)).mean(0)
        for path, layer in _dropouts(copy).items()
        if hasattr(layer, "sown_moments")
    }


def _sowing_subclass(base: type) -> type:
    class Sowing(base):
        def __call__(self, inputs: Array, *args: Any, **kwargs: Any) -> Array:
            axes = getattr(self, "feature_axes", -1)
            moments = second_moments(inputs, feature_axes=axes, where=kwargs.get("where"))
            # By hand: newer Flax allows Module.sow only under nnx.capture, which older Flax lacks.
            earlier = getattr(self, "sown_moments", ())
            self.sown_moments = nnx.Intermediate((*earlier, moments))
            return super().__call__(inputs, *args, **kwargs)

    return Sowing


def _dropouts(model: nnx.Module) -> dict[str, Any]:
    return {
        "/".join(map(str, path)): node
        for path, node in nnx.iter_graph(model)
        if isinstance(node, nnx.Dropout)
    }
