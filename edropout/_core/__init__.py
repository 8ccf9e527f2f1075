"""The maths: moments, probabilities, samplers and the layer. It needs only jax and numpy."""

from edropout._core._checks import check_key
from edropout._core._layer import evolutional_dropout
from edropout._core._primitives import computed_once
from edropout._core._probabilities import optimal_probabilities, second_moments
from edropout._core._sampling import sample_counts, sample_mask
from edropout._core._schemes import SchemeName, draws_for_rate

__all__ = [
    "SchemeName",
    "check_key",
    "computed_once",
    "draws_for_rate",
    "evolutional_dropout",
    "optimal_probabilities",
    "sample_counts",
    "sample_mask",
    "second_moments",
]
