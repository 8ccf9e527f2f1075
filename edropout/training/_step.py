"""The pure functions of a run. One set serves a single device, `jit` over a mesh and `pmap`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax import Array, lax

from edropout._arms import NETWORK_ARMS
from edropout.linen import EvolutionalDropout
from edropout.networks import TABLES, Network
from edropout.training._images import augmented, centred, draw_jitter
from edropout.training._layout import Layout
from edropout.training._recipes import Settings

_WEIGHTS, _ORDER, _STEPS = range(3)


class State(NamedTuple):
    """What a checkpoint holds. `totals` sums the loss and error since the last evaluation."""

    step: Array
    params: Any
    batch_stats: Any
    velocity: Any
    totals: Array
    diverged_at: Array


class Inputs(NamedTuple):
    """What stays on the device for a whole run. As arguments, they need no new compilation."""

    images: Array
    labels: Array
    channel_means: Array
    seed: Array
    learning_rate: Array
    cut_step: Array


def build_network(settings: Settings, classes: int, axis_name: str | None = None) -> Network:
    """The settings' table with its arm's dropout."""
    arm = NETWORK_ARMS[settings.dropout]
    dropout: Callable[..., nn.Module] | None = None
    if arm.scheme == "bernoulli" and not arm.weighted:
        dropout = functools.partial(nn.Dropout, settings.rate)
    elif arm.scheme is not None:
        dropout = functools.partial(
            EvolutionalDropout,
            settings.rate,
            scheme=arm.scheme,
            smoothing=arm.smoothing_for(settings.smoothing),
            axis_name=axis_name,
        )
    return Network(
        TABLES[settings.network],
        classes,
        dropout=dropout,
        initializer=settings.initializer,
        activation=settings.activation,
        batch_norm=arm.batch_norm,
        dtype=jnp.dtype(settings.dtype),
        axis_name=axis_name,
    )


@dataclass(frozen=True)
class Learner:
    """Initialises, trains and scores a network. All randomness follows from the seed and step."""

    settings: Settings
    classes: int
    layout: Layout

    @property
    def network(self) -> Network:
        return build_network(self.settings, self.classes, self.layout.axis_name)

    def initial_state(self, inputs: Inputs) -> State:
        image = centred(inputs.images[:1], inputs.channel_means, self.network.table.side)
        variables = self.network.init(_key(inputs, _WEIGHTS), image, train=False)
        return State(
            step=jnp.int32(0),
            params=variables["params"],
            batch_stats=variables.get("batch_stats", {}),
            velocity=jax.tree.map(jnp.zeros_like, variables["params"]),
            totals=jnp.zeros(2, jnp.float32),
            diverged_at=jnp.int32(0),
        )

    def shuffle(self, inputs: Inputs, epoch: Array) -> Array:
        """The epoch's batches, as rows of indices. The remainder sits this epoch out."""
        key = jax.random.fold_in(_key(inputs, _ORDER), epoch)
        count, size = len(inputs.labels), self.settings.batch_size
        return jax.random.permutation(key, count)[: count - count % size].reshape(-1, size)

    def step(self, state: State, inputs: Inputs, batches: Array) -> State:
        """Take one step of SGD with momentum."""
        settings, network, layout = self.settings, self.network, self.layout
        jitter_key, mask_key = jax.random.split(
            jax.random.fold_in(_key(inputs, _STEPS), state.step)
        )
        indices = layout.own_part(batches[state.step % len(batches)])
        jitter = layout.own_part(draw_jitter(jitter_key, settings.batch_size, settings.shift))
        images = augmented(
            inputs.images[indices],
            jitter,
            inputs.channel_means,
            network.table.side,
            settings.shift,
            settings.flip,
        )

        def loss_of(params: Any) -> tuple[Array, tuple[Array, Any]]:
            logits, changed = network.apply(
                {"params": params, "batch_stats": state.batch_stats},
                images,
                train=True,
                rngs={"dropout": layout.own_key(mask_key)},
                mutable=["batch_stats"],
            )
            scores = _loss_and_error(logits, inputs.labels[indices]).mean(0)
            return scores[0], (scores, changed["batch_stats"])

        gradients, (scores, batch_stats) = jax.grad(loss_of, has_aux=True)(state.params)
        gradients, scores = layout.average((gradients, scores))
        step_size = inputs.learning_rate * jnp.where(state.step < inputs.cut_step, 1.0, 0.1)
        velocity = self._next_velocity(state, gradients, step_size)
        newly_diverged = (state.diverged_at == 0) & ~jnp.isfinite(scores[0])
        return State(
            step=state.step + 1,
            params=optax.apply_updates(state.params, velocity),
            batch_stats=batch_stats,
            velocity=velocity,
            totals=state.totals + scores,
            diverged_at=jnp.where(newly_diverged, state.step + 1, state.diverged_at),
        )

    def steps(self, state: State, inputs: Inputs, batches: Array, count: Array) -> State:
        """Take several steps within one epoch without returning to Python."""
        return lax.fori_loop(0, count, lambda _, state: self.step(state, inputs, batches), state)

    def score(self, state: State, inputs: Inputs, indices: Array) -> tuple[Array, Array]:
        """Sum the loss and errors, and the dropout row's squared input. Past the end is padding."""
        indices = self.layout.own_part(indices)
        real = (indices < len(inputs.labels))[:, None]
        indices = jnp.minimum(indices, len(inputs.labels) - 1)
        logits, sown = self.network.apply(
            {"params": state.params, "batch_stats": state.batch_stats},
            centred(inputs.images[indices], inputs.channel_means, self.network.table.side),
            train=False,
            mutable=["intermediates"],
        )
        squares = sown["intermediates"]["dropout_input"][0].astype(jnp.float32) ** 2
        scores = _loss_and_error(logits, inputs.labels[indices])
        return self.layout.add_up((scores.sum(0, where=real), squares.sum(0, where=real)))

    def _next_velocity(self, state: State, gradients: Any, step_size: Array) -> Any:
        """`v <- momentum v - step (g + decay w)`, with each kind of layer's own step and decay."""
        settings = self.settings
        decays = {
            "conv": settings.decay_conv,
            "local": settings.decay_local,
            "fc": settings.decay_fc,
        }
        rules = {
            kind: optax.chain(optax.add_decayed_weights(decay), optax.scale(-step_size))
            for kind, decay in decays.items()
        }
        rules["bias"] = optax.scale(-step_size * settings.bias_factor)
        kinds = traverse_util.path_aware_map(
            lambda path, _: "bias" if path[1] == "bias" else str(path[0]).rstrip("0123456789"),
            gradients,
        )
        descent = optax.partition(rules, kinds)
        pushes, _ = descent.update(gradients, descent.init(state.params), state.params)
        return optax.trace(settings.momentum).update(pushes, optax.TraceState(state.velocity))[0]


def _key(inputs: Inputs, purpose: int) -> Array:
    return jax.random.fold_in(jax.random.key(inputs.seed), purpose)


def _loss_and_error(logits: Array, labels: Array) -> Array:
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return jnp.stack([losses, (logits.argmax(-1) != labels).astype(losses.dtype)], axis=1)
