"""One of the paper's networks, from its settings to a problem and a run."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from edropout import theory
from edropout._arms import NETWORK_ARMS
from edropout._core import optimal_probabilities
from edropout._dropout import Dropout
from edropout.data import ImageData
from edropout.networks import TABLES, Network
from edropout.runs import Line, Request, Result, RunFolder, defaults_of, follow, stored_setting
from edropout.training._images import augmented, centred, draw_jitter, select_images
from edropout.training._layout import LAYOUTS, Layout
from edropout.training._loop import run
from edropout.training._models import LinenModel
from edropout.training._optimizers import SCHEDULES, layerwise
from edropout.training._processes import from_first
from edropout.training._settings import Settings
from edropout.training._step import Constants, Learner
from edropout.training._trainer import Problem, Trainer

_QUANTILES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)


def train_network(settings: Settings, data: ImageData, out: Path, **options: Any) -> Result | None:
    """Run or resume, with `run`'s options. Processes other than the first return None."""
    settings = settings.on_this_device(from_first(lambda: stored_setting(out, "dtype")))
    folder = RunFolder(out)
    request = Request("network", vars(settings), data.provenance, defaults_of(settings))
    trainer = functools.cache(lambda: Trainer(network_problem(settings, data)))
    if jax.process_count() > 1 or not folder.started:
        trainer()  # first, so that unusable settings leave no folder behind
    with contextlib.ExitStack() as stack:

        def claim() -> bool:
            stack.enter_context(folder.claim(request))
            return folder.result() is not None

        finished = from_first(claim)
        facts: dict[str, Any] = {}
        if jax.process_index() > 0:
            if not finished:
                follow(request, run(trainer(), None, facts, **options), facts)
            return None
        if finished:
            return folder.result()
        return folder.record(request, run(trainer(), out, facts, **options), facts)


def network_problem(
    settings: Settings, data: ImageData, devices: Sequence[Any] | None = None
) -> Problem:
    settings = settings.on_this_device()
    images = select_images(data, settings)
    layout = LAYOUTS[settings.parallel](tuple(devices or jax.devices()))
    # Runs that differ only in these share their programs.
    general = replace(
        settings, seed=0, learning_rate=1.0, steps=1, cut_at=1.0, validation=0.0, evaluations=1
    )
    return Problem(
        network_learner(general, data.classes, layout),
        images.train,
        images.scored,
        settings.seed,
        settings.steps,
        settings.evaluations,
        constants={
            "means": images.channel_means,
            "learning_rate": np.float32(settings.learning_rate),
            "cut": np.int32(round(settings.cut_at * settings.steps)),
            "steps": np.int32(settings.steps),
        },
        prefix=f"{images.scored_name}_",
        describe=functools.partial(_describe_dropout, settings),
        kept={
            "classes": data.classes,
            "class_names": data.class_names,
            "channel_means": images.channel_means.tolist(),
        },
    )


@functools.lru_cache(maxsize=16)
def network_learner(settings: Settings, classes: int, layout: Layout) -> Learner:
    network = build_network(settings, classes, layout.axis_name)
    side = network.table.side
    decays = {kind: getattr(settings, f"decay_{kind}") for kind in ("conv", "local", "fc")}

    def prepare(images: Array, constants: Constants, key: Array | None) -> Array:
        if key is None:
            return centred(images, constants["means"], side)
        jitter = layout.own_part(draw_jitter(key, settings.batch_size, settings.shift))
        return augmented(images, jitter, constants["means"], side, settings.shift, settings.flip)

    def optimizer(step: Array, constants: Constants) -> optax.GradientTransformation:
        factor = SCHEDULES[settings.schedule](step, constants["cut"], constants["steps"])
        size = constants["learning_rate"] * factor
        return layerwise(settings.optimizer, size, settings.momentum, settings.bias_factor, decays)

    model = LinenModel(network, network)
    return Learner(model, optimizer, settings.batch_size, layout, prepare=prepare)


def build_network(settings: Settings, classes: int, axis_name: str | None = None) -> Network:
    """The settings' table with its arm's dropout."""
    arm = NETWORK_ARMS[settings.dropout]
    dropout = functools.partial(
        Dropout(arm, settings.rate).linen, smoothing=settings.smoothing, axis_name=axis_name
    )
    return Network(
        TABLES[settings.network],
        classes,
        dropout=dropout if arm.scheme else None,
        initializer=settings.initializer,
        activation=settings.activation,
        batch_norm=arm.batch_norm,
        dtype=jnp.dtype(settings.dtype),
        axis_name=axis_name,
    )


def _describe_dropout(settings: Settings, moments: np.ndarray) -> Line:
    """The arm's noise, the share of silent units, and quantiles of `d p_i`, given the moments."""
    arm = NETWORK_ARMS[settings.dropout]
    smoothing = arm.smoothing_for(settings.smoothing)
    noise = 1.0
    if arm.scheme is not None and moments.any():  # a mask cannot change a silent layer
        noise = float(theory.noise(moments, settings.rate, scheme=arm.scheme, smoothing=smoothing))
    shares = np.asarray(optimal_probabilities(moments, smoothing=smoothing), float) * moments.size
    return {
        "noise": round(noise, 4),
        "silent": float(np.mean(moments == 0)),
        "probability_quantiles": np.quantile(shares, _QUANTILES).round(4).tolist(),
    }
