"""The maths: moments, probabilities, samplers and the layer. It needs only jax and numpy."""

from edropout._core._axes import feature_shape
from edropout._core._checks import check_fraction, check_key, check_rate, check_stored_moments
from edropout._core._layer import evolutional_dropout, output_without_draws
from edropout._core._moments import second_moments, update_moments
from edropout._core._numbers import as_numbers, is_traced, nan_unless
from edropout._core._primitives import computed_once
from edropout._core._probabilities import optimal_probabilities
from edropout._core._sampling import sample_counts, sample_mask
from edropout._core._schemes import SCHEMES, SchemeName, draws_for_rate, find_scheme
from edropout._core._standard import standard_dropout
from edropout._core._stored import Stored, group_by_layer, name_by_path, pick_width, width_label
from edropout._core._types import Axes, Scalar

__all__ = [
    "SCHEMES",
    "Axes",
    "Scalar",
    "SchemeName",
    "Stored",
    "as_numbers",
    "check_fraction",
    "check_key",
    "check_rate",
    "check_stored_moments",
    "computed_once",
    "draws_for_rate",
    "evolutional_dropout",
    "feature_shape",
    "find_scheme",
    "group_by_layer",
    "is_traced",
    "name_by_path",
    "nan_unless",
    "optimal_probabilities",
    "output_without_draws",
    "pick_width",
    "sample_counts",
    "sample_mask",
    "second_moments",
    "standard_dropout",
    "update_moments",
    "width_label",
]
