"""Evolutional and standard dropout for Flax NNX."""

from edropout.nnx._layer import EvolutionalDropout
from edropout.nnx._models import layer_moments, replace_dropouts, set_rate
from edropout.nnx._standard import Dropout

__all__ = ["Dropout", "EvolutionalDropout", "layer_moments", "replace_dropouts", "set_rate"]
