"""What an Optax optimizer needs beside the gradients."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from edropout._errors import InputError

# Their weights in training are not the ones to score.
_UNSUPPORTED_STATES = {
    optax.LookaheadState: "lookahead",
    optax.contrib.ScheduleFreeState: "schedule_free",
}


def needs_loss(rule: Any, params: Any) -> bool:
    """Whether its update takes the loss. One that needs still more is refused.

    `params` has the shapes of the weights.
    """
    if not (hasattr(rule, "init") and hasattr(rule, "update")):
        raise InputError(
            "optimizer must be an Optax optimizer, or a function such as optax.adam that returns "
            f"one. It gave {type(rule).__name__}."
        )
    state = jax.eval_shape(rule.init, params)
    for node in jax.tree.leaves(state, lambda node: type(node) in _UNSUPPORTED_STATES):
        if name := _UNSUPPORTED_STATES.get(type(node)):
            raise InputError(
                f"make_train cannot use Optax's {name}, which keeps other weights for scoring "
                "than for training. Choose another optimizer, or write your own training function."
            )

    def update(params: Any, state: Any, with_loss: bool) -> None:
        rule.update(params, state, params, **loss_keywords(params) if with_loss else {})

    try:
        jax.eval_shape(functools.partial(update, with_loss=False), params, state)
    except (TypeError, ValueError):
        try:
            jax.eval_shape(functools.partial(update, with_loss=True), params, state)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The optimizer's update failed: {error}. make_train gives it the gradients, the "
                "weights, value, grad and value_fn. For more, write your own training function."
            ) from error
        return True
    return False


def loss_keywords(params: Any) -> dict[str, Any]:
    """Those that a step passes, for the loss of half the weights' sum of squares."""

    def loss(params: Any) -> jax.Array:
        return jnp.float32(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params)) / 2)

    return {"value": loss(params), "grad": params, "value_fn": loss}
