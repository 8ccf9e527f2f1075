"""The settings of a network run."""

from dataclasses import dataclass, replace

import jax

from edropout._arms import NETWORK_ARMS
from edropout._environment import has_fast_bfloat16
from edropout._errors import InputError
from edropout.data import IMAGE_SOURCES
from edropout.networks import TABLES
from edropout.runs import check_settings, setting
from edropout.training._builtin._optimizers import OPTIMIZERS, SCHEDULES


@dataclass(frozen=True)
class Settings:
    """Everything that decides a run's outcome. Each field is also a flag and a TOML key."""

    network: str = setting("mnist", "", "The paper's network.", words=TABLES)
    dataset: str = setting(
        "mnist", "text", f"{', '.join(IMAGE_SOURCES)}, tfds:NAME, or the path of your own images."
    )
    dropout: str = setting("evolutional", "", "The arm.", words=NETWORK_ARMS)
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
    optimizer: str = setting("sgd", "", "The update rule.", words=OPTIMIZERS)
    momentum: float = setting(0.9, "below-one", "SGD's momentum, or Adam's first decay rate.")
    schedule: str = setting("cut", "", "How the step size falls.", words=SCHEDULES)
    cut_at: float = setting(
        0.8, "fraction", "For cut: the share of the steps after which the step size falls tenfold."
    )
    bias_factor: float = setting(1.0, "positive", "The biases' step size over the weights'.")
    decay_conv: float = setting(0.0, "non-negative", "Weight decay of the convolutions.")
    decay_local: float = setting(0.0, "non-negative", "Weight decay of the local layers.")
    decay_fc: float = setting(0.0, "non-negative", "Weight decay of the dense layers.")
    initializer: str = setting("gaussian", "", "The initial weights.", words=("gaussian", "he"))
    activation: str = setting("relu", "", "The nonlinearity.", words=("relu", "sigmoid"))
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
        "",
        "What to compute in; auto is bfloat16 on a TPU or a GPU that has it, else float32.",
        words=("auto", "float32", "bfloat16"),
    )
    parallel: str = setting("jit", "", "How to use several devices.", words=("jit", "pmap"))

    def __post_init__(self) -> None:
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

    def on_this_device(self, resuming: str | None = None) -> "Settings":
        """Settle `dtype="auto"`. Work that is resumed keeps the precision that it started with."""
        if self.dtype != "auto":
            return self
        suited = "bfloat16" if has_fast_bfloat16(jax.devices()[0]) else "float32"
        return replace(self, dtype=resuming or suited)
