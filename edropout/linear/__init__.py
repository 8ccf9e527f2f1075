"""Logistic regression with dropout, at a cost that follows the non-zeros of the data."""

from edropout.linear._fit import LEARNING_RATES, Fit, fit
from edropout.linear._model import LinearModel, load_model

__all__ = ["LEARNING_RATES", "Fit", "LinearModel", "fit", "load_model"]
