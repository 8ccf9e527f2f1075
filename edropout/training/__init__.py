"""Training the paper's networks into run folders, and loading what they learned."""

from edropout.training._model import TrainedModel, load_model

__all__ = ["TrainedModel", "load_model"]
