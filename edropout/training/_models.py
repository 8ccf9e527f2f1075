"""Linen and NNX models behind one pure interface."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import flax.linen as nn
import jax
from flax import nnx, traverse_util
from jax import Array

# The arguments by which a model is told its mode, and their values in training.
MODE_ARGUMENTS = {"train": True, "training": True, "is_training": True, "deterministic": False}
_FROZEN = "frozen_params"


class Model(Protocol):
    """`state` is whatever the model keeps beside the weights that train."""

    def init(self, key: Array, x: Any) -> tuple[Any, Any]:
        """Return the weights and the state."""

    def train(self, params: Any, state: Any, x: Any, key: Array) -> tuple[Array, Any]:
        """Return the outputs and the next state."""

    def predict(self, params: Any, state: Any, x: Any) -> tuple[Array, Array | None]:
        """Return the outputs, and the dropout layer's input if the model sows it."""


def mode_arguments(module: Any, training: bool) -> dict[str, Any]:
    taken = inspect.signature(type(module).__call__).parameters
    return {name: value == training for name, value in MODE_ARGUMENTS.items() if name in taken}


@dataclass(frozen=True)
class LinenModel:
    """One module for training and one for scoring, which may be the same.

    Attributes:
        trainable: an NNX filter that picks the weights that train, or None for all.
        context: given whether it is for training, a context to run the module in.
    """

    training: nn.Module
    scoring: nn.Module
    trainable: Any = None
    context: Callable[[bool], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    def init(self, key: Array, x: Any) -> tuple[Any, Any]:
        with self.context(False):
            return self.divided(self.scoring.init(key, x, **mode_arguments(self.scoring, False)))

    def train(self, params: Any, state: Any, x: Any, key: Array) -> tuple[Array, Any]:
        variables, mode = _joined(params, state), mode_arguments(self.training, True)
        mutable = [name for name in variables if name != "params"]
        # Flax draws from "params" for any stream that it is not given.
        keys = {"dropout": key, "params": jax.random.fold_in(key, 1)}
        with self.context(True):
            outputs, changed = self.training.apply(variables, x, rngs=keys, mutable=mutable, **mode)
        return outputs, {**state, **changed}

    def predict(self, params: Any, state: Any, x: Any) -> tuple[Array, Array | None]:
        mode = mode_arguments(self.scoring, False)
        with self.context(False):
            outputs, sown = self.scoring.apply(
                _joined(params, state), x, mutable=["intermediates"], **mode
            )
        return outputs, sown.get("intermediates", {}).get("dropout_input", [None])[0]

    def divided(self, variables: Any) -> tuple[Any, Any]:
        """Split a module's variables into the weights that train and the state."""
        state = dict(variables)
        params = state.pop("params", {})
        if self.trainable is None:
            return params, state
        trains, flat = nnx.filterlib.to_predicate(self.trainable), traverse_util.flatten_dict(params)
        chosen = {path: value for path, value in flat.items() if trains(path, value)}
        frozen = {path: value for path, value in flat.items() if path not in chosen}
        state[_FROZEN] = traverse_util.unflatten_dict(frozen)
        return traverse_util.unflatten_dict(chosen), state


def _joined(params: Any, state: Any) -> dict[str, Any]:
    variables = {"params": params, **state}
    if frozen := variables.pop(_FROZEN, None):
        flat = traverse_util.flatten_dict(frozen) | traverse_util.flatten_dict(params)
        variables["params"] = traverse_util.unflatten_dict(flat)
    return variables


@dataclass(frozen=True)
class NnxModel:
    """Builds the module afresh in each trace, for its keys. The compiler drops unused weights."""

    build: Callable[[nnx.Rngs], Any]
    trainable: Any = None

    def init(self, key: Array, x: Any) -> tuple[Any, Any]:
        params, state = self._states(self.build(nnx.Rngs(key)))
        return nnx.to_pure_dict(params), nnx.to_pure_dict(state)

    def train(self, params: Any, state: Any, x: Any, key: Array) -> tuple[Array, Any]:
        module = self._holding(params, state, key)
        outputs = call_nnx(module, x, jax.random.fold_in(key, 1), training=True)
        return outputs, nnx.to_pure_dict(self._states(module)[1])

    def predict(self, params: Any, state: Any, x: Any) -> tuple[Array, Array | None]:
        key = jax.random.key(0)
        return call_nnx(self._holding(params, state, key), x, key, training=False), None

    def _holding(self, params: Any, state: Any, key: Array) -> Any:
        module = self.build(nnx.Rngs(key))
        for fresh, values in zip(self._states(module), (params, state), strict=True):
            nnx.replace_by_pure_dict(fresh, values)
            nnx.update(module, fresh)
        return module

    def _states(self, module: Any) -> tuple[Any, Any]:
        passing = nnx.RngState, nnx.Intermediate, is_traced_rate
        params, _, state = nnx.state(module, trained_weights(self.trainable), passing, ...)
        return params, state


def is_traced_rate(path: tuple[Any, ...], value: Any) -> bool:
    """NNX takes a layer's traced rate for a part of its state."""
    return path[-1] == "rate" and isinstance(value, jax.core.Tracer)


def trained_weights(trainable: Any) -> Any:
    return nnx.Param if trainable is None else nnx.All(nnx.Param, trainable)


def call_nnx(module: Any, x: Any, key: Array, *, training: bool) -> Array:
    if training:
        module.train()
    else:
        module.eval()
    return module(x, **call_keywords(module, key, training))


def call_keywords(module: Any, key: Array, training: bool) -> dict[str, Any]:
    """The mode and the keys, for an NNX model whose call has arguments for them."""
    keywords = mode_arguments(module, training)
    if "rngs" in inspect.signature(type(module).__call__).parameters:
        keywords["rngs"] = nnx.Rngs(key)
    return keywords
