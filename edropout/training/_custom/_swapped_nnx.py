"""A copy of a built NNX model, whose dropout layers act as an arm's."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from edropout import nnx as ours
from edropout._core import is_traced
from edropout._dropout import Dropout
from edropout._errors import InputError
from edropout._function_modules import NnxDropout
from edropout.training._models import call_keywords, call_nnx, trained_weights

# Other subclasses of Flax's layer do something of their own, such as dropping whole paths.
_SWAPPED = (nnx.Dropout, ours.Dropout, ours.EvolutionalDropout)


def check_has_dropout(model: nnx.Module) -> None:
    if not _layers(model, _SWAPPED):
        raise InputError(
            "The model has no flax.nnx.Dropout, so every arm would be the same. Add one where "
            "dropout should act. Attention's dropout_rate is no such layer."
        )


class SwappedNnx:
    """The copy, taken apart. Its arrays are in `weights`, which a run holds as constants."""

    def __init__(self, model: nnx.Module, dropout: Dropout, trainable: Any, example: Any) -> None:
        self.dropout = dropout
        copy = _swapped(nnx.clone(model), dropout, example)
        parts: Any = nnx.split(copy, trained_weights(trainable), nnx.RngState, nnx.Param, ...)
        self.graph, self.params, self.keys, self.frozen, self.state = parts
        self.weights = {
            "params": nnx.to_pure_dict(self.params),
            "frozen": jax.tree.leaves(self.frozen),
            "state": jax.tree.leaves(self.state),
        }


@dataclass(frozen=True)
class SwappedNnxModel:
    """`weights` and `rate` are the copy's, as traced values."""

    copy: SwappedNnx
    weights: Any
    rate: Any

    def init(self, key: Array, x: Any) -> tuple[Any, Any]:
        # Copied, because a step gives its state's memory away.
        return jax.tree.map(jnp.copy, (self.weights["params"], self.weights["state"]))

    def train(self, params: Any, state: Any, x: Any, key: Array) -> tuple[Array, Any]:
        layer_key, call_key = jax.random.split(key)
        module = self._holding(params, state, layer_key)
        if is_traced(self.rate):
            _set_traced_rate(module, replace(self.copy.dropout, rate=self.rate))
        outputs = call_nnx(module, x, call_key, training=True)
        after = dict(nnx.to_flat_state(nnx.state(module)))
        kept = [after[path] for path, _ in nnx.to_flat_state(self.copy.state)]
        return outputs, jax.tree.leaves(kept)

    def predict(self, params: Any, state: Any, x: Any) -> tuple[Array, Array | None]:
        key = jax.random.key(0)
        return call_nnx(self._holding(params, state, key), x, key, training=False), None

    def _holding(self, params: Any, state: Any, key: Array) -> Any:
        copy = self.copy
        keys = [
            _reseeded(leaf, jax.random.fold_in(key, place))
            for place, leaf in enumerate(jax.tree.leaves(copy.keys))
        ]
        templates = copy.params, copy.keys, copy.frozen, copy.state
        values = jax.tree.leaves((params, keys, self.weights["frozen"], state))
        return nnx.merge(copy.graph, *jax.tree.unflatten(jax.tree.structure(templates), values))


def _swapped(copy: nnx.Module, dropout: Dropout, example: Any) -> nnx.Module:
    layers = _layers(copy, _SWAPPED)
    for layer in layers:
        # Changing the class keeps every reference to a shared layer valid.
        object.__setattr__(layer, "__class__", nnx.Dropout)
        del layer.rate  # it may be a variable, which cannot be overwritten with a number
        layer.rate = dropout.rate
    if dropout.uses_our_layer:
        options = dropout.keywords(dropout.options)
        if options.get("momentum") is not None and options.get("moments") is None:
            options["moments"] = _equal_moments(copy, example)
        return ours.replace_dropouts(copy, **options)
    for layer in layers:
        object.__setattr__(layer, "__class__", NnxDropout)
        layer.function = dropout.without_moments if dropout.has_rate else None
    return copy


def _equal_moments(model: nnx.Module, example: Any) -> dict[str, Array]:
    """Ones of the right shapes, from which running moments can start."""
    stand_in = _swapped(nnx.clone(model), Dropout(lambda key, x, rate: x, 0.0), example)
    stand_in.eval()
    x = jax.tree.map(lambda leaf: jnp.ones(leaf.shape, leaf.dtype), example)
    moments = ours.layer_moments(stand_in, x, **call_keywords(stand_in, jax.random.key(0), False))
    return jax.tree.map(jnp.ones_like, moments)


def _set_traced_rate(module: nnx.Module, dropout: Dropout) -> None:
    if dropout.uses_our_layer:
        ours.set_rate(module, dropout.rate)
        return

    # In a closure, the rate is no part of the state that `nnx.scan` would try to slice.
    def at_traced_rate(key: Array, x: Array, _: float, *others: Any) -> Array:
        return dropout.without_moments(key, x, dropout.rate, *others)

    for layer in _layers(module, (NnxDropout,)):
        layer.function = at_traced_rate


def _reseeded(leaf: Array, key: Array) -> Array:
    """A stream's new keys, or its count set back to zero."""
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.random.split(key, leaf.shape) if leaf.shape else key
    return jnp.zeros_like(leaf)


def _layers(model: nnx.Module, classes: tuple[type, ...]) -> list[Any]:
    return [node for _, node in nnx.iter_graph(model) if type(node) in classes]
