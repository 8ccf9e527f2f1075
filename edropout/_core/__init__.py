"""The maths: moments, probabilities, samplers and the layer. It needs only jax and numpy."""

from edropout._core._attention import are_attention_weights
from edropout._core._checks import check_fraction, check_key, check_stored_moments, feature_shape
from edropout._core._layer import add_noise, evolutional_dropout, standard_dropout
from edropout._core._modules import advance_moments, apply_layer, moments_of_call
from edropout._core._moments import (
    Stored,
    group_by_layer,
    name_by_path,
    optimal_probabilities,
    pick_width,
    second_moments,
    update_moments,
    width_label,
)
from edropout._core._numbers import Axes, Scalar, as_numbers, computed_once, is_traced, nan_unless
from edropout._core._sampling import (
    SCHEMES,
    SchemeName,
    check_rate,
    draws_for_rate,
    find_scheme,
    sample_counts,
    sample_mask,
)
from edropout._core._swap import EVOLUTIONAL_OPTIONS, Swap, path_name
