"""Why evolutional dropout silences units: ablations on Table 4's head, scored on validation data.

There are two suspects. A weak unit is drawn rarely and with a huge weight, so its gradient comes in
*kicks* that may knock it out. And to second order dropout adds a *penalty* `w_i^2 s_i^2 / (k p_i)`.
With `p_i` held at `s_i / sum(s)`, its slope in `s_i` does not fade as the unit weakens: a lasso,
where standard dropout's is a ridge. Averaging masks shrinks the kicks and keeps the penalty. Fixed
unequal probabilities keep large weights, and make the penalty a ridge again.
"""

import argparse
import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from matplotlib.figure import Figure

import edropout
from edropout.training._images import Selection, select_images
from experiments.head import head_settings, load_features
from experiments.recording import record

UNITS, BATCH, EPOCHS, SEEDS, LEARNING_RATE = 128, 128, 8, 3, 0.005
Dropout = Callable[[Array, Array], Array]
"""From a key and (batch, units) to (masks, batch, units)."""


def standard(key: Array, x: Array) -> Array:
    return jnp.asarray(nn.Dropout(0.5, deterministic=False).apply({}, x, rng=key))[None]


def evolutional(key: Array, x: Array, masks: int = 1, **options: Any) -> Array:
    return edropout.evolutional_dropout(key, jnp.broadcast_to(x, (masks, *x.shape)), **options)


def gradient_through_p(key: Array, x: Array) -> Array:
    """The same masks, but `1 / p` is differentiated."""
    scales = jnp.sqrt(edropout.second_moments(x) + 1e-12)
    probs = scales / scales.sum()
    return evolutional(key, x) * (jax.lax.stop_gradient(probs) / probs)[None, None]


FIXED_MOMENTS = np.geomspace(1, 30, UNITS) ** 2

VARIANTS: dict[str, Dropout] = {
    "standard": standard,
    "evolutional": evolutional,
    "mean of 16 masks (smaller kicks)": functools.partial(evolutional, masks=16),
    "fixed unequal p (no lasso)": functools.partial(evolutional, moments=FIXED_MOMENTS),
    "gradient through p": gradient_through_p,
    "smoothing 0.5": functools.partial(evolutional, smoothing=0.5),
    "bernoulli": functools.partial(evolutional, scheme="bernoulli"),
}


class Head(nn.Module):
    """Returns the logits for each mask, and the dropout layer's input."""

    @nn.compact
    def __call__(self, x: Array, drop: Callable[[Array], Array] = lambda x: x[None]) -> Any:
        dense = functools.partial(nn.Dense, kernel_init=nn.initializers.he_normal())
        hidden = nn.relu(dense(UNITS)(x))
        return dense(100)(nn.relu(dense(UNITS)(drop(hidden)))), hidden


def run_variant(dropout: Dropout, data: Selection) -> dict[str, Any]:
    """Train each seed. Return the silent share after every epoch, and the final error."""
    x, held_out = (
        ((split.images.reshape(len(split.labels), -1) - data.channel_means[None]) / 64)
        for split in (data.train, data.scored)
    )
    head = Head()
    optimizer = optax.sgd(LEARNING_RATE, momentum=0.9)

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Any, state: Any, key: Array, count: int, x: Array, labels: Array) -> Any:
        def loss(params: Any) -> Array:
            logits, _ = head.apply(
                params, x, functools.partial(dropout, jax.random.fold_in(key, count))
            )
            repeated = jnp.broadcast_to(labels, logits.shape[:2])
            return optax.softmax_cross_entropy_with_integer_labels(logits, repeated).mean()

        updates, state = optimizer.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, updates), state

    silent, errors = np.zeros((SEEDS, EPOCHS)), np.zeros(SEEDS)
    for seed in range(SEEDS):
        order, (init_key, mask_key) = (
            np.random.default_rng(seed),
            jax.random.split(jax.random.key(seed)),
        )
        params = head.init(init_key, x[:1])
        state = optimizer.init(params)
        for epoch in range(EPOCHS):
            batches = order.permutation(len(x))[: len(x) // BATCH * BATCH].reshape(-1, BATCH)
            for count, rows in enumerate(batches, start=epoch * len(batches)):
                params, state = step(
                    params, state, mask_key, count, x[rows], data.train.labels[rows]
                )
            logits, hidden = map(np.asarray, head.apply(params, held_out))
            silent[seed, epoch] = np.mean(~hidden.any(0))
        errors[seed] = np.mean(logits[0].argmax(1) != data.scored.labels)
    return {"silent": silent.round(4).tolist(), "validation_errors": errors.tolist()}


def plot(results: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(8.5, 3.8), layout="constrained")
    axes, epochs = figure.subplots(), np.arange(1, EPOCHS + 1)
    for name, result in results.items():
        silent = 100 * np.array(result["silent"])
        axes.plot(epochs, silent.mean(0), ".-", label=name)
        axes.fill_between(epochs, silent.min(0), silent.max(0), alpha=0.15, lw=0)
    axes.set(
        xlabel="Epoch", ylabel="Silent units, %", title="Table 4's head: mean and range over seeds"
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description="Ablations on evolutional dropout's silent units.")
    parser.add_argument("--data-dir", type=Path)
    features = load_features(parser.parse_args().data_dir)
    data = select_images(features, replace(head_settings(), validation=0.1))
    results = {}
    for name, dropout in VARIANTS.items():
        results[name] = result = run_variant(dropout, data)
        silent, errors = np.array(result["silent"])[:, -1], np.array(result["validation_errors"])
        print(
            f"{name}: {silent.mean():.0%} silent, error {errors.mean():.1%} ± {errors.std(ddof=1):.1%}",
            flush=True,
        )
    path = record("silent-units", {"learning_rate": LEARNING_RATE, "variants": results})
    plot(results).savefig(path.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
