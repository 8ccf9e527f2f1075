"""From a user's model, in any of its three forms, to one that has an arm's dropout."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import flax.linen as nn
from flax import nnx
from flax.core import unfreeze

from edropout._dropout import Dropout, arguments_of
from edropout._errors import InputError
from edropout.training._custom._swapped_linen import SwappedLinen
from edropout.training._custom._swapped_nnx import SwappedNnx, SwappedNnxModel, check_has_dropout
from edropout.training._models import LinenModel, Model, NnxModel, mode_arguments
from edropout.training._step import Constants


class ArmedModel(NamedTuple):
    """`build` takes a run's constants, which hold `weights` and perhaps a traced `rate`."""

    build: Callable[[Constants], Model]
    weights: Any


@dataclass(frozen=True)
class UserModel:
    """A factory, a built NNX model or a Linen module. `variables` are a bound module's."""

    given: Any
    variables: Any
    trainable: Any
    dropout_options: Mapping[str, Any]

    @property
    def factory(self) -> Callable[..., Any] | None:
        return None if isinstance(self.given, nn.Module | nnx.Module) else self.given

    @property
    def has_weights(self) -> bool:
        return isinstance(self.given, nnx.Module) or bool(self.variables)

    def armed(self, dropout: Dropout, settings: Mapping[str, Any], example: Any) -> ArmedModel:
        """`settings` are for a factory, and `example` has the shapes of one input."""
        dropout = replace(dropout, options=self.dropout_options)
        copy = None
        if isinstance(self.given, nnx.Module):
            copy = SwappedNnx(self.given, dropout, self.trainable, example)

        def build(constants: Constants) -> Model:
            traced = replace(dropout, rate=constants.get("rate", dropout.rate))
            if copy:
                return SwappedNnxModel(copy, constants["weights"], traced.rate)
            if self.factory:
                return _from_factory(self.factory, settings, traced, self.trainable)
            return SwappedLinen(self.given, constants["weights"], traced, self.trainable)

        return ArmedModel(build, copy.weights if copy else self.variables)


def user_model(model: Any, trainable: Any, dropout_options: Mapping[str, Any] | None) -> UserModel:
    options = dict(dropout_options or {})
    variables: Any = {}
    known = {"feature_axes", "smoothing", "moments", "momentum"}
    if unknown := options.keys() - known:
        raise InputError(
            f"dropout_options cannot hold {min(unknown)!r}. It takes: {', '.join(sorted(known))}."
        )
    if isinstance(model, nnx.Module):
        check_has_dropout(model)
        model = nnx.clone(model)  # so that training the original meanwhile changes no trial
    elif isinstance(model, nn.Module) and model.scope is not None:
        model, variables = model.unbind()
    elif not callable(model):
        raise InputError(
            "model must be an NNX model, a Linen module, or a function that builds one from a "
            f"dropout. It is {type(model).__name__}."
        )
    return UserModel(model, unfreeze(variables), trainable, options)


def _from_factory(
    build: Callable[..., Any], settings: Mapping[str, Any], dropout: Dropout, trainable: Any
) -> Model:
    factory = functools.partial(build, **settings)
    keys = {"rngs": None} if "rngs" in arguments_of(build) else {}
    try:
        inspect.signature(build).bind(dropout, **settings, **keys)
    except TypeError as error:
        raise InputError(
            f"model cannot be called ({error}). It takes (dropout) for Linen, or (dropout, rngs) "
            "for NNX, and any other argument needs a default or a place in the grid."
        ) from None
    if keys:
        return NnxModel(lambda rngs: factory(dropout, rngs=rngs), trainable)
    module = factory(dropout)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"model returned {type(module).__name__}, not a Linen module. For NNX, it must take "
            "(dropout, rngs)."
        )
    if mode_arguments(module, True):
        return LinenModel(module, module, trainable)
    training, scoring = (factory(replace(dropout, deterministic=off)) for off in (False, True))
    return LinenModel(training, scoring, trainable)
