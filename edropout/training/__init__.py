"""The training loop: for your own Flax model, the paper's networks and the linear model."""

from edropout.training._builtin._linear import (
    LinearSettings,
    LinearTask,
    run_linear,
    split_rows,
    train_linear,
)
from edropout.training._builtin._network import build_network, network_problem
from edropout.training._builtin._network_task import NetworkTask, Watch, images_for, train_network
from edropout.training._builtin._settings import Settings
from edropout.training._builtin._trained import TrainedModel, load_model
from edropout.training._custom._make_train import make_train
from edropout.training._loop import OnStep
from edropout.training._processes import from_first
from edropout.training._trainer import Trainer

__all__ = ["TrainedModel", "load_model", "make_train"]
