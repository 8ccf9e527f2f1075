"""What a study varies and how it judges, from the arguments of `compare` or from a folder."""

import hashlib
import inspect
import math
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple

from edropout._arms import GENERAL_ARMS, Arm, ArmDropout, Method, find_arm
from edropout._errors import InputError
from edropout._limits import require
from edropout.runs import Identity, Metrics, Result, Version, Wording, is_number

DEFAULT_RATE = 0.5
TUNED, NO_RATE = "tuned", "none"
# Settings that are scales, so that a value beyond the grid's edge is sure to have a meaning.
EXTENDED = ("learning_rate", "lr", "step_size", "weight_decay", "rate")
CLAIMS = ("better", "faster", "comparable")
MAX_SEEDS = 1000
_MAX_POINTS = 10_000
_RESERVED = {"seed": "Use seeds=", "dropout": "Name the dropout rate 'rate'", "split": "Rename it"}

Point = tuple[tuple[str, Any], ...]
"""Settings, sorted by name. An arm that drops anything has a rate, or None for the layers' own."""


class Key(NamedTuple):
    """What tells one run of a study from another."""

    arm: str
    split: str
    seed: int
    point: Point


@dataclass(frozen=True)
class Design:
    """Enough to work out the picks and verdicts from the runs.

    Attributes:
        arms: each arm's rate: `TUNED`, `NO_RATE` or a fixed number.
        extend: the settings whose grid grows when a pick lies at its edge.
        ties_to_smallest: whether a tie in tuning goes to the smallest values. Studies of format 1
            made their picks so.
        methods: the built-in arm that each name stands for, or None for a user's function.
        arm_settings: the values, other than the rate, that an arm takes instead of the grid's.
        margin: a relative gain below this is no difference.
        inherited: the values of the grid that only an earlier call asked for.
        own_rates: whether, without a rate in the grid, each layer keeps its own.
    """

    arms: Mapping[str, float | str]
    grid: Mapping[str, tuple[Any, ...]]
    claims: Mapping[str, float]
    baseline: str
    repeat_ties: bool
    extend: tuple[str, ...]
    ties_to_smallest: bool = False
    methods: Mapping[str, str | None] = field(default_factory=dict)
    arm_settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    margin: float = 0.01
    inherited: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    own_rates: bool = False

    def axes(self, arm: str) -> dict[str, tuple[Any, ...]]:
        """The values that the arm is tuned over."""
        own = {name: (value,) for name, value in self.arm_settings.get(arm, {}).items()}
        untuned = None if self.own_rates else DEFAULT_RATE
        rate, axes = self.arms[arm], {"rate": (untuned,), **self.grid, **own}
        if rate == NO_RATE:
            del axes["rate"]
        elif rate != TUNED:
            axes["rate"] = (rate,)
        return dict(sorted(axes.items()))

    @property
    def varied(self) -> list[str]:
        """The settings that the user named, in the grid or for an arm."""
        own = (name for settings in self.arm_settings.values() for name in settings)
        return list(dict.fromkeys([*self.grid, *own]))

    def settings(self, point: Point) -> dict[str, Any]:
        """The point as the user named it. An arm without dropout has rate 0."""
        values = {"rate": 0.0, **dict(point)}
        if values["rate"] is None:
            del values["rate"]
        return {name: values[name] for name in self.varied if name in values}

    def added_to(self, stored: "Design", proven: Collection[tuple[str, Any]]) -> "Design":
        """Join a folder's design, so that every job in the folder makes the same picks.

        A stored value that this design lacks stays only if it is among the `proven` pairs of a
        setting and its value.
        """
        inherited = {}
        for name, values in stored.grid.items():
            asked = set(self.grid.get(name, ()))
            if kept := tuple(v for v in values if v not in asked and (name, v) in proven):
                inherited[name] = kept
        if dropped := inherited.keys() - self.grid.keys():
            raise InputError(
                f"The folder's grid has {min(dropped)!r}. Keep it in the grid, or use a new folder."
            )
        grid = {name: (*inherited.get(name, ()), *values) for name, values in self.grid.items()}
        others = {arm: own for arm, own in stored.arm_settings.items() if arm not in self.arms}
        rules = stored if stored.ties_to_smallest else self
        return replace(
            self,
            arms={**stored.arms, **self.arms},
            grid={name: ordered(values) for name, values in grid.items()},
            repeat_ties=rules.repeat_ties,
            extend=rules.extend,
            ties_to_smallest=rules.ties_to_smallest,
            methods={**stored.methods, **self.methods},
            arm_settings={**others, **self.arm_settings},
            inherited=inherited,
        )


@dataclass(frozen=True)
class Study:
    """What a task says of itself, a design, and their runs.

    `started` holds the runs that have begun, finished or not.
    """

    design: Design
    identity: Identity = field(default_factory=Identity)
    metrics: Metrics = field(default_factory=Metrics)
    wording: Wording = field(default_factory=Wording)
    version: Version = None
    results: dict[Key, Result] = field(default_factory=dict)
    started: frozenset[Key] = frozenset()


def make_design(
    arms: Iterable[str] | Mapping[str, Any],
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    arm_settings: Mapping[str, Mapping[str, Any]] | None = None,
    claims: Mapping[str, float] | None = None,
    margin: float = Design.margin,
    baseline: str = "standard",
    repeat_ties: bool = True,
    extend_grid: bool | Collection[str] = True,
) -> tuple[Design, dict[str, Method]]:
    """Return the design, and each arm's method. The arguments are those of `compare`."""
    given = _check_arms(arms)
    own = _check_arm_settings(arm_settings or {}, given)
    methods: dict[str, Method] = {}
    rates: dict[str, float | str] = {}
    for name, each in given.items():
        dropout = each if isinstance(each, ArmDropout) else ArmDropout(each, TUNED)
        fixed = own.get(name, {}).pop("rate", dropout.rate)
        methods[name], rates[name] = dropout.method, fixed if dropout.has_rate else NO_RATE
    require("below-one", margin=margin)
    require("flag", repeat_ties=repeat_ties)
    checked_grid = _check_grid({} if grid is None else grid)
    design = Design(
        rates,
        checked_grid,
        _check_claims({} if claims is None else claims),
        baseline,
        bool(repeat_ties),
        _check_extension(extend_grid, checked_grid),
        methods={
            name: each.name if isinstance(each, Arm) else None for name, each in methods.items()
        },
        arm_settings={name: settings for name, settings in own.items() if settings},
        margin=float(margin),
    )
    return design, methods


def design_from_json(stored: Mapping[str, Any]) -> Design:
    fields = {name: stored[name] for name in Design.__annotations__}
    arms = dict(stored["arms"])
    checked: dict[str, Any] = {
        "arms": arms,
        "grid": _check_grid(stored["grid"]),
        "claims": _check_claims(stored["claims"]),
        "arm_settings": _check_arm_settings(stored["arm_settings"], arms),
        "inherited": _check_grid(stored["inherited"]),
    }
    return Design(**fields | checked)


def _check_arm_settings(arm_settings: Any, arms: Collection[str]) -> dict[str, dict[str, Any]]:
    if not isinstance(arm_settings, Mapping) or not all(
        isinstance(settings, Mapping) for settings in arm_settings.values()
    ):
        raise InputError(
            "arm_settings must map arms to settings, as in {'standard': {'learning_rate': 0.01}}."
        )
    checked = {}
    for arm, settings in arm_settings.items():
        if arm not in arms:
            raise InputError(f"arm_settings names {arm!r}, but the arms are: {', '.join(arms)}.")
        as_grid = _check_grid({name: [value] for name, value in settings.items()})
        checked[arm] = {name: value for name, (value,) in as_grid.items()}
    return checked


def _check_arms(arms: Any) -> dict[str, Any]:
    if not isinstance(arms, Mapping):
        arms = {name: name for name in _distinct("arms", [arms] if isinstance(arms, str) else arms)}
    methods = {}
    for name in _distinct("arms", arms):
        method = find_arm(arms[name], GENERAL_ARMS) if isinstance(arms[name], str) else arms[name]
        if not (
            isinstance(name, str)
            and name
            and (isinstance(method, Arm | ArmDropout) or takes(method, 3))
        ):
            raise InputError(
                f"arms must be names, or map names to functions (key, x, rate); {name!r} does not."
            )
        methods[name] = method
    return methods


def takes(function: Any, count: int) -> bool:
    """Whether it can be called with so many arguments."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # a compiled function may not say
    return True


def _check_grid(grid: Any) -> dict[str, tuple[Any, ...]]:
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise InputError("grid must map names to values, as in {'learning_rate': (0.01, 0.1)}.")
    checked = {name: ordered(_distinct(f"grid[{name!r}]", grid[name])) for name in grid}
    for name, values in checked.items():
        if name in _RESERVED:
            raise InputError(f"The grid cannot hold {name!r}. {_RESERVED[name]}.")
        if any(is_number(value) and not math.isfinite(value) for value in values):
            raise InputError(f"grid[{name!r}] must be finite, not {values}.")
    if not all(is_number(rate) and 0 <= rate < 1 for rate in checked.get("rate", ())):
        raise InputError(f"Each rate must be from 0 to below 1, not {checked['rate']}.")
    if (count := math.prod(map(len, checked.values()))) > _MAX_POINTS:
        raise InputError(f"The grid has {count:,} points; the limit is {_MAX_POINTS:,}. Thin it.")
    return checked


def check_seeds(seeds: Any) -> tuple[int, ...]:
    if isinstance(seeds, Integral) and not isinstance(seeds, bool) and 0 < int(seeds) <= MAX_SEEDS:
        return tuple(range(seeds))
    listed = _distinct("seeds", seeds) if isinstance(seeds, Iterable) else ()
    if not listed or not all(type(seed) is int and 0 <= seed < 2**31 for seed in listed):
        raise InputError(
            f"seeds must be a whole number from 1 to {MAX_SEEDS}, or a list of them, not {seeds!r}."
        )
    return listed


def _check_claims(claims: Any) -> dict[str, float]:
    if not isinstance(claims, Mapping) or not all(
        name in CLAIMS and is_number(gain) and (0 if name == "comparable" else -math.inf) < gain < 1
        for name, gain in claims.items()
    ):
        raise InputError(
            "claims must map 'better', 'faster' or 'comparable' to a share below 1, as in "
            f"{{'better': 0.1}} for over 10% better; not {claims!r}."
        )
    return {name: float(gain) for name, gain in claims.items()}


def _check_extension(extend: bool | Collection[str], grid: Mapping[str, Any]) -> tuple[str, ...]:
    if isinstance(extend, bool):
        return tuple(name for name in grid if extend and name in EXTENDED)
    names = (extend,) if isinstance(extend, str) else tuple(extend)
    if unknown := [name for name in names if not all(map(is_number, grid.get(name, [None])))]:
        raise InputError(f"extend_grid names {unknown[0]!r}, which is no numeric setting of grid.")
    return names


def _distinct(name: str, values: Any) -> tuple[Any, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{name} must list its values. For one alone, write ({values!r},).")
    listed = tuple(map(frozen, values))
    if not all(isinstance(value, Hashable) for value in listed):
        raise InputError(f"{name} must hold numbers, text or tuples. Give other values a name.")
    if not listed or len(set(listed)) < len(listed):
        raise InputError(f"{name} must list at least one value and none twice: {listed}.")
    return listed


def digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]


def frozen(value: Any) -> Any:
    """A setting's value as JSON would give it back, but hashable."""
    value = value.tolist() if hasattr(value, "tolist") and not callable(value) else value
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def ordered(values: Collection[Any]) -> tuple[Any, ...]:
    return tuple(sorted(values) if all(map(is_number, values)) else values)
