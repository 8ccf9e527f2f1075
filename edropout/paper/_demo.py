"""The demo: two small studies on the digits that ship with scikit-learn."""

import numpy as np

from edropout.data import split_indices
from edropout.paper._perceptron import Splits

_TRAINING_ROWS = 257  # of 1,797: few enough that dropout matters


def digits() -> Splits:
    """The 8x8 images as rows, with 770 each for validation and for the test."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    order = split_indices(len(y), 0)[0]
    parts = order[:_TRAINING_ROWS], *np.split(order[_TRAINING_ROWS:], 2)
    return Splits(*((x[rows], y[rows]) for rows in parts))
