"""Fine-tuning the adapters, as a task for `edropout.study.compare`."""

from collections.abc import Mapping

import numpy as np
import optax
from flax import nnx
from jax import Array

from edropout.study import Metrics, Task
from edropout.training import make_train
from experiments.lora.llama import Llama
from experiments.map.transformer import cross_entropy

BATCH = 2


def fine_tuning(
    model: Llama, texts: Mapping[str, np.ndarray], moments: Mapping[str, Array], epochs: int
) -> Task:
    """Every arm stops early: its score is that of the epoch with the least validation loss.

    Args:
        texts: the tokens of "train", "validation" and "test", in rows that each have one more at
            their end to predict.
        moments: those of the base model. A batch's own would carry later tokens into earlier masks.
    """
    pairs = {name: (rows[:, :-1], rows[:, 1:]) for name, rows in texts.items()}
    return make_train(
        model,
        pairs["train"],
        pairs["test"],
        optax.adamw,
        steps=epochs * len(texts["train"]) // BATCH,
        batch_size=BATCH,
        evaluations=epochs,
        validation=pairs["validation"],
        scores=cross_entropy,
        metrics=Metrics("loss"),
        early_stopping=True,
        trainable=nnx.LoRAParam,
        dropout_options={"moments": moments},
    )


def mean_loss(model: Llama, tokens: np.ndarray) -> float:
    batches = tokens.reshape(-1, BATCH, tokens.shape[1])
    return float(np.mean([_loss(model, batch) for batch in batches]))


@nnx.jit
def _loss(model: Llama, tokens: Array | np.ndarray) -> Array:
    return cross_entropy(model(tokens[:, :-1]), tokens[:, 1:])[0].mean()  # type: ignore[arg-type]
