"""A fingerprint of a user's model, optimizer and loss, from what each computes on fixed numbers.

The numbers come from NumPy's frozen generator, so they are the same under every JAX.
"""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from edropout._dropout import Dropout
from edropout.runs import approximately
from edropout.training._custom._examples import Examples
from edropout.training._custom._learners import UserCode, example_of, named_by
from edropout.training._custom._optimizer_needs import loss_keywords, needs_loss
from edropout.training._custom._user_model import ArmedModel, UserModel

_ROWS = 4
_ROUNDING, _HALF_PRECISION_ROUNDING = 1e-3, 5e-2
_MOST_UPDATES = 100_000


def fingerprint(
    code: UserCode, examples: Examples, settings: Mapping[str, Any], steps: int
) -> dict[str, Any]:
    """A part that cannot be run is None. The first trial then says why."""
    options = jax.tree.map(_describe_option, dict(code.model.dropout_options))
    parts = dict.fromkeys(("the preprocessing", "the model", "the optimizer", "the loss"))
    with contextlib.suppress(Exception), jax.default_matmul_precision("highest"):
        x, y = examples.parts("validation", 0).train
        parts["the preprocessing"] = _describe_features(x) if examples.preprocess else "none"
        x, y = jax.tree.map(lambda leaf: leaf[:_ROWS], (x, y))
        for_model = named_by(code.model.factory, settings)
        parts["the model"], params, outputs = _describe_model(code.model, for_model, x)
        parts["the loss"] = _describe_loss(code, outputs, examples, y)
        parts["the optimizer"] = _describe_optimizer(code.rule(settings), params, steps)
    return {"dropout_options": options, **parts}


def _describe_option(value: Any) -> Any:
    return approximately(value, _HALF_PRECISION_ROUNDING if np.ndim(value) else 0)


def _describe_features(x: Any) -> list[Any]:
    """Their sizes alone, because the signs of principal components differ between machines."""
    sizes = (np.sqrt(np.mean(np.square(leaf, dtype=float), 0)) for leaf in jax.tree.leaves(x))
    return [approximately(size, 10 * _ROUNDING) for size in sizes]


def _describe_model(
    user: UserModel, settings: Mapping[str, Any], x: Any
) -> tuple[dict[str, Any], Any, Any]:
    """Also return the shapes of the weights that train, and of the outputs."""
    x = jax.tree.map(lambda leaf: _fixed(leaf) if _is_real(leaf) else leaf, x)
    marking, example, key = Dropout(_mark, 0.5), example_of(x).tree, jax.random.key(0)

    def shapes_of_weights(armed: ArmedModel) -> Any:
        def init(weights: Any) -> Any:
            return armed.build({"weights": weights}).init(key, x)[0]

        return jax.eval_shape(init, armed.weights)

    trained = shapes_of_weights(user.armed(marking, settings, example))
    armed = replace(user, trainable=None).armed(marking, settings, example)

    def run(weights: Any, x: Any) -> Any:
        model = armed.build({"weights": weights})
        params, state = model.init(key, x)
        sizes = [jnp.sqrt(jnp.mean(leaf.astype(float) ** 2)) for leaf in jax.tree.leaves(params)]
        if not user.has_weights:
            params = _fixed_weights(params)
        passes = [model.train(params, state, x, jax.random.key(seed))[0] for seed in (0, 1)]
        return sizes, model.predict(params, state, x)[0], passes

    traced = jax.jit(run).trace(armed.weights, x)
    is_halved = "f16[" in str(traced.jaxpr)
    rounding = _HALF_PRECISION_ROUNDING if is_halved else _ROUNDING
    sizes, outputs, passes = traced.lower().compile()(armed.weights, x)
    counts = [leaf.size for leaf in jax.tree.leaves(shapes_of_weights(armed))]
    description = {
        "trained": [list(leaf.shape) for leaf in jax.tree.leaves(trained)],
        # Random weights have the same size only up to sampling error.
        "initial sizes": [
            approximately(size, rounding + (0 if user.has_weights else 5 / math.sqrt(count)))
            for size, count in zip(sizes, counts, strict=True)
        ],
        "outputs": approximately(outputs, rounding),
        # Unless the model has noise of its own, this shows where its dropout acts.
        "in training": approximately(passes[0], rounding) if np.array_equal(*passes) else "random",
        "half precision": is_halved,
    }
    return description, trained, jax.ShapeDtypeStruct(outputs.shape, outputs.dtype)


def _mark(key: Array, x: Array, rate: float) -> Array:
    """Stands in for dropout, and leaves a trace that no random bits decide."""
    pattern = 0.5 * jnp.sin(jnp.arange(x.size) % 101).reshape(x.shape)
    return (x * (1 + pattern) + pattern).astype(x.dtype)


def _describe_loss(code: UserCode, outputs: Any, examples: Examples, y: np.ndarray) -> list[Any]:
    values = 3 * _fixed(outputs).astype(np.float32)
    parts: list[Any] = [approximately(part, _ROUNDING) for part in jax.jit(code.scores)(values, y)]
    if code.counted:
        parts.append(float(np.mean(code.counted(*examples.parts("validation", 0).train))))
    return parts


def _describe_optimizer(rule: Any, params: Any, steps: int) -> list[Any]:
    """Follow it through a whole run on tiny weights, so that its schedule shows."""
    tiny = jax.tree.map(lambda leaf: np.zeros([min(n, 3) for n in leaf.shape], np.float32), params)
    start = jax.tree.map(_fixed, tiny)
    takes_loss = needs_loss(rule, start)
    count = 1 if takes_loss else min(steps, _MOST_UPDATES)  # a line search magnifies rounding

    def sizes_of_updates(strength: Array) -> Array:
        def one_step(state: Any, step: Array) -> tuple[Any, Array]:
            # Gradients of many sizes show any clipping.
            size = strength * 10.0 ** (step % 5 - 3)
            gradients = jax.tree.map(lambda leaf: size * jnp.sin(step % 97 + 3 * leaf), start)
            keywords = loss_keywords(start) if takes_loss else {}
            updates, state = rule.update(gradients, state, start, **keywords)
            return state, optax.tree.norm(updates)

        return lax.scan(one_step, rule.init(start), jnp.arange(count))[1]

    # Without gradients, only weight decay is left.
    sizes = np.array(jax.jit(jax.vmap(sizes_of_updates))(jnp.array([1.0, 0.0])), np.float64)
    quarters = [np.array_split(row, min(4, len(row))) for row in sizes]
    return [[approximately(part.sum(), 5 * _ROUNDING) for part in row] for row in quarters]


def _fixed_weights(params: Any) -> Any:
    """Of a size that keeps a signal's scale, and with no zeros that could hide a layer."""
    leaves, structure = jax.tree.flatten(params)
    scaled = [
        _fixed(leaf, seed) / math.sqrt(math.prod(leaf.shape[:-1]))
        for seed, leaf in enumerate(leaves)
    ]
    typed = [new.astype(old.dtype) for new, old in zip(scaled, leaves, strict=True)]
    return jax.tree.unflatten(structure, typed)


def _fixed(like: Any, seed: int = 0) -> np.ndarray:
    return np.asarray(np.random.RandomState(seed).standard_normal(like.shape)).astype(like.dtype)


def _is_real(array: np.ndarray) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)
