"""Logistic regression with dropout, at a cost that follows the non-zeros of the data."""

from typing import TYPE_CHECKING, Any

from edropout.linear._fit import Fit, fit
from edropout.linear._model import LinearModel, load_model
from edropout.linear._solver import LEARNING_RATES, PAPERS_LEARNING_RATES

if TYPE_CHECKING:
    from edropout.linear._classifier import DropoutClassifier

__all__ = ["LEARNING_RATES", "DropoutClassifier", "Fit", "LinearModel", "fit", "load_model"]


def __getattr__(name: str) -> Any:
    # scikit-learn is slow to import, and the command line has no use for it here.
    if name == "DropoutClassifier":
        from edropout.linear._classifier import DropoutClassifier

        return DropoutClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
