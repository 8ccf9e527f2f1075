"""Evolutional dropout for Flax NNX."""

from edropout.nnx._layer import EvolutionalDropout
from edropout.nnx._models import layer_moments, replace_dropouts, set_rate

__all__ = ["EvolutionalDropout", "layer_moments", "replace_dropouts", "set_rate"]
