"""A study as a value: what its runs share, and its arms."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from edropout._arms import DropoutFunction
from edropout._errors import InputError
from edropout._limits import require
from edropout.paper._curves import papers_curves
from edropout.runs import defaults_of, with_changes
from edropout.study import check_seeds
from edropout.training import LinearSettings, Settings

MATCHED = "standard-matched"
"""Standard dropout at the rate that is as noisy as the paper's method."""
SCHEDULE = {"steps", "epochs", "cut_at", "evaluations"}

_SET_BY_THE_STUDY = {"dropout": "arms", "learning_rate": "learning_rates", "seed": "seeds"}
_LISTS = ("arms", "seeds", "learning_rates", "rates")
_SWITCHES = ("repeat_ties", "extend_grid", "paper_claims")
_ONLY_WHEN_TUNED = ("learning_rates", "rates", "validation", *_SWITCHES)
_LINEAR_EVALUATIONS = 100

StepSizes = Mapping[str, float]
"""What the rule has picked, for each method whose runs have finished."""


class Variant(NamedTuple):
    """An arm's `method`, and any `settings` of its own.

    With `step_size_of`, it takes the step size that the rule picks for that method.
    """

    method: str | DropoutFunction
    settings: Mapping[str, Any] = {}
    step_size_of: str | None = None


class Claim(NamedTuple):
    """What the paper says of its method, in the terms of `study.judge`."""

    text: str
    kind: str
    threshold: float = 0.0
    metric: str | None = None


@dataclass(frozen=True)
class Plan:
    """A study that tunes every arm alike.

    Attributes:
        settings: their `validation` is the share that is held out for tuning.
        method: the arm that the paper's claims are about.
        arms: those to run.
        all_arms: those that `--arms all` runs, if they are more than the usual ones.
        rates: the rates to tune over. Without them, the rate is that of the settings.
        quick: whether the study is too small to be evidence.
        control: standard dropout at the method's step size, if the baseline has another.
    """

    name: str
    settings: Settings | LinearSettings
    method: str
    arms: tuple[str, ...]
    learning_rates: tuple[float | str, ...]
    all_arms: tuple[str, ...] = ()
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    rates: tuple[float, ...] | None = None
    quick: bool = False
    repeat_ties: bool = True
    extend_grid: bool = True
    paper_claims: bool = False
    baseline: str = "standard"
    control: str | None = None
    variants: Mapping[str, Variant] = field(default_factory=lambda: {MATCHED: Variant("standard")})

    def __post_init__(self) -> None:
        require("flag", **{name: getattr(self, name) for name in _SWITCHES})
        for name in _LISTS:
            values = getattr(self, name)
            if values == () or any(values.count(value) > 1 for value in values or ()):
                raise InputError(f"{name} must list at least one value and none twice: {values}.")
        for arm in self.arms:
            try:
                with_changes(self.settings, {"dropout": self.variant(arm).method})
            except InputError as error:
                own = ", ".join(map(repr, self.variants))
                raise InputError(f"In arms: {error} This study also takes {own}.") from None
        for rate in self.rates or ():
            require("below-one", rate=rate)

    @property
    def labels(self) -> dict[str, Any]:
        """What a folder stores, to know the study by."""
        return {"study": self.name, "quick": self.quick}

    def variant(self, arm: str) -> Variant:
        return self.variants.get(arm) or Variant(arm)

    def resolved(self, picks: StepSizes) -> dict[str, Variant]:
        """The arms as they run. One whose pick is unknown has the study's usual step size."""
        names = (self.name_of(arm, picks) for arm in self.arms)
        return {name: self._at_its_pick(name, picks) for name in names}

    def name_of(self, arm: str, picks: StepSizes) -> str:
        """Where an arm's runs are. A pick that another arm already has is not run twice."""

        def point(arm: str) -> tuple[Any, Any]:
            method, settings, _ = self._at_its_pick(arm, picks)
            return method, settings.get("learning_rate", self.learning_rates[0])

        others = self.all_arms if self.variant(arm).step_size_of else ()
        return next(name for name in (*others, arm) if point(name) == point(arm))

    def _at_its_pick(self, arm: str, picks: StepSizes) -> Variant:
        method, settings, whose = self.variant(arm)
        pick = picks.get(whose or "")
        return Variant(method, {"learning_rate": pick} if pick else settings)

    def changed(self, changes: Mapping[str, Any]) -> "Plan":
        """Apply a user's settings, which may include the plan's own. A schedule is for all arms."""
        for name, instead in _SET_BY_THE_STUDY.items():
            if name in changes:
                raise InputError(f"A study sets {name} for each run. Use {instead} instead.")
        own: dict[str, Any] = {n: _as_tuple(n, changes[n]) for n in _LISTS if n in changes}
        own |= {name: changes[name] for name in _SWITCHES if name in changes}
        shared = {name: value for name, value in changes.items() if name not in own}
        for learning_rate in own.get("learning_rates", ()):
            require("positive", learning_rate=learning_rate)
        if changes.get("validation") == 0:
            raise InputError("A study picks step sizes on held-out data. Set validation above 0.")
        if own.get("arms") == ("all",):
            own["arms"] = self.all_arms or self.arms
        given = SCHEDULE if "steps" in changes else SCHEDULE & changes.keys()
        own["variants"] = {
            arm: Variant(method, {name: kept[name] for name in kept if name not in given}, whose)
            for arm, (method, kept, whose) in self.variants.items()
        }
        if isinstance(self.settings, Settings):
            functions = (arm for arm in own.get("arms", ()) if ":" in str(arm))
            own["variants"] |= {arm: Variant(_imported(arm)) for arm in functions}
        return with_changes(self, own | {"settings": with_changes(self.settings, shared)})

    def changes_in(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a folder's settings that make it another study than this."""
        return {
            name: value
            for name, value in (defaults_of(self.settings) | dict(stored)).items()
            if name not in (*_SET_BY_THE_STUDY, "parallel")
            and vars(self.settings).get(name, value) not in (value, "auto")
        }

    def on_sparse_set(self, name: str) -> "Plan":
        return self


@dataclass(frozen=True, kw_only=True)
class PaperPlan(Plan):
    """A study that redraws one of the paper's figures, and judges what the paper says of it.

    Attributes:
        drawn: for each of the figure's curves, the arms that may stand for it. The method's curve
            is the first, and its rival's the second.
        described: for each reading of the paper's text, the method's arm and its rival.
        knows_the_step_sizes: whether the paper gives those of its curves, or we can infer them.
        has_the_papers_schedule: whether the runs are as long as the figure's, or cut where it is.
        pace: two training errors, between which a curve's steps are counted.
        caveats: what a reader must know of this comparison in particular.
    """

    figure: str
    drawn: Mapping[str, tuple[str, ...]]
    described: Mapping[str, tuple[str, str]]
    claims: tuple[Claim, ...]
    caveats: tuple[str, ...]
    knows_the_step_sizes: bool = True
    has_the_papers_schedule: bool = False
    pace: tuple[float, float] | None = None
    seeds: tuple[int, ...] = (0, 1, 2)
    extend_grid: bool = False

    @property
    def labels(self) -> dict[str, Any]:
        return super().labels | {"study": f"{self.name}-as-published"}

    def changed(self, changes: Mapping[str, Any]) -> Plan:
        if name := min(changes.keys() & _ONLY_WHEN_TUNED, default=None):
            raise InputError(f"The paper's study takes no {name}. Omit it, or add --tuned.")
        is_kept = self.has_the_papers_schedule and not SCHEDULE & changes.keys()
        return with_changes(super().changed(changes), {"has_the_papers_schedule": is_kept})

    def on_sparse_set(self, name: str) -> Plan:
        """A set that the paper draws is run for as long. Any other has no curve to be near."""
        if not (curves := papers_curves(name, sparse=True)):
            arms = tuple(arm for arm in self.arms if not self.variant(arm).step_size_of)
            return replace(self, arms=arms or self.arms[:2], knows_the_step_sizes=False)
        if not self.has_the_papers_schedule:
            return self
        steps = int(round(curves[self.baseline]["test"].steps[-1], -4))
        length = {"steps": steps, "evaluations": _LINEAR_EVALUATIONS}
        return replace(self, settings=with_changes(self.settings, length))


def _as_tuple(name: str, value: Any) -> tuple[Any, ...]:
    """A list as it is; a number of seeds as that many, from 0."""
    if name == "seeds":
        return check_seeds(value)
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _imported(arm: str) -> DropoutFunction:
    remedy = "Write MODULE:FUNCTION, as in mine:drop for drop(key, x, rate) in ./mine.py."
    try:
        function = pkgutil.resolve_name(arm)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the arm {arm!r}: {error}. {remedy}") from None
    if not callable(function):
        raise InputError(f"The arm {arm!r} is no function. {remedy}")
    return function
