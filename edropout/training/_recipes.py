"""The settings of a network run, and the recipes. To add a recipe, add an entry to `RECIPES`."""

from dataclasses import dataclass, replace

import jax

from edropout._arms import NETWORK_ARMS
from edropout._errors import InputError
from edropout.networks import TABLES
from edropout.runs import check_settings, setting


@dataclass(frozen=True)
class Settings:
    """Everything that decides a run's outcome. Each field is also a flag and a TOML key."""

    network: str = setting("mnist", "", "The paper's network.", words=TABLES)
    dataset: str = setting("mnist", "text", "mnist, svhn, cifar10, cifar100, digits or tfds:NAME.")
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
    momentum: float = setting(0.9, "below-one", "SGD's momentum.")
    cut_at: float = setting(
        0.8, "fraction", "The share of the steps after which the step size is cut tenfold."
    )
    bias_factor: float = setting(1.0, "positive", "The biases' step size over the weights'.")
    decay_conv: float = setting(0.0, "non-negative", "Weight decay of the convolutions.")
    decay_local: float = setting(0.0, "non-negative", "Weight decay of the local layers.")
    decay_fc: float = setting(0.0, "non-negative", "Weight decay of the dense layers.")
    initializer: str = setting("gaussian", "", "The initial weights.", words=("gaussian", "he"))
    activation: str = setting("relu", "", "The nonlinearity.", words=("relu", "sigmoid"))
    image_size: int = setting(28, "count", "The side that images are resized to before cropping.")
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
        "What to compute in; auto is float32 on a CPU, else bfloat16.",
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

    def on_this_device(self) -> "Settings":
        """Settle `dtype="auto"`."""
        if self.dtype != "auto":
            return self
        return replace(self, dtype="float32" if jax.default_backend() == "cpu" else "bfloat16")


_LOCAL_NETWORK = Settings(image_size=32, bias_factor=2.0, decay_local=0.004, decay_fc=0.004)

RECIPES = {
    # At step size 0.01 evolutional dropout silences every unit partway through the run.
    "mnist": Settings(learning_rate=0.003, shift=2),
    "svhn": replace(
        _LOCAL_NETWORK, network="svhn", dataset="svhn", steps=22_880, initializer="he", shift=2
    ),
    "cifar10": replace(
        _LOCAL_NETWORK,
        network="cifar10",
        dataset="cifar10",
        steps=39_000,
        initializer="he",
        shift=4,
        flip=True,
    ),
    "cifar100": replace(
        _LOCAL_NETWORK,
        network="cifar100",
        dataset="cifar100",
        steps=15_600,
        learning_rate=0.02,
        evaluations=40,
    ),
    "batchnorm": Settings(
        network="batchnorm",
        dataset="cifar10",
        steps=15_600,
        image_size=32,
        initializer="he",
        bias_factor=2.0,
        decay_conv=0.004,
        decay_fc=0.004,
    ),
}


def find_recipe(name: str) -> Settings:
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[name]
