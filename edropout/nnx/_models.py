"""Functions on all the dropout layers of a built NNX model."""

import warnings
import weakref
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from edropout._core import (
    Axes,
    Scalar,
    SchemeName,
    Stored,
    check_fraction,
    feature_shape,
    find_scheme,
    group_by_layer,
    name_by_path,
    second_moments,
    width_label,
)
from edropout.nnx._layer import EvolutionalDropout, as_variables
from edropout.nnx._standard import Dropout

_Model = TypeVar("_Model", bound=nnx.Module)
_SOWN = "sown_moments_"

# The layers that `layer_moments` saw called more than once in a pass.
_REPEATED: weakref.WeakSet[nnx.Module] = weakref.WeakSet()


class DropoutRate(nnx.Variable):
    """A rate that is part of the model's state, so that changing it recompiles nothing."""


def replace_dropouts(
    model: _Model,
    *,
    scheme: SchemeName = "multinomial",
    feature_axes: Axes = -1,
    axis_name: Hashable | None = None,
    smoothing: float = 0.0,
    moments: Mapping[str, ArrayLike] | None = None,
    momentum: float | None = None,
) -> _Model:
    """Turn each `nnx.Dropout` of a built model into an `EvolutionalDropout`, in place.

    Each layer then computes `x * m / (k p)`, and keeps its rate, keys and mode. Layers that are
    already ours take the new keywords; other subclasses of `nnx.Dropout` are left alone. To change
    a part of the model, pass that part.

    Args:
        model: a built NNX model.
        scheme: "multinomial" (the paper's), "odds" or "bernoulli".
        feature_axes: the axes that are sampled over.
        axis_name: a mapped axis to pool the moments over.
        smoothing: the share of the probability that is spread evenly.
        moments: the result of `layer_moments(model, ...)`, for the layers to store. Without it, a
            layer keeps those that it has.
        momentum: update the stored moments as running averages; without it they stay fixed. It is
            refused if `layer_moments` saw a layer called twice in a pass.

    Returns:
        The same model.

    Examples:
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
    check_fraction("smoothing", smoothing)
    options = {
        "scheme": scheme,
        "feature_axes": feature_axes,
        "axis_name": axis_name,
        "smoothing": smoothing,
    }
    layers = {
        path: layer
        for path, layer in _dropouts(model).items()
        if type(layer) in (nnx.Dropout, Dropout, EvolutionalDropout)
    }
    stored = {} if moments is None else _moments_by_layer(moments, model, layers)
    if momentum is not None:
        momentum = float(check_fraction("momentum", momentum))
        _check_they_can_run(layers, stored)
    if not layers:
        warnings.warn("The model has no nnx.Dropout, so nothing was replaced.", stacklevel=2)
    for path, layer in layers.items():
        # Changing the class keeps every reference to a shared layer valid.
        object.__setattr__(layer, "__class__", EvolutionalDropout)
        for name, value in options.items():
            setattr(layer, name, value)
        if path in stored:
            layer.moments = as_variables(stored[path])
        if layer.moments is not None:
            layer.momentum = momentum
    return model


def _moments_by_layer(
    moments: Mapping[str, ArrayLike], model: nnx.Module, layers: dict[str, Any]
) -> dict[str, Stored]:
    stored, paths = group_by_layer(moments), _dropouts(model)
    if unknown := [path for path in stored if path not in paths]:
        raise ValueError(
            f"moments names {unknown}, but the dropout layers are {list(paths)}. "
            "Pass the result of layer_moments for this same model."
        )
    if missing := [path for path in layers if _held(path, layers, stored) is None]:
        warnings.warn(
            f"moments has no entry for {missing}, so those layers use each batch's own. "
            "Call layer_moments with arguments that reach them.",
            stacklevel=3,
        )
    return stored


def _check_they_can_run(layers: dict[str, Any], stored: dict[str, Stored]) -> None:
    held = {path: _held(path, layers, stored) for path in layers}
    if held and all(moments is None for moments in held.values()):
        raise ValueError(
            "momentum needs moments to start from. Pass moments=layer_moments(model, x)."
        )
    if twice := [
        path for path in layers if layers[path] in _REPEATED or isinstance(held[path], Mapping)
    ]:
        raise ValueError(
            f"The layers {twice} are called more than once in a pass, so a later call's mask could "
            "see an earlier one's update. Leave out momentum to use fixed moments, or give each "
            "call its own layer."
        )


def _held(path: str, layers: dict[str, Any], stored: dict[str, Stored]) -> Any:
    """The moments that a layer is about to have."""
    return stored.get(path, getattr(layers[path], "moments", None))


def set_rate(model: nnx.Module, rate: Scalar) -> None:
    """Set the rate of each edropout layer of a model, in place, without recompiling.

    The first call turns the rates into variables, which join the model's state: make it before
    you compile or restore a checkpoint. It works inside `nnx.jit` too. The "multinomial" scheme,
    whose rate fixes the shape of the program, is refused.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> from flax import nnx
        >>> layer = edropout.nnx.EvolutionalDropout(0.1, scheme="odds", rngs=nnx.Rngs(0))
        >>> edropout.nnx.set_rate(layer, 1.0)
        >>> layer(jnp.ones(3))
        Array([0., 0., 0.], dtype=float32)
    """
    rate = check_fraction("rate", rate)
    ours = Dropout | EvolutionalDropout
    layers = [layer for layer in _dropouts(model).values() if isinstance(layer, ours)]
    if not layers:
        raise ValueError(
            "The model has no EvolutionalDropout or edropout.nnx.Dropout. "
            "Call replace_dropouts first."
        )
    for layer in layers:
        if isinstance(layer, EvolutionalDropout) and find_scheme(layer.scheme).counts_draws:
            raise ValueError(
                f"With scheme={layer.scheme!r} the rate fixes the number of draws, so changing it "
                "would recompile. Use scheme='odds'."
            )
    for layer in layers:
        if isinstance(layer.rate, nnx.Variable):
            layer.rate[...] = jnp.full(layer.rate.shape, rate, layer.rate.dtype)
        else:
            # Layers stacked for nnx.scan need a rate each, as they have a key each.
            stack = () if layer.rngs is None else layer.rngs.count.shape
            layer.rate = nnx.data(DropoutRate(jnp.full(stack, rate, float)))  # type: ignore[assignment]


def layer_moments(model: nnx.Module, *args: Any, **kwargs: Any) -> dict[str, Array]:
    """Run a copy of a model, and return the moments `mean(x_i^2)` at each dropout layer.

    It finds Flax's layers as well as ours, so it can be asked before any swap. A layer that is
    called several times gives the mean over its calls; one under `nnx.scan`, a row for each step.

    Args:
        model: a built NNX model.
        *args: passed on to the model's call.
        **kwargs: passed on to the model's call.

    Returns:
        The moments of each layer's input, by the layer's path. One used at several widths has an
        entry for each, such as "block/drop:64".

    Examples:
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
    originals = _dropouts(model)
    calls = {
        (path, name.removeprefix(_SOWN)): list(sown)
        for path, layer in _dropouts(copy).items()
        for name, sown in vars(layer).items()
        if name.startswith(_SOWN)
    }
    _REPEATED.difference_update(originals.values())
    _REPEATED.update(originals[path] for (path, _), seen in calls.items() if len(seen) > 1)
    return name_by_path(calls)


def _sowing_subclass(base: type) -> type:
    class Sowing(base):
        def __call__(self, inputs: Array, *args: Any, **kwargs: Any) -> Array:
            axes = getattr(self, "feature_axes", -1)
            if (shape := feature_shape(inputs, axes)) is not None:
                moments = second_moments(inputs, feature_axes=axes, where=kwargs.get("where"))
                # By hand: newer Flax sows only under nnx.capture, which older Flax lacks.
                name = _SOWN + width_label(shape)
                setattr(self, name, nnx.Intermediate((*getattr(self, name, ()), moments)))
            return super().__call__(inputs, *args, **kwargs)

    return Sowing


def _dropouts(model: nnx.Module) -> dict[str, Any]:
    return {
        "/".join(map(str, path)): node
        for path, node in nnx.iter_graph(model)
        if isinstance(node, nnx.Dropout)
    }
