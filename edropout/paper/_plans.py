"""The studies that we tune, and the quick form of any study."""

from dataclasses import replace
from typing import Any

from edropout import linear
from edropout._errors import InputError
from edropout.paper._plan import BASELINE, MATCHED, ODDS, Plan
from edropout.paper._published import NO_SVHN, PUBLISHED
from edropout.paper._recipes import RECIPES
from edropout.training import LinearSettings


def _arms(method: str, *extra: str) -> tuple[str, ...]:
    return ("none", BASELINE, "uniform", method, MATCHED, f"{method}-bernoulli", *extra)


def _tuned(recipe: str, learning_rates: tuple[float, ...], *extra_arms: str) -> Plan:
    settings = replace(RECIPES[recipe], validation=0.1)
    arms = _arms("evolutional", ODDS, *extra_arms)
    return Plan(recipe, settings, "evolutional", arms, learning_rates, version=2)


STUDIES = {
    "mnist": _tuned("mnist", (0.001, 0.003, 0.01, 0.03)),
    "svhn": _tuned("svhn", (0.001, 0.003, 0.01, 0.03, 0.1)),
    "cifar10": _tuned("cifar10", (0.001, 0.003, 0.01, 0.03, 0.1)),
    "cifar100": _tuned("cifar100", (0.001, 0.005, 0.01, 0.02, 0.04)),
    "batchnorm": _tuned(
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


def find_study(name: str, *, quick: bool = False, as_published: bool = False) -> Plan:
    """The named study, or its quick form: the main arms, one seed and few steps."""
    if name not in STUDIES:
        raise InputError(f"There is no study {name!r}. Choose from: {', '.join(STUDIES)}.")
    if as_published and name not in PUBLISHED:
        raise InputError(f"{name} cannot run as published: {NO_SVHN}. Leave out --as-published.")
    plan = PUBLISHED[name] if as_published else STUDIES[name]
    if not quick:
        return plan
    arms = tuple(dict.fromkeys([*plan.main_arms, *{"batchnorm"}.intersection(plan.arms)]))
    plan = replace(plan, quick=True, arms=arms, seeds=(0,), repeat_ties=False, extend_grid=False)
    changes = dict(_QUICK.get(name, _QUICK_NETWORK))
    if as_published:
        del changes["learning_rates"]
    return plan.changed(changes)


def full_plan(identity_name: str) -> Plan | None:
    """The study that a folder names, at full size."""
    plans = (*STUDIES.values(), *PUBLISHED.values())
    return next((plan for plan in plans if plan.name == identity_name), None)
