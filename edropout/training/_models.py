"""Linen and NNX models behind one pure interface."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import flax.linen as nn
import jax
from flax import nnx
from jax import Array

# The arguments by which a model is told its mode, and their values in training.
_MODE_ARGUMENTS = {"train": True, "training": True, "is_training": True, "deterministic": False}


class Model(Protocol):
    """`state` is whatever the model keeps beside its weights, such as batch statistics."""

    def init(self, key: Array, x: Array) -> tuple[Any, Any]:
        """Return the weights and the state."""

    def train(self, params: Any, state: Any, x: Array, key: Array) -> tuple[Array, Any]:
        """Return the outputs and the next state."""

    def predict(self, params: Any, state: Any, x: Array) -> tuple[Array, Array | None]:
        """Return the outputs, and the dropout layer's input if the model sows it."""


def mode_arguments(module: Any, training: bool) -> dict[str, Any]:
    taken = inspect.signature(type(module).__call__).parameters
    return {name: value == training for name, value in _MODE_ARGUMENTS.items() if name in taken}


@dataclass(frozen=True)
class LinenModel:
    """One module for training and one for scoring, which may be the same."""

    training: nn.Module
    scoring: nn.Module

    def init(self, key: Array, x: Array) -> tuple[Any, Any]:
        state = dict(self.scoring.init(key, x, **mode_arguments(self.scoring, False)))
        return state.pop("params"), state

    def train(self, params: Any, state: Any, x: Array, key: Array) -> tuple[Array, Any]:
        mode = mode_arguments(self.training, True)
        outputs, changed = self.training.apply(
            {"params": params, **state}, x, rngs={"dropout": key}, mutable=list(state), **mode
        )
        return outputs, dict(changed)

    def predict(self, params: Any, state: Any, x: Array) -> tuple[Array, Array | None]:
        mode = mode_arguments(self.scoring, False)
        outputs, sown = self.scoring.apply(
            {"params": params, **state}, x, mutable=["intermediates"], **mode
        )
        return outputs, sown.get("intermediates", {}).get("dropout_input", [None])[0]


@dataclass(frozen=True)
class NnxModel:
    """Builds the module afresh in each trace, for its keys. The compiler drops unused weights."""

    build: Callable[[nnx.Rngs], Any]

    def init(self, key: Array, x: Array) -> tuple[Any, Any]:
        params, state = _states(self.build(nnx.Rngs(key)))
        return nnx.to_pure_dict(params), nnx.to_pure_dict(state)

    def train(self, params: Any, state: Any, x: Array, key: Array) -> tuple[Array, Any]:
        module = self._holding(params, state, key)
        module.train()
        outputs = module(x, **mode_arguments(module, True))
        return outputs, nnx.to_pure_dict(_states(module)[1])

    def predict(self, params: Any, state: Any, x: Array) -> tuple[Array, Array | None]:
        module = self._holding(params, state, jax.random.key(0))
        module.eval()
        return module(x, **mode_arguments(module, False)), None

    def _holding(self, params: Any, state: Any, key: Array) -> Any:
        module = self.build(nnx.Rngs(key))
        for fresh, values in zip(_states(module), (params, state), strict=True):
            nnx.replace_by_pure_dict(fresh, values)
            nnx.update(module, fresh)
        return module


def _states(module: Any) -> tuple[Any, Any]:
    params, _, state = nnx.state(module, nnx.Param, (nnx.RngState, nnx.Intermediate), ...)
    return params, state
