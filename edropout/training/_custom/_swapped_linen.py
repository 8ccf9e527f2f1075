"""An unedited Linen module, whose dropout layers act as an arm's."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array

from edropout import linen
from edropout._core import group_by_layer
from edropout._dropout import Dropout
from edropout._errors import InputError
from edropout.training._models import MODE_ARGUMENTS, LinenModel, mode_arguments

# Other subclasses of Flax's layer do something of their own, such as dropping whole paths.
_SWAPPED = (nn.Dropout, linen.Dropout, linen.EvolutionalDropout)
_STAND_IN = "edropout_arm"

# It is part of the key of jit's cache, so that `nn.jit` cannot reuse the trace of another arm.
_current_swap = jax.make_user_context()


class SwappedLinen:
    """`variables` are those to start from, if the user's module was bound to any."""

    def __init__(self, module: nn.Module, variables: Any, dropout: Dropout, trainable: Any) -> None:
        fields = {field.name for field in dataclasses.fields(module)} & MODE_ARGUMENTS.keys()
        self._knows_its_mode = bool(fields or mode_arguments(module, True))

        def in_mode(training: bool) -> nn.Module:
            values: dict[str, Any] = {name: MODE_ARGUMENTS[name] == training for name in fields}
            return module.clone(**values)

        self._model = LinenModel(in_mode(True), in_mode(False), trainable, self._swapping)
        self._variables, self._dropout, self._swaps = variables, dropout, 0
        self.train, self.predict = self._model.train, self._model.predict

    def init(self, key: Array, x: Any) -> tuple[Any, Any]:
        # In training mode, because a model may build its dropout layers only then.
        module, keys = self._model.training, {"params": key, "dropout": key}
        with self._swapping(training=False):
            fresh = module.init(keys, x, **mode_arguments(module, True))
        if not self._swaps:
            raise InputError(
                "The model calls no flax.linen.Dropout, so every arm would be the same. Add one "
                "where dropout should act. Attention's dropout_rate is no such layer."
            )
        given = jax.tree.map(jnp.copy, traverse_util.flatten_dict(self._variables))
        flat = traverse_util.flatten_dict(fresh) | given
        return self._model.divided(traverse_util.unflatten_dict(flat))

    @contextlib.contextmanager
    def _swapping(self, training: bool) -> Iterator[None]:
        def swap(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            layer = context.module
            is_call = context.method_name == "__call__"
            if is_call and type(layer) in _SWAPPED and layer.name != _STAND_IN:
                self._swaps += 1
                return self._stand_in(layer, training, *args, **kwargs)
            return call(*args, **kwargs)

        with _current_swap(object()), nn.intercept_methods(swap):
            yield

    def _stand_in(
        self,
        layer: nn.Dropout,
        training: bool,
        inputs: Array,
        deterministic: bool | None = None,
        rng: Array | None = None,
        **keywords: Any,
    ) -> Array:
        """Call the arm's layer as a child of the model's, whose own work is skipped."""
        # A model that is told its mode may keep some layers off on purpose.
        is_kept_off = self._knows_its_mode and (deterministic or layer.deterministic)
        options: dict[str, Any] = {}
        if (moments := self._dropout.options.get("moments")) is not None:
            options["moments"] = _moments_of(layer, moments)
        arm = self._dropout.linen(
            broadcast_dims=layer.broadcast_dims,
            rng_collection=layer.rng_collection,
            deterministic=bool(is_kept_off or not training),
            name=_STAND_IN,
            **options,
        )
        return arm(inputs, rng=rng, **keywords)


def _moments_of(layer: nn.Dropout, moments: Any) -> Any:
    if not isinstance(moments, dict):
        return moments
    path, by_layer = "/".join(layer.path), group_by_layer(moments)
    if path not in by_layer:
        raise InputError(
            f"dropout_options has moments for {list(by_layer)}, but not for {path!r}. "
            "Pass the result of edropout.linen.layer_moments for this same model."
        )
    return by_layer[path]
