"""The settings of the package's own runs, and the update rules that they name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax import Array

from edropout._arms import LINEAR_ARMS, NETWORK_ARMS, DropoutFunction, Method
from edropout._environment import has_fast_bfloat16
from edropout._errors import InputError
from edropout.data import IMAGE_SOURCES
from edropout.networks import TABLES, Conv, Dense, Local
from edropout.runs import check_settings, setting

_Rule: TypeAlias = optax.GradientTransformation
_BIASES = "the biases"  # a group of weights, beside one for each layer

# Each gives the step size's factor, from the step, the step of the cut and the number of steps.
SCHEDULES: dict[str, Callable[[Array, Array, Array], Any]] = {
    "cut": lambda step, cut, steps: jnp.where(step < cut, 1.0, 0.1),
    "constant": lambda step, cut, steps: 1.0,
    "cosine": lambda step, cut, steps: (1 + jnp.cos(jnp.pi * step / steps)) / 2,
}

# Each orders weight decay, the step and its own memory. SGD's velocity includes the step size.
OPTIMIZERS: dict[str, Callable[[_Rule, _Rule, float], _Rule]] = {
    "sgd": lambda decay, step, momentum: optax.chain(decay, step, optax.trace(momentum)),
    "adam": lambda decay, step, momentum: optax.chain(decay, optax.scale_by_adam(momentum), step),
    "adamw": lambda decay, step, momentum: optax.chain(optax.scale_by_adam(momentum), decay, step),
}


def layerwise(
    name: str, step_size: Any, momentum: float, bias_factor: float, decays: Mapping[str, float]
) -> _Rule:
    """The named rule, with a decay for each named layer. Biases have none, and their own step."""
    decay = {layer: optax.add_decayed_weights(value) for layer, value in decays.items()}
    step = dict.fromkeys(decays, optax.scale(-step_size))
    return OPTIMIZERS[name](
        optax.partition(decay | {_BIASES: optax.identity()}, _groups),
        optax.partition(step | {_BIASES: optax.scale(-step_size * bias_factor)}, _groups),
        momentum,
    )


def _groups(params: Any) -> Any:
    return traverse_util.path_aware_map(
        lambda path, _: _BIASES if path[-1] == "bias" else path[0], params
    )


@dataclass(frozen=True)
class Settings:
    """Everything that decides a run's outcome. Each field is also a flag and a TOML key."""

    network: str = setting("mnist", "choice", "The paper's network.", words=TABLES)
    dataset: str = setting(
        "mnist", "text", f"{', '.join(IMAGE_SOURCES)}, tfds:NAME, or the path of your own images."
    )
    dropout: str | DropoutFunction = setting(  # noqa: RUF009
        "evolutional", "choice", "The arm.", words=NETWORK_ARMS
    )
    rate: float = setting(
        0.5, "below-one", "The dropout rate; multinomial arms make (1 - rate) d draws."
    )
    smoothing: float = setting(
        0.0, "fraction", "The share of probability spread evenly; 0 keeps the arm's own."
    )
    steps: int = setting(6000, "count", "The number of training steps.")
    seed: int = setting(0, "whole", "Seeds the weights, order, augmentation and masks.")
    learning_rate: float = setting(0.01, "positive", "The step size.")
    batch_size: int = setting(128, "count", "Examples in a step, over all devices.")
    optimizer: str = setting("sgd", "choice", "The update rule.", words=OPTIMIZERS)
    momentum: float = setting(0.9, "below-one", "SGD's momentum, or Adam's first decay rate.")
    schedule: str = setting("cut", "choice", "How the step size falls.", words=SCHEDULES)
    cut_at: float = setting(
        0.8, "fraction", "For cut: the share of the steps after which the step size falls tenfold."
    )
    bias_factor: float = setting(1.0, "positive", "The biases' step size over the weights'.")
    decay_conv: float = setting(0.0, "non-negative", "Weight decay of the convolutions.")
    decay_local: float = setting(0.0, "non-negative", "Weight decay of the local layers.")
    decay_fc: float = setting(0.0, "non-negative", "Weight decay of the dense layers.")
    initializer: str = setting(
        "gaussian", "choice", "The initial weights.", words=("gaussian", "he")
    )
    activation: str = setting("relu", "choice", "The nonlinearity.", words=("relu", "sigmoid"))
    image_size: int = setting(28, "count", "The side that images are resized to before cropping.")
    pixel_max: float = setting(
        255.0, "positive", "Pixels run from 0 to this, before their mean is subtracted."
    )
    shift: int = setting(0, "whole", "How many pixels a training crop may lie off centre.")
    flip: bool = setting(False, "flag", "Mirror half of the training images.")
    evaluations: int = setting(20, "count", "How many times the run is scored.")
    validation: float = setting(
        0.0,
        "below-one",
        "Hold out this share of the training set, and score on it instead of the test set.",
    )
    train_size: int = setting(
        0, "whole", "Use a fixed random subset of this many training images; 0 for all."
    )
    dtype: str = setting(
        "auto",
        "choice",
        "What to compute in; auto is bfloat16 on a device that is quick at it, else float32.",
        words=("auto", "float32", "bfloat16"),
    )
    parallel: str = setting("jit", "choice", "How to use several devices.", words=("jit", "pmap"))

    def __post_init__(self) -> None:
        if callable(self.dropout):  # a researcher's own, which fits wherever standard dropout does
            replace(self, dropout="standard")
            return
        check_settings(self)
        side = TABLES[self.network].side
        if not side <= self.image_size <= 2 * side:
            raise InputError(
                f"The {self.network} network crops {side} pixels, so image_size must be from "
                f"{side} to {2 * side}, not {self.image_size}."
            )
        if self.shift >= side:
            raise InputError(f"shift must be below the crop's {side} pixels, not {self.shift}.")
        if NETWORK_ARMS[self.dropout].batch_norm and not TABLES[self.network].has_batch_norm:
            raise InputError(
                f"The {self.network} network has no batch-norm layers for the arm "
                f"{self.dropout!r}. Use the batchnorm recipe, or another arm."
            )

    @property
    def method(self) -> Method:
        return self.dropout if callable(self.dropout) else NETWORK_ARMS[self.dropout]

    @property
    def decays(self) -> dict[str, float]:
        """The weight decay of each layer that has weights, by the layer's name."""
        by_type = {Conv: self.decay_conv, Local: self.decay_local, Dense: self.decay_fc}
        rows: Any = TABLES[self.network].rows
        return {row.name: by_type[type(row)] for row in rows if type(row) in by_type}

    def on_this_device(self, resuming: str | None = None) -> "Settings":
        """Settle `dtype="auto"`. Work that is resumed keeps the precision that it started with."""
        if self.dtype != "auto":
            return self
        suited = "bfloat16" if has_fast_bfloat16(jax.devices()[0]) else "float32"
        return replace(self, dtype=resuming or suited)


@dataclass(frozen=True)
class LinearSettings:
    """Everything that decides a linear run's outcome. Each field is also a flag and a TOML key."""

    dropout: str = setting("data-dependent", "choice", "The arm.", words=LINEAR_ARMS)
    rate: float = setting(
        0.5, "below-one", "The dropout rate; multinomial arms make (1 - rate) d draws."
    )
    smoothing: float = setting(0.0, "fraction", "The share of probability spread evenly.")
    epochs: int = setting(5, "count", "Passes over the training rows.")
    steps: int = setting(0, "whole", "The number of training steps, in place of epochs.")
    intercept: bool = setting(False, "flag", "Fit an intercept, which is never dropped.")
    seed: int = setting(0, "whole", "Seeds the order and the masks.")
    learning_rate: float | str = setting(
        "auto",
        "positive",
        "The step size; or auto (picked on held-out rows), paper (on training rows) or theorem.",
        words=("auto", "paper", "theorem"),
    )
    radius: float = setting(
        10.0, "positive", "For theorem: the norm of the weights that its bound competes with."
    )
    evaluations: int = setting(20, "count", "How many times the run is scored.")
    validation: float = setting(
        0.0,
        "below-one",
        "Hold out this share of the training set, and score on it instead of the test set.",
    )

    def __post_init__(self) -> None:
        check_settings(self)
