"""A linear head that learns from 32 sentences, on a pretrained encoder's frozen embeddings.

It needs huggingface_hub, tokenizers and safetensors, which `make map` installs.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

from edropout.study import Task
from edropout.training import make_train
from experiments.map.tables import centred, fit_features, subjectivity

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CHANGES: dict[str, Any] = {
    "grid": {"learning_rate": (0.0003, 0.001, 0.003), "rate": (0.1, 0.3, 0.5, 0.7)}
}
_SENTENCES, _SHOTS, _MOST_TOKENS, _BATCH = 3000, 32, 48, 50


def embed(sentences: Sequence[str]) -> np.ndarray:
    """The mean over each sentence's tokens of the encoder's last layer, at length 1."""
    from huggingface_hub import snapshot_download
    from safetensors.flax import load_file
    from tokenizers import Tokenizer

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = Path(snapshot_download(ENCODER, allow_patterns=files))
    config, weights = json.loads((folder / files[0]).read_text()), load_file(folder / files[1])
    tokenizer = Tokenizer.from_file(str(folder / files[2])).compile()
    tokens = np.zeros((len(sentences), _MOST_TOKENS), np.int32)  # 0 is padding
    for row, sentence in zip(tokens, sentences, strict=True):
        ids = tokenizer.encode(sentence).ids[:_MOST_TOKENS]
        row[: len(ids)] = ids
    encode = jax.jit(functools.partial(_bert, config))
    batches = (tokens[start : start + _BATCH] for start in range(0, len(tokens), _BATCH))
    return np.concatenate([encode(weights, batch) for batch in batches])


def _bert(config: Mapping[str, Any], weights: Mapping[str, Array], tokens: Array) -> Array:
    def dense(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalised(name: str, x: Array) -> Array:
        x = jax.nn.standardize(x, epsilon=config["layer_norm_eps"])
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    real, heads = tokens != 0, (*tokens.shape, config["num_attention_heads"], -1)
    x = weights["embeddings.word_embeddings.weight"][tokens]
    x += weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
    x = normalised("embeddings", x + weights["embeddings.token_type_embeddings.weight"][0])
    for layer in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        q, k, v = (
            dense(f"{layer}.attention.self.{name}", x).reshape(heads)
            for name in ("query", "key", "value")
        )
        attended = jax.nn.dot_product_attention(q, k, v, mask=real[:, None, None]).reshape(x.shape)
        x += dense(f"{layer}.attention.output.dense", attended)
        x = normalised(f"{layer}.attention.output", x)
        hidden = jax.nn.gelu(dense(f"{layer}.intermediate.dense", x), approximate=False)
        x = normalised(f"{layer}.output", x + dense(f"{layer}.output.dense", hidden))
    mean = x.mean(1, where=real[..., None])
    return mean / jnp.linalg.norm(mean, axis=1, keepdims=True)


def build(data_dir: Path | None) -> Task:
    sentences, labels = subjectivity(data_dir)
    x, rngs = embed(sentences[:_SENTENCES]), nnx.Rngs(0)
    linear = nnx.Linear(x.shape[1], 2, kernel_init=nnx.initializers.zeros, rngs=rngs)
    return make_train(
        nnx.Sequential(nnx.Dropout(0.1, rngs=rngs), linear),
        (x, labels[:_SENTENCES]),
        1 / 3,
        optax.adam,
        steps=200,
        evaluations=10,
        validation=1 / 3,
        train_size=_SHOTS,
        preprocess=functools.partial(fit_features, [centred]),
    )
