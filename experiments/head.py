"""Table 4's head on fixed features of CIFAR-100: its dropout layer at a hundredth of the cost.

The features come from random whitened patches (after Coates, Lee and Ng, 2011), so no label goes
into them. There are 2,048, as many as the head gets in Table 4, and enough for it to overfit.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edropout.cli._display import Display, show_report
from edropout.cli._process import prepare_process
from edropout.data import ImageData, Split, load_images
from edropout.data._images import with_provenance
from edropout.networks import TABLES, Table
from edropout.networks._rows import Dense
from edropout.study._plans import STUDIES
from edropout.study._protocol import Study
from edropout.study._report import write_report
from edropout.study._tasks import NetworkTask
from edropout.training._recipes import RECIPES, Settings
from experiments.recording import record_report

PATCH, FILTERS, GRID = 5, 64, 4
LEARNING_RATES = (0.002, 0.005, 0.01, 0.02)
ARMS = (
    "none",
    "standard",
    "uniform",
    "evolutional",
    "standard-matched",
    "evolutional-bernoulli",
    "evolutional-smoothed",
)


def head_settings() -> Settings:
    """Register the rows of Table 4 from fc1 on as a network whose images are 1x1."""
    rows = TABLES["cifar100"].rows
    first = next(place for place, row in enumerate(rows) if isinstance(row, Dense))
    TABLES["head"] = Table(side=1, rows=rows[first:])
    return replace(
        RECIPES["cifar100"],
        network="head",
        image_size=1,
        initializer="he",
        steps=5850,
        evaluations=15,
    )


def whitened_filters(images: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    windows = sliding_window_view(images, (PATCH, PATCH, 3), axis=(1, 2, 3))
    places = tuple(rng.integers(size, size=20_000) for size in windows.shape[:4])
    patches = windows[places].reshape(20_000, -1).astype(float)
    patches -= patches.mean(0)
    variances, directions = np.linalg.eigh(np.cov(patches.T))
    whiten = directions / np.sqrt(variances + 100) @ directions.T
    chosen = patches[:FILTERS] @ whiten
    chosen /= np.linalg.norm(chosen, axis=1, keepdims=True)
    return (whiten @ chosen.T).reshape(PATCH, PATCH, 3, FILTERS).astype(np.float32)


@jax.jit
def pooled_responses(images: jax.Array, filters: jax.Array) -> jax.Array:
    """Both signs of each filter's response, rectified and averaged over a 4x4 grid."""
    layout = ("NHWC", "HWIO", "NHWC")
    maps = jax.lax.conv_general_dilated(
        images.astype(jnp.float32) - 128, filters, (1, 1), "VALID", dimension_numbers=layout
    )
    cell = maps.shape[1] // GRID
    cells = maps.reshape(len(maps), GRID, cell, GRID, cell, FILTERS)
    signs = [jax.nn.relu(sign * cells).mean((2, 4)) for sign in (1, -1)]
    return jnp.sqrt(jnp.concatenate(signs, -1).reshape(len(maps), 1, 1, -1))


def load_features(data_dir: Path | None) -> ImageData:
    """Standardised features, stored as the 0-255 pixels that the networks expect."""
    data = load_images("cifar100", data_dir)
    filters = whitened_filters(data.train.images)
    train, test = (
        np.concatenate(
            [
                pooled_responses(split.images[i : i + 100], filters)
                for i in range(0, len(split.images), 100)
            ]
        )
        for split in (data.train, data.test)
    )
    mean, deviation = train.mean(0), train.std(0)

    def as_split(features: np.ndarray, labels: np.ndarray) -> Split:
        return Split(
            (128 + 32 * (features - mean) / deviation).clip(0, 255).astype(np.uint8), labels
        )

    splits = as_split(train, data.train.labels), as_split(test, data.test.labels)
    return with_provenance(
        "cifar100 features",
        *splits,
        classes=100,
        full_sizes=(50_000, 10_000),
        files=data.provenance["files"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/head"))
    options = parser.parse_args()
    prepare_process()
    plan = replace(
        STUDIES["cifar100"],
        name="head",
        settings=replace(head_settings(), validation=0.1),
        arms=ARMS,
        learning_rates=LEARNING_RATES,
    )
    Study(plan, NetworkTask(load_features(options.data_dir)), options.out).run(Display())
    show_report(*write_report(options.out))
    record_report("head", options.out)


if __name__ == "__main__":
    main()
