"""The methods that runs and studies compare. An arm is data: to add one, add a line here."""

from collections.abc import Mapping
from dataclasses import dataclass

from edropout._core import SchemeName
from edropout._errors import InputError


@dataclass(frozen=True)
class Arm:
    """One way to regularise.

    Attributes:
        scheme: how masks are drawn, or None for no dropout.
        weighted: whether the probabilities follow the second moments or are all equal.
        smoothing: the share of the probability that is spread evenly, unless a run sets its own.
        batch_norm: whether the network's batch-norm rows are switched on.
    """

    scheme: SchemeName | None = None
    weighted: bool = False
    smoothing: float = 0.0
    batch_norm: bool = False

    def smoothing_for(self, requested: float) -> float:
        """The smoothing in force. Equal probabilities are the same as full smoothing."""
        return (requested or self.smoothing) if self.weighted else 1.0


_UNWEIGHTED = {
    "none": Arm(),
    "standard": Arm("bernoulli"),
    "uniform": Arm("multinomial"),
}

NETWORK_ARMS = _UNWEIGHTED | {
    "evolutional": Arm("multinomial", weighted=True),
    "evolutional-bernoulli": Arm("bernoulli", weighted=True),
    "evolutional-odds": Arm("odds", weighted=True),
    "evolutional-smoothed": Arm("multinomial", weighted=True, smoothing=0.5),
    "batchnorm": Arm(batch_norm=True),
    "batchnorm-dropout": Arm("bernoulli", batch_norm=True),
}

LINEAR_ARMS = _UNWEIGHTED | {
    "data-dependent": Arm("multinomial", weighted=True),
    "data-dependent-bernoulli": Arm("bernoulli", weighted=True),
    "data-dependent-odds": Arm("odds", weighted=True),
}


def find_arm(name: str, arms: Mapping[str, Arm]) -> Arm:
    """Return the arm of that name, or say which names there are."""
    if name not in arms:
        raise InputError(f"There is no dropout arm {name!r}. Choose from: {', '.join(arms)}.")
    return arms[name]
