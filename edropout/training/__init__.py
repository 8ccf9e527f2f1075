"""The training loop: for a user's Flax model, the paper's networks and the linear model."""

from edropout.training._linear import LinearSettings, run_linear, split_rows, train_linear
from edropout.training._loop import OnStep, run
from edropout.training._make_train import make_train
from edropout.training._network import build_network, network_problem, train_network
from edropout.training._processes import from_first
from edropout.training._settings import Settings
from edropout.training._trained import TrainedModel, load_model
from edropout.training._trainer import Trainer

# The supported interface is in docs/api.md. The other names serve the packages above this one.
__all__ = [
    "LinearSettings",
    "OnStep",
    "Settings",
    "TrainedModel",
    "Trainer",
    "build_network",
    "from_first",
    "load_model",
    "make_train",
    "network_problem",
    "run",
    "run_linear",
    "split_rows",
    "train_linear",
    "train_network",
]
