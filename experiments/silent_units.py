"""Why evolutional dropout silences units: ablations on Table 4's head, scored on validation data.

A weak unit is drawn rarely and with a huge weight. That makes its gradient come in kicks, and adds
a steady pull toward zero. Averaging masks shrinks the kicks and keeps the pull. Fixed unequal
probabilities keep both, but no longer follow a unit down. docs/results.md reads the outcome.
"""

import argparse
import functools
from collections.abc import Callable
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
from edropout.data import load_images
from experiments.patch_features import patch_features
from experiments.recording import record

UNITS, BATCH, EPOCHS, HELD_OUT = 128, 128, 10, 5000
LEARNING_RATES, SEEDS = (0.005, 0.01, 0.02, 0.04), (0, 1, 2)
Run = dict[str, list[float]]
Dropout = Callable[[Array, Array], Array]
"""From a key and (batch, units) to (masks, batch, units)."""


def standard(key: Array, x: Array, rate: float = 0.5) -> Array:
    return jnp.asarray(nn.Dropout(rate, deterministic=False).apply({}, x, rng=key))[None]


def evolutional(key: Array, x: Array, masks: int = 1, **options: Any) -> Array:
    return edropout.evolutional_dropout(key, jnp.broadcast_to(x, (masks, *x.shape)), **options)


def gradient_through_p(key: Array, x: Array) -> Array:
    """The same masks, but `1 / p` is differentiated."""
    scales = jnp.sqrt(edropout.second_moments(x) + 1e-12)
    probs = scales / scales.sum()
    return evolutional(key, x) * (jax.lax.stop_gradient(probs) / probs)[None, None]


FIXED_MOMENTS = np.geomspace(1, 30, UNITS) ** 2

VARIANTS: dict[str, Dropout] = {
    "none": functools.partial(standard, rate=0.0),
    "standard": standard,
    "evolutional": evolutional,
    "mean of 8 masks": functools.partial(evolutional, masks=8),
    "fixed unequal p": functools.partial(evolutional, moments=FIXED_MOMENTS),
    "gradient through p": gradient_through_p,
    "smoothing 0.5": functools.partial(evolutional, smoothing=0.5),
    "bernoulli": functools.partial(evolutional, scheme="bernoulli"),
}


class Head(nn.Module):
    """Table 4 from fc1 on. Returns the logits for each mask, and the dropout layer's input."""

    @nn.compact
    def __call__(self, x: Array, drop: Callable[[Array], Array] = lambda x: x[None]) -> Any:
        dense = functools.partial(nn.Dense, kernel_init=nn.initializers.he_normal())
        hidden = nn.relu(dense(UNITS)(x))
        return dense(100)(nn.relu(dense(UNITS)(drop(hidden)))), hidden


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def step(
    dropout: Dropout, state: Any, key: Array, step_size: float, x: Array, labels: Array
) -> Any:
    def loss(params: Any) -> Array:
        logits, _ = Head().apply(params, x, functools.partial(dropout, mask_key))
        repeated = jnp.broadcast_to(labels, logits.shape[:2])
        return optax.softmax_cross_entropy_with_integer_labels(logits, repeated).mean()

    params, momentum, count = state
    mask_key = jax.random.fold_in(key, count)
    updates, momentum = optax.sgd(step_size, 0.9).update(jax.grad(loss)(params), momentum)
    return optax.apply_updates(params, updates), momentum, count + 1


def train(dropout: Dropout, step_size: float, seed: int, x: np.ndarray, y: np.ndarray) -> Run:
    """Train on all but the first rows, and score on those after every epoch."""
    init_key, mask_key = jax.random.split(jax.random.key(seed))
    params = jax.jit(Head().init)(init_key, x[:1])
    state = params, optax.sgd(step_size, 0.9).init(params), jnp.int32(0)
    order = np.random.default_rng(seed)
    run: Run = {"silent": [], "error": []}
    for epoch in range(EPOCHS):
        rows = HELD_OUT + order.permutation(len(x) - HELD_OUT)
        size = step_size if epoch < 0.8 * EPOCHS else step_size / 10
        for batch in rows[: len(rows) // BATCH * BATCH].reshape(-1, BATCH):
            state = step(dropout, state, mask_key, size, x[batch], y[batch])
        logits, hidden = map(np.asarray, Head().apply(state[0], x[:HELD_OUT]))
        run["silent"].append(round(float(np.mean(~hidden.any(0))), 4))
        run["error"].append(round(float(np.mean(logits[0].argmax(1) != y[:HELD_OUT])), 4))
    return run


def study(dropout: Dropout, x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """One seed at every step size, then the other seeds at the best."""
    sweep = [train(dropout, size, SEEDS[0], x, y) for size in LEARNING_RATES]
    best = int(np.argmin([run["error"][-1] for run in sweep]))
    repeats = [train(dropout, LEARNING_RATES[best], seed, x, y) for seed in SEEDS[1:]]
    return {"sweep": sweep, "learning_rate": LEARNING_RATES[best], "runs": [sweep[best], *repeats]}


def plot(results: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    silent, error, curves = figure.subplots(1, 3)
    for name, result in results.items():
        for axes, metric in ((silent, "silent"), (error, "error")):
            finals = [100 * run[metric][-1] for run in result["sweep"]]
            axes.semilogx(LEARNING_RATES, finals, ".-", label=name)
            axes.set_xticks(LEARNING_RATES, map(str, LEARNING_RATES))
            axes.minorticks_off()
        mean = 100 * np.mean([run["error"] for run in result["runs"]], axis=0)
        curves.plot(range(1, EPOCHS + 1), mean, ".-")
    silent.set(xlabel="Step size", ylabel="Silent units at the end, %")
    error.set(xlabel="Step size", ylabel="Validation error at the end, %")
    curves.set(xlabel="Epoch", ylabel="Validation error at the best step size, %")
    figure.suptitle("Table 4's head on fixed features of CIFAR-100")
    figure.legend(
        *silent.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description="Ablations on evolutional dropout's silent units.")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument(
        "--masks", type=int, help="only average this many masks, at step size 0.01 with one seed"
    )
    options = parser.parse_args()
    images, labels = load_images("cifar100", options.data_dir).train
    order = np.random.default_rng(0).permutation(len(labels))
    x, y = patch_features(images[order]), labels[order]
    if options.masks:
        run = train(functools.partial(evolutional, masks=options.masks), 0.01, SEEDS[0], x, y)
        print(f"{run['silent'][-1]:.0%} silent, error {run['error'][-1]:.1%}")
        record(f"silent-units-{options.masks}-masks", run)
        return
    results = {}
    for name, dropout in VARIANTS.items():
        results[name] = result = study(dropout, x, y)
        errors = [run["error"][-1] for run in result["runs"]]
        silent = ", ".join(f"{run['silent'][-1]:.0%}" for run in result["sweep"])
        print(
            f"{name}: silent {silent}; at step size {result['learning_rate']} "
            f"error {np.mean(errors):.1%} ± {np.std(errors, ddof=1):.1%}",
            flush=True,
        )
    path = record("silent-units", {"learning_rates": LEARNING_RATES, "variants": results})
    plot(results).savefig(path.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
