"""What a study of ours runs, and the changes that a user may make to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from edropout._errors import InputError
from edropout.runs import stored_setting, with_changes
from edropout.study import check_seeds
from edropout.training import LinearSettings, Settings

BASELINE = "standard"
MATCHED = "standard-matched"
"""Standard dropout at the rate that is as noisy as the paper's method."""
ODDS = "evolutional-odds"
AS_PUBLISHED = "-as-published"
"""What ends the name of a study that follows the paper's own settings."""

_LISTS = ("arms", "seeds", "learning_rates", "rates")
_SWITCHES = ("repeat_ties", "extend_grid", "paper_claims")
_SET_BY_THE_STUDY = {"dropout": "arms", "learning_rate": "learning_rates", "seed": "seeds"}
_FIXED_AS_PUBLISHED = ("learning_rates", "rates", "validation")


class Variant(NamedTuple):
    """An arm that runs a built-in `method` under another name, or with `settings` of its own."""

    method: str
    settings: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Plan:
    """A study: shared settings, and what varies between its runs.

    Attributes:
        settings: their `validation` is the share that is held out for tuning.
        method: the arm that the paper's claims are about.
        rates: the rates to tune over. Without them, the rate is that of the settings.
        quick: whether the study is too small to be evidence.
        control: the baseline, treated as the method is, in a study that treats them unequally.
        version: 2 if the study has the odds arm, which folders of version 1 began without.
    """

    name: str
    settings: Settings | LinearSettings
    method: str
    arms: tuple[str, ...]
    learning_rates: tuple[float | str, ...]
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    rates: tuple[float, ...] | None = None
    quick: bool = False
    repeat_ties: bool = True
    extend_grid: bool = True
    paper_claims: bool = False
    baseline: str = BASELINE
    control: str | None = None
    variants: Mapping[str, Variant] = field(default_factory=dict)
    version: int = 1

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
                with_changes(self.settings, {"dropout": self.variant(arm).method})
            except InputError as error:
                own = ", ".join(map(repr, [MATCHED, *self.variants]))
                raise InputError(f"In arms: {error} This study also takes {own}.") from None
        for rate in self.rates or ():
            with_changes(self.settings, {"rate": rate})
        if self.as_published:
            return
        for learning_rate in self.learning_rates:
            with_changes(Settings(), {"learning_rate": learning_rate})
        if not self.settings.validation:
            raise InputError("A study picks step sizes on held-out data. Set validation above 0.")

    @property
    def as_published(self) -> bool:
        return self.name.endswith(AS_PUBLISHED)

    @property
    def main_arms(self) -> tuple[str, ...]:
        """Those that the verdict needs."""
        return tuple(arm for arm in (self.baseline, self.method, self.control) if arm in self.arms)

    @property
    def labels(self) -> dict[str, Any]:
        """What a folder stores, to know the study by."""
        version = {"plan_version": self.version} if self.version > 1 else {}
        return {"study": self.name, "quick": self.quick, **version}

    def variant(self, arm: str) -> Variant:
        return self.variants.get(arm) or Variant(BASELINE if arm == MATCHED else arm)

    def as_begun_in(self, out: Path) -> "Plan":
        """A folder that began without the odds arm goes on without it, unless that is asked for."""
        is_new = not (out / "study.json").exists()
        if self.version == 1 or is_new or stored_setting(out, "plan_version"):
            return self
        return replace(self, version=1, arms=tuple(arm for arm in self.arms if arm != ODDS))

    def changed(self, changes: Mapping[str, Any]) -> "Plan":
        """Apply a user's settings, which may include the plan's own."""
        for name, instead in _SET_BY_THE_STUDY.items():
            if name in changes:
                raise InputError(f"A study sets {name} for each run. Use {instead} instead.")
        for name in _FIXED_AS_PUBLISHED:
            if self.as_published and name in changes:
                raise InputError(
                    f"A study as published tunes nothing, so it takes no {name}. "
                    "Leave that out, or leave out --as-published."
                )
        own = {name: _as_tuple(name, changes[name]) for name in _LISTS if name in changes}
        own |= {name: changes[name] for name in _SWITCHES if name in changes}
        shared = {name: value for name, value in changes.items() if name not in own}
        return with_changes(self, own | {"settings": with_changes(self.settings, shared)})


def _as_tuple(name: str, value: Any) -> tuple[Any, ...]:
    """A list as it is; a number of seeds as that many, from 0."""
    if name == "seeds":
        return check_seeds(value)
    return tuple(value) if isinstance(value, list | tuple) else (value,)
