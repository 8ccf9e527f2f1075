"""NNX models behind the interface of `_models.py`. It is imported only for such a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from edropout import nnx as our_nnx
from edropout._arms import ArmDropout
from edropout._errors import InputError
from edropout.training._models import SWITCHES, Apply, Keys, is_like


@dataclass(frozen=True)
class NnxModel:
    """Builds the module afresh in each trace. The compiler drops the weights that go unused.

    Its `params` are an `nnx.State` of arrays, which is what `nnx.Optimizer` gives to Optax.

    Attributes:
        has_weights: whether `build` always gives the same weights. Frozen ones are then no state.
    """

    build: Callable[[nnx.Rngs], nnx.Module]
    trainable: Any
    apply: Apply
    has_weights: bool = False

    def init(self, key: Array, x: Any) -> tuple[Any, Any]:
        params, state = self._states(self.build(nnx.Rngs(key)))
        stored = jax.tree.leaves(state) if self.has_weights else nnx.to_pure_dict(state)
        # Copied, because a step gives its state's memory away.
        return jax.tree.map(jnp.copy, (nnx.State(nnx.to_pure_dict(params)), stored))

    def train(self, params: Any, state: Any, x: Any, key: Array) -> tuple[Any, Any]:
        return self.run(params, state, x, Keys.of(key), True)

    def predict(self, params: Any, state: Any, x: Any) -> tuple[Any, Array | None]:
        return self.run(params, state, x, Keys.of(jax.random.key(0)), False)[0], None

    def run(self, params: Any, state: Any, x: Any, keys: Keys, training: bool) -> tuple[Any, Any]:
        module = self.build(nnx.Rngs(0))
        structure = jax.tree.structure(self._states(module))
        nnx.update(module, *jax.tree.unflatten(structure, jax.tree.leaves((params, state))))
        before = nnx.to_flat_state(_copied(self._states(module)[1]))
        _reseed(module, keys)
        _set_mode(module, training)
        outputs = self.apply(module, x, training, nnx.Rngs(keys.others, dropout=keys.dropout))
        # A sown value is no state. It is new, or has grown.
        after = dict(nnx.to_flat_state(nnx.state(module)))
        kept = [after[path] if is_like(old, after.get(path)) else old for path, old in before]
        return outputs, jax.tree.unflatten(jax.tree.structure(state), jax.tree.leaves(kept))

    def _states(self, module: nnx.Module) -> tuple[Any, Any]:
        trained = nnx.Param if self.trainable is None else nnx.All(nnx.Param, self.trainable)
        rebuilt = nnx.RngState, _is_a_rate, nnx.Param if self.has_weights else nnx.Intermediate
        params, _, state = nnx.state(module, trained, rebuilt, ...)
        return params, state


class BuiltNnx:
    """A user's built model, whose copies take an arm's dropout in the layers that `is_replaced`."""

    def __init__(self, model: Any, trainable: Any, apply: Apply, is_replaced: Any) -> None:
        self.trainable, self.apply, self.is_replaced = trainable, apply, is_replaced
        model = nnx.clone(model)  # so that training the original meanwhile changes no run
        _fix_rates(model)
        _reseed(model, Keys.of(jax.random.key(0)))  # so that its past use changes no hash
        parts: Any = nnx.split(model, nnx.RngState, ...)
        self.graph, self.streams, others = parts
        self.weights, self.structure = jax.tree.flatten(others)

    def with_moments(self, dropout: ArmDropout, x: Any) -> ArmDropout:
        """Give running moments, if they have none, ones of the right shapes to start from."""
        options, key = dict(dropout.options), jax.random.key(0)
        is_running = dropout.is_evolutional and options.get("momentum") is not None
        if not is_running or options.get("moments") is not None:
            return dropout

        def moments(module: nnx.Module, x: Any, train: bool, rngs: nnx.Rngs) -> Any:
            return our_nnx.moments_during(module, lambda copy: self.apply(copy, x, train, rngs))

        def measure(weights: Any, x: Any) -> Any:
            model = self.armed(replace(dropout, options=options | {"momentum": None}), weights)
            return replace(model, apply=moments).train(*model.init(key, x), x, key)[0]

        shapes = jax.eval_shape(measure, self.weights, x)
        ones = {path: np.ones(each.shape, np.float32) for path, each in shapes.items()}
        return replace(dropout, options=options | {"moments": ones})

    def armed(self, dropout: ArmDropout, weights: Any) -> NnxModel:
        def build(rngs: nnx.Rngs) -> nnx.Module:
            state = jax.tree.unflatten(self.structure, weights)
            copy = nnx.merge(self.graph, _copied(self.streams), state)
            if any(
                type(node) in our_nnx.REPLACEABLE and self.is_replaced(path, node)
                for path, node in nnx.iter_graph(copy)
            ):
                our_nnx.replace_dropouts(copy, layers=self.is_replaced, **dropout.replacement())
            return copy

        return NnxModel(build, self.trainable, self.apply, has_weights=True)


def _is_a_rate(path: tuple[Any, ...], value: Any) -> bool:
    """NNX takes a layer's traced rate for a part of its state."""
    return path[-1] == "rate" and isinstance(value, jax.core.Tracer | our_nnx.DropoutRate)


def _copied(state: Any) -> Any:
    """The same arrays in new variables, which the present trace may change."""
    return jax.tree.map(lambda leaf: leaf, state)


def _reseed(module: nnx.Module, keys: Keys) -> None:
    streams = [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.RngStream)]
    for place, stream in enumerate(streams):
        # Split first, since a stream at the call folds its count into the same key.
        _, source = jax.random.split(keys.dropout if stream.tag == "dropout" else keys.others)
        stream.key[...] = jax.random.split(jax.random.fold_in(source, place), stream.key.shape)
        stream.count[...] = jnp.zeros(stream.count.shape, stream.count.dtype)


def _set_mode(module: nnx.Module, training: bool) -> None:
    """As `train()` and `eval()`, but a layer that was left in evaluation mode stays frozen."""
    if not training:
        module.eval()
        return
    nodes = [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.Module)]
    frozen = [(node, name) for node in nodes for name in SWITCHES if vars(node).get(name) is True]
    dropouts = [node for node in nodes if isinstance(node, nnx.Dropout)]
    if dropouts and all(layer.deterministic for layer in dropouts):
        if any(name == "use_running_average" for _, name in frozen):
            raise InputError(
                "The whole model is in evaluation mode, so nothing tells whether its batch norms "
                "should train. Call model.train() first, and then eval() on any part to freeze."
            )
        frozen = []
    module.train()
    for node, name in frozen:
        setattr(node, name, True)


def _fix_rates(model: nnx.Module) -> None:
    """Turn each variable rate into a number, which the paper's scheme needs, if it is only one."""
    for _, layer in list(nnx.iter_graph(model)):
        if type(layer) in our_nnx.REPLACEABLE and isinstance(layer.rate, nnx.Variable):
            rate, *others = np.unique(jax.tree.leaves(layer.rate))
            if not others:
                del layer.rate
                layer.rate = float(str(rate))  # 0.1, and not 0.10000000149
