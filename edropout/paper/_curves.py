"""The curves of the paper's figures, and measures of a curve."""

import functools
import tomllib
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

SPARSE_ROWS = {"real-sim": 72_309, "news20": 19_996, "rcv1": 697_641}
"""The paper's sparse sets, with their rows as LIBSVM has them."""
_STAND_INS = {"realsim": "real-sim", "ng20": "news20", "rcv1-large": "rcv1"}


class ErrorCurve(NamedTuple):
    """Errors in percent."""

    steps: np.ndarray
    errors: np.ndarray

    def at(self, steps: Any) -> Any:
        return np.interp(steps, self.steps, self.errors)

    def above(self, other: "ErrorCurve", until: float) -> "ErrorCurve":
        """The gaps at the sparser curve's points, since a line between those may miss a fall."""
        start = max(self.steps[0], other.steps[0])
        shared = (c.steps[(start <= c.steps) & (c.steps <= until)] for c in (self, other))
        steps = min(shared, key=len)
        return ErrorCurve(steps, self.at(steps) - other.at(steps))

    def steps_between(self, high: float, low: float) -> int | None:
        """From first passing the one error to first passing the other, if it passes both."""
        least = np.minimum.accumulate(self.errors)
        if least[0] < high or least[-1] > low:
            return None
        first, last = np.interp([-high, -low], -least, self.steps)
        return round(last - first)


@functools.cache
def _published() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("_curves.toml").read_text())


def papers_curves(name: str, *, sparse: bool) -> dict[str, dict[str, ErrorCurve]]:
    """Each method's "test" curve and any "train" one, for a network or a sparse set like ours."""
    name = _STAND_INS.get(name, name)
    methods = _published().get(name, {}) if sparse == (name in SPARSE_ROWS) else {}
    return {
        method: {
            split: ErrorCurve(np.array(points["steps"]), np.array(points["errors"]))
            for split, points in splits.items()
        }
        for method, splits in methods.items()
    }
