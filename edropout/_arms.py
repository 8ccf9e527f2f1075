"""The methods that runs and studies compare. An arm is data: to add one, add a line here."""

from collections.abc import Mapping
from dataclasses import dataclass

from edropout._core import SchemeName
from edropout._errors import InputError


@dataclass(frozen=True)
class Arm:
    """One way to regularise.

    Attributes:
        name: what commands and run folders call it.
        scheme: how masks are drawn, or None for no masks.
        weighted: whether the probabilities follow the second moments or are all equal.
        smoothing: the share of the probability that is spread evenly, unless a run sets its own.
        additive: whether it adds Gaussian noise.
        batch_norm: whether a network's batch-norm rows are switched on.
    """

    name: str
    scheme: SchemeName | None = None
    weighted: bool = False
    smoothing: float = 0.0
    additive: bool = False
    batch_norm: bool = False

    @property
    def is_standard(self) -> bool:
        return self.scheme == "bernoulli" and not self.weighted

    def smoothing_for(self, requested: float) -> float:
        """The smoothing in force. Equal probabilities are the same as full smoothing."""
        return (requested or self.smoothing) if self.weighted else 1.0


def _by_name(*arms: Arm) -> dict[str, Arm]:
    return {arm.name: arm for arm in arms}


_UNWEIGHTED = _by_name(Arm("none"), Arm("standard", "bernoulli"), Arm("uniform", "multinomial"))
_EVOLUTIONAL = _by_name(
    Arm("evolutional", "multinomial", weighted=True),
    Arm("evolutional-bernoulli", "bernoulli", weighted=True),
    Arm("evolutional-odds", "odds", weighted=True),
    Arm("evolutional-smoothed", "multinomial", weighted=True, smoothing=0.5),
)
_DATA_DEPENDENT = _by_name(
    Arm("data-dependent", "multinomial", weighted=True),
    Arm("data-dependent-bernoulli", "bernoulli", weighted=True),
    Arm("data-dependent-odds", "odds", weighted=True),
)
_BATCH_NORM = _by_name(
    Arm("batchnorm", batch_norm=True), Arm("batchnorm-dropout", "bernoulli", batch_norm=True)
)

NETWORK_ARMS = _UNWEIGHTED | _EVOLUTIONAL | _BATCH_NORM
LINEAR_ARMS = _UNWEIGHTED | _DATA_DEPENDENT
GENERAL_ARMS = (
    _UNWEIGHTED | _EVOLUTIONAL | _DATA_DEPENDENT | _by_name(Arm("gaussian", additive=True))
)
"""Those that suit any model."""


def find_arm(name: str, arms: Mapping[str, Arm]) -> Arm:
    """Return the arm of that name, or say which names there are."""
    if name not in arms:
        raise InputError(f"There is no dropout arm {name!r}. Choose from: {', '.join(arms)}.")
    return arms[name]
