"""The pure functions of a run. One set serves a single device, `jit` over a mesh and `pmap`."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from edropout.training._layout import Layout
from edropout.training._models import Model

_WEIGHTS, _ORDER, _STEPS = range(3)

Constants = Mapping[str, Array]


class State(NamedTuple):
    """What a checkpoint holds. `totals` sums the loss and error since the last evaluation."""

    step: Array
    params: Any
    model_state: Any
    opt_state: optax.OptState
    totals: Array
    diverged_at: Array


class Inputs(NamedTuple):
    """What stays on the device for a whole run. As arguments, they need no new compilation."""

    x: Array
    y: Array
    seed: Array
    constants: Constants


class Programs(NamedTuple):
    initial_state: Callable[..., State]
    shuffle: Callable[..., Array]
    step: Callable[..., State]
    steps: Callable[..., State]
    score: Callable[..., Any]


def classification_scores(logits: Array, labels: Array) -> tuple[Array, Array]:
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return losses, logits.argmax(-1) != labels


@dataclass(frozen=True, eq=False)
class Learner:
    """Initialises, trains and scores a model. All randomness follows from the seed and step.

    Attributes:
        optimizer: the update rule in force at a step.
        scores: each example's loss and error, from the outputs and the targets.
        prepare: from stored examples to the model's input; with a key, for training.
        loops_on_cpu: whether a CPU should take many steps in one call, as an accelerator does.
    """

    model: Model
    optimizer: Callable[[Array, Constants], optax.GradientTransformation]
    batch_size: int
    layout: Layout
    scores: Callable[[Array, Array], tuple[Array, Array]] = classification_scores
    prepare: Callable[[Array, Constants, Array | None], Array] = lambda x, constants, key: x
    loops_on_cpu: bool = False

    @functools.cached_property
    def programs(self) -> Programs:
        compile = self.layout.compile
        return Programs(
            compile(self.initial_state),
            compile(self.shuffle),
            compile(self.step, donate=(0,)),
            compile(self.steps, donate=(0,)),
            compile(self.score),
        )

    def initial_state(self, inputs: Inputs) -> State:
        example = self.prepare(inputs.x[:1], inputs.constants, None)
        params, model_state = self.model.init(_key(inputs, _WEIGHTS), example)
        start = jnp.int32(0)
        opt_state = self.optimizer(start, inputs.constants).init(params)
        return State(start, params, model_state, opt_state, jnp.zeros(2, jnp.float32), start)

    def shuffle(self, inputs: Inputs, epoch: Array) -> Array:
        """The epoch's batches, as rows of indices. The remainder sits this epoch out."""
        key = jax.random.fold_in(_key(inputs, _ORDER), epoch)
        count, size = len(inputs.y), self.batch_size
        return jax.random.permutation(key, count)[: count - count % size].reshape(-1, size)

    def step(self, state: State, inputs: Inputs, batches: Array) -> State:
        layout = self.layout
        input_key, mask_key = jax.random.split(jax.random.fold_in(_key(inputs, _STEPS), state.step))
        indices = layout.own_part(batches[state.step % len(batches)])
        x = self.prepare(inputs.x[indices], inputs.constants, input_key)

        def loss_of(params: Any) -> tuple[Array, tuple[Array, Any]]:
            outputs, kept = self.model.train(params, state.model_state, x, layout.own_key(mask_key))
            scores = self._loss_and_error(outputs, inputs.y[indices]).mean(0)
            return scores[0], (scores, kept)

        gradients, (scores, model_state) = jax.grad(loss_of, has_aux=True)(state.params)
        gradients, scores = layout.average((gradients, scores))
        optimizer = self.optimizer(state.step, inputs.constants)
        updates, opt_state = optimizer.update(gradients, state.opt_state, state.params)
        newly_diverged = (state.diverged_at == 0) & ~jnp.isfinite(scores[0])
        return State(
            step=state.step + 1,
            params=optax.apply_updates(state.params, updates),
            model_state=model_state,
            opt_state=opt_state,
            totals=state.totals + scores,
            diverged_at=jnp.where(newly_diverged, state.step + 1, state.diverged_at),
        )

    def steps(self, state: State, inputs: Inputs, batches: Array, count: Array) -> State:
        """Take several steps within one epoch without returning to Python."""
        return lax.fori_loop(0, count, lambda _, state: self.step(state, inputs, batches), state)

    def score(self, state: State, inputs: Inputs, indices: Array) -> tuple[Array, Array]:
        """Sum the loss and errors, and the dropout's squared input. Past the end is padding."""
        indices = self.layout.own_part(indices)
        real = (indices < len(inputs.y))[:, None]
        indices = jnp.minimum(indices, len(inputs.y) - 1)
        x = self.prepare(inputs.x[indices], inputs.constants, None)
        outputs, features = self.model.predict(state.params, state.model_state, x)
        scores = self._loss_and_error(outputs, inputs.y[indices])
        squares = jnp.zeros(real.shape) if features is None else features.astype(jnp.float32) ** 2
        return self.layout.add_up((scores.sum(0, where=real), squares.sum(0, where=real)))

    def _loss_and_error(self, outputs: Array, targets: Array) -> Array:
        """A row for each example, averaged over its tokens or outputs if it has several."""
        parts = (part.reshape(len(targets), -1) for part in self.scores(outputs, targets))
        return jnp.stack([part.astype(jnp.float32).mean(1) for part in parts], axis=1)


def _key(inputs: Inputs, purpose: int) -> Array:
    return jax.random.fold_in(jax.random.key(inputs.seed), purpose)
