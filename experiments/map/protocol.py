"""How every task of the map is studied."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from edropout import study
from edropout.paper import Splits, perceptron_train

STEPS, SEEDS = 1000, 10
GRID = {"learning_rate": (0.01, 0.03, 0.1), "rate": (0.1, 0.3, 0.5, 0.7)}


def gaussian_noise(key: Array, x: Array, rate: float) -> Array:
    """Add as much noise in all as standard dropout does at this rate, alike on every feature."""
    variance = jax.lax.stop_gradient(jnp.mean(x**2)) * rate / (1 - rate)
    return x + jnp.sqrt(variance) * jax.random.normal(key, x.shape, x.dtype)


ARMS: dict[str, Any] = {
    **{name: name for name in ("none", "standard", "evolutional", "evolutional-odds")},
    "gaussian": gaussian_noise,
}


def compare_on(
    splits: Splits,
    on_hidden: bool,
    out: Path,
    arms: Mapping[str, Any],
    seeds: Any = SEEDS,
    **model: Any,
) -> dict[str, Any]:
    """Return the task's sizes and, for each arm, its row of the report and its test errors."""
    train = perceptron_train(splits, on_hidden=on_hidden, steps=STEPS, **model)
    report = study.compare(train, arms=arms, grid=GRID, seeds=seeds, out=out)
    return {
        "features": splits.train[0].shape[1],
        "rows": {name: len(y) for name, (_, y) in splits._asdict().items()},
        "runs": len(report.study.results),
        "arms": {
            row["arm"]: row | {"errors": list(report.arms[row["arm"]].errors.values())}
            for row in report.rows()
            if row["arm"] in arms
        },
    }
