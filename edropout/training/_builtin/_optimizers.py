"""The update rules and schedules of the paper's networks, as Optax transformations."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax.numpy as jnp
import optax
from flax import traverse_util
from jax import Array

_Rule: TypeAlias = optax.GradientTransformation

# Each gives the step size's factor, from the step, the step of the cut and the number of steps.
SCHEDULES: dict[str, Callable[[Array, Array, Array], Any]] = {
    "cut": lambda step, cut, steps: jnp.where(step < cut, 1.0, 0.1),
    "constant": lambda step, cut, steps: 1.0,
    "cosine": lambda step, cut, steps: (1 + jnp.cos(jnp.pi * step / steps)) / 2,
}

# Each orders weight decay, the step and its own memory. SGD's velocity includes the step size.
OPTIMIZERS: dict[str, Callable[[_Rule, _Rule, float], _Rule]] = {
    "sgd": lambda decay, step, momentum: optax.chain(decay, step, optax.trace(momentum)),
    "adam": lambda decay, step, momentum: optax.chain(decay, optax.scale_by_adam(momentum), step),
    "adamw": lambda decay, step, momentum: optax.chain(optax.scale_by_adam(momentum), decay, step),
}


def layerwise(
    name: str, step_size: Any, momentum: float, bias_factor: float, decays: Mapping[str, float]
) -> _Rule:
    """The named rule, with a decay for each kind of layer. Biases have none, and their own step."""
    decay = {kind: optax.add_decayed_weights(value) for kind, value in decays.items()}
    step = dict.fromkeys(decays, optax.scale(-step_size))
    return OPTIMIZERS[name](
        optax.partition(decay | {"bias": optax.identity()}, _kinds),
        optax.partition(step | {"bias": optax.scale(-step_size * bias_factor)}, _kinds),
        momentum,
    )


def _kinds(params: Any) -> Any:
    return traverse_util.path_aware_map(
        lambda path, _: "bias" if path[1] == "bias" else str(path[0]).rstrip("0123456789"), params
    )
