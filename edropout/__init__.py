"""Evolutional and data-dependent dropout for JAX and Flax.

After Z. Li, B. Gong and T. Yang, "Improved Dropout for Shallow and Deep Learning", NIPS 2016.
Importing this package loads only jax and numpy; the submodules load on first use.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from edropout._core import (
    evolutional_dropout,
    optimal_probabilities,
    sample_counts,
    sample_mask,
    second_moments,
    update_moments,
)
from edropout._errors import InputError

if TYPE_CHECKING:
    from edropout import cli as cli
    from edropout import data as data
    from edropout import linear as linear
    from edropout import linen as linen
    from edropout import networks as networks
    from edropout import nnx as nnx
    from edropout import study as study
    from edropout import theory as theory
    from edropout import training as training

__version__ = "0.4.0"
__all__ = [
    "InputError",
    "evolutional_dropout",
    "optimal_probabilities",
    "sample_counts",
    "sample_mask",
    "second_moments",
    "update_moments",
]

_SUBMODULES = ("cli", "data", "linear", "linen", "networks", "nnx", "study", "theory", "training")
_LAYERS = ("Dropout", "EvolutionalDropout")


def __getattr__(name: str) -> ModuleType:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    hint = ". It is in edropout.linen and edropout.nnx" if name in _LAYERS else ""
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]
