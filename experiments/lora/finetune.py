"""One fine-tuning run, as a training function for `edropout.study.compare`."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np
import optax
from flax import nnx
from jax import Array

import edropout
from edropout.study import Trial
from experiments.lora.llama import Llama, Pretrained

SCHEMES = {"evolutional-odds": "odds", "evolutional-bernoulli": "bernoulli"}
BATCH = 2


@dataclass(frozen=True, eq=False)
class FineTuning:
    """Every arm stops early: its score is that of the epoch with the least validation loss.

    The three texts are tokens in rows, each with one more at its end to predict.
    """

    pretrained: Pretrained
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    epochs: int

    @functools.cached_property
    def moments(self) -> dict[str, Array]:
        """Of the base model. Each batch's own would carry later tokens into earlier masks."""
        return edropout.nnx.layer_moments(Llama(self.pretrained, 0.0, 0), self.train[:, :-1])

    def model(self, arm: str, rate: float, seed: int) -> Llama:
        model = Llama(self.pretrained, rate, seed)
        if arm in SCHEMES:
            edropout.nnx.replace_dropouts(model, scheme=SCHEMES[arm], moments=self.moments)  # type: ignore[arg-type]
        return model

    def __call__(self, trial: Trial) -> Iterator[dict[str, float]]:
        model = self.model(trial.arm, trial.settings["rate"], trial.seed)
        rule = _adamw(trial.settings["learning_rate"])
        optimizer = nnx.Optimizer(model, rule, wrt=nnx.LoRAParam)
        order, least, losses = np.random.default_rng(trial.seed), math.inf, []
        best = _adapters(model)
        for _ in range(self.epochs):
            model.train()
            for rows in order.permutation(len(self.train)).reshape(-1, BATCH):
                _step(model, optimizer, self.train[rows])
            model.eval()
            losses.append(mean_loss(model, self.validation))
            if losses[-1] < least:
                least, best = losses[-1], _adapters(model)
        nnx.update(model, best)
        trial.facts["validation_losses"] = [
            loss if math.isfinite(loss) else None for loss in losses
        ]
        error = least if trial.split == "validation" else mean_loss(model, self.test)
        yield {"step": self.epochs * len(self.train) // BATCH, "error": error}


def mean_loss(model: Llama, tokens: np.ndarray) -> float:
    batches = tokens.reshape(-1, BATCH, tokens.shape[1])
    return float(np.mean([_compiled_loss(model, batch) for batch in batches]))


def _loss(model: Llama, tokens: Array) -> Array:
    logits = model(tokens[:, :-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()


_compiled_loss = nnx.jit(_loss)
_adamw = functools.cache(optax.adamw)  # an equal rule that is another object would compile again


@nnx.jit(donate_argnums=1)
def _step(model: Llama, optimizer: nnx.Optimizer, tokens: Array | np.ndarray) -> None:
    gradients = nnx.grad(_loss, argnums=nnx.DiffState(0, nnx.LoRAParam))(model, tokens)
    optimizer.update(model, gradients)


def _adapters(model: Llama) -> nnx.State:
    return jax.tree.map(lambda array: array, nnx.state(model, nnx.LoRAParam))
