"""What the modules of Linen and NNX do alike."""

from collections.abc import Callable, Hashable
from typing import Any

import jax.numpy as jnp
from jax import Array

from edropout._core._attention import are_attention_weights
from edropout._core._checks import feature_shape
from edropout._core._layer import evolutional_dropout, output_without_draws
from edropout._core._moments import second_moments, update_moments, width_label
from edropout._core._numbers import Scalar
from edropout._core._sampling import check_rate


def apply_layer(
    layer: Any,
    next_key: Callable[[], Array],
    x: Array,
    rate: Scalar,
    axis_name: Hashable | None,
    **of_this_call: Any,
) -> Array:
    """A layer that got its scheme from a swap gives attention weights equal probabilities."""
    if (trivial := output_without_draws(x, check_rate(rate, layer.scheme))) is not None:
        return trivial
    smoothing = layer.smoothing
    if "is_swapped" in vars(layer):
        smoothing = jnp.where(are_attention_weights(x), 1.0, smoothing)
    own = {name: getattr(layer, name) for name in ("scheme", "feature_axes", "broadcast_dims")}
    return evolutional_dropout(
        next_key(), x, rate, axis_name=axis_name, smoothing=smoothing, **own, **of_this_call
    )


def advance_moments(layer: Any, moments: Array, x: Array, where: Any) -> Array:
    axes = {"feature_axes": layer.feature_axes, "axis_name": layer.axis_name}
    return update_moments(moments, x, layer.momentum, where=where, **axes)


def moments_of_call(layer: Any, args: Any, kwargs: Any) -> dict[str, Array]:
    """Those of any dropout layer's input, under its `width_label`. A scalar has none."""
    x, axes = args[0] if args else kwargs["inputs"], getattr(layer, "feature_axes", -1)
    if (shape := feature_shape(x, axes)) is None:
        return {}
    return {width_label(shape): second_moments(x, feature_axes=axes, where=kwargs.get("where"))}
