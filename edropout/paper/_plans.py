"""What each study runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from edropout import linear
from edropout._errors import InputError
from edropout.paper._recipes import RECIPES
from edropout.runs import with_changes
from edropout.study import check_seeds
from edropout.training import LinearSettings, Settings

BASELINE = "standard"
MATCHED = "standard-matched"
"""Standard dropout at the rate that is as noisy as the paper's method."""

_LISTS = ("arms", "seeds", "learning_rates", "rates")
_SWITCHES = ("repeat_ties", "extend_grid", "paper_claims")
_SET_BY_THE_STUDY = {"dropout": "arms", "learning_rate": "learning_rates", "seed": "seeds"}


@dataclass(frozen=True)
class Plan:
    """A study: shared settings, and what varies between its runs.

    `settings.validation` is the share held out for tuning. A `quick` study is too small to be
    evidence. `method` is the arm that the paper's claims are about. Without `rates`, the rate is
    that of the settings.
    """

    name: str
    settings: Settings | LinearSettings
    method: str
    arms: tuple[str, ...]
    learning_rates: tuple[float, ...]
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    rates: tuple[float, ...] | None = None
    quick: bool = False
    repeat_ties: bool = True
    extend_grid: bool = True
    paper_claims: bool = False

    def __post_init__(self) -> None:
        for name in _SWITCHES:
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be true or false, not {getattr(self, name)!r}.")
        for name in _LISTS:
            values = getattr(self, name)
            if values == () or any(values.count(value) > 1 for value in values or ()):
                raise InputError(f"{name} must list at least one value and none twice: {values}.")
        for arm in self.arms:
            try:
                with_changes(self.settings, {"dropout": BASELINE if arm == MATCHED else arm})
            except InputError as error:
                raise InputError(f"In arms: {error} A study also takes {MATCHED!r}.") from None
        for learning_rate in self.learning_rates:
            with_changes(Settings(), {"learning_rate": learning_rate})
        for rate in self.rates or ():
            with_changes(self.settings, {"rate": rate})
        if not self.settings.validation:
            raise InputError("A study picks step sizes on held-out data. Set validation above 0.")

    def changed(self, changes: Mapping[str, Any]) -> "Plan":
        """Apply a user's settings, which may include the plan's own."""
        for name, instead in _SET_BY_THE_STUDY.items():
            if name in changes:
                raise InputError(f"A study sets {name} for each run. Use {instead} instead.")
        own = {name: _as_tuple(name, changes[name]) for name in _LISTS if name in changes}
        own |= {name: changes[name] for name in _SWITCHES if name in changes}
        shared = {name: value for name, value in changes.items() if name not in own}
        return with_changes(self, own | {"settings": with_changes(self.settings, shared)})


def _as_tuple(name: str, value: Any) -> tuple[Any, ...]:
    """A list as it is; a number of seeds as that many, from 0."""
    if name == "seeds":
        return check_seeds(value)
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _arms(method: str, *extra: str) -> tuple[str, ...]:
    return ("none", BASELINE, "uniform", method, MATCHED, f"{method}-bernoulli", *extra)


def _network_study(recipe: str, learning_rates: tuple[float, ...], *extra_arms: str) -> Plan:
    settings = replace(RECIPES[recipe], validation=0.1)
    return Plan(recipe, settings, "evolutional", _arms("evolutional", *extra_arms), learning_rates)


STUDIES = {
    "mnist": _network_study("mnist", (0.001, 0.003, 0.01, 0.03)),
    "svhn": _network_study("svhn", (0.001, 0.003, 0.01, 0.03, 0.1)),
    "cifar10": _network_study("cifar10", (0.001, 0.003, 0.01, 0.03, 0.1)),
    "cifar100": _network_study("cifar100", (0.001, 0.005, 0.01, 0.02, 0.04)),
    "batchnorm": _network_study(
        "batchnorm", (0.001, 0.003, 0.01, 0.03, 0.1), "batchnorm", "batchnorm-dropout"
    ),
    "linear": Plan(
        "linear",
        LinearSettings(validation=0.2),
        "data-dependent",
        _arms("data-dependent"),
        linear.LEARNING_RATES,
    ),
}

_QUICK_NETWORK = {"steps": 400, "evaluations": 4, "initializer": "he", "learning_rates": 0.01}
_QUICK: dict[str, dict[str, Any]] = {
    "mnist": {"steps": 800, "evaluations": 8, "learning_rates": 0.003},
    "cifar100": _QUICK_NETWORK | {"steps": 780, "evaluations": 6, "learning_rates": 0.005},
    "linear": {"epochs": 1, "learning_rates": (0.1, 1.0, 10.0)},
}


def find_study(name: str, *, quick: bool = False) -> Plan:
    """The named study, or its quick form: the two main arms, one seed and few steps."""
    if name not in STUDIES:
        raise InputError(f"There is no study {name!r}. Choose from: {', '.join(STUDIES)}.")
    plan = STUDIES[name]
    if not quick:
        return plan
    arms = (BASELINE, plan.method, *(["batchnorm"] if "batchnorm" in plan.arms else []))
    plan = replace(plan, quick=True, arms=arms, seeds=(0,), repeat_ties=False, extend_grid=False)
    return plan.changed(_QUICK.get(name, _QUICK_NETWORK))
