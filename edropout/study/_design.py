"""What a study varies and how it judges, and the checks of `compare`'s arguments."""

import hashlib
import math
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

from edropout._arms import LINEAR_ARMS, NETWORK_ARMS, Arm, find_arm
from edropout._dropout import Dropout, DropoutFunction
from edropout._errors import InputError
from edropout.runs import is_number

DEFAULT_RATE = 0.5
TUNED, NO_RATE = "tuned", "none"
CLAIMS = {"better": 0.0, "faster": 0.0}
# Settings that are scales, so that a value beyond the grid's edge is sure to have a meaning.
EXTENDED = ("learning_rate", "lr", "step_size", "weight_decay", "rate")
MAX_SEEDS = 1000

_MAX_POINTS = 10_000
_RESERVED = {"seed": "Use seeds=", "dropout": "Name the dropout rate 'rate'", "split": "Rename it"}
_NAMED_ARMS = {name: arm for name, arm in NETWORK_ARMS.items() if not arm.batch_norm} | LINEAR_ARMS

Point = tuple[tuple[str, Any], ...]
"""Settings, sorted by name. An arm that drops anything always has a rate among them."""

Method = Arm | Dropout | DropoutFunction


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
        ties_to_smallest: format 1's rule, under which its studies made their picks.
    """

    arms: Mapping[str, float | str]
    grid: Mapping[str, tuple[Any, ...]]
    claims: Mapping[str, float]
    baseline: str
    repeat_ties: bool
    extend: tuple[str, ...]
    ties_to_smallest: bool = False

    def axes(self, arm: str) -> dict[str, tuple[Any, ...]]:
        """The values that the arm is tuned over."""
        rate, axes = self.arms[arm], {"rate": (DEFAULT_RATE,), **self.grid}
        if rate == NO_RATE:
            del axes["rate"]
        elif rate != TUNED:
            axes["rate"] = (rate,)
        return dict(sorted(axes.items()))

    def settings(self, point: Point) -> dict[str, Any]:
        """The point as the user's grid has it. An arm without dropout has rate 0."""
        values = {"rate": 0.0, **dict(point)}
        return {name: values[name] for name in self.grid}

    def added_to(self, stored: "Design") -> "Design":
        """A folder's arms and grid only grow, so that every job in it makes the same picks."""
        if dropped := stored.grid.keys() - self.grid.keys():
            raise InputError(
                f"The folder's grid has {min(dropped)!r}. Keep it in the grid, or use a new folder."
            )
        grid = {name: (*stored.grid.get(name, ()), *values) for name, values in self.grid.items()}
        rules = stored if stored.ties_to_smallest else self
        return replace(
            rules,
            arms={**stored.arms, **self.arms},
            grid={name: _ordered(dict.fromkeys(values)) for name, values in grid.items()},
            claims=self.claims,
            baseline=self.baseline,
        )


def digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]


def frozen(value: Any) -> Any:
    """A setting's value as JSON would give it back, but hashable."""
    value = value.tolist() if hasattr(value, "tolist") and not callable(value) else value
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def check_arms(arms: Any) -> dict[str, Method]:
    if not isinstance(arms, Mapping):
        arms = {name: name for name in _distinct("arms", [arms] if isinstance(arms, str) else arms)}
    methods = {}
    for name in _distinct("arms", arms):
        method = find_arm(arms[name], _NAMED_ARMS) if isinstance(arms[name], str) else arms[name]
        if not (isinstance(name, str) and name and (callable(method) or isinstance(method, Arm))):
            raise InputError(
                f"arms must be names, or map names to functions (key, x, rate); {name!r} does not."
            )
        methods[name] = method
    return methods


def rate_of(method: Method) -> float | str:
    if isinstance(method, Dropout):
        return method.rate
    return NO_RATE if isinstance(method, Arm) and method.scheme is None else TUNED


def check_grid(grid: Any) -> dict[str, tuple[Any, ...]]:
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise InputError("grid must map names to values, as in {'learning_rate': (0.01, 0.1)}.")
    checked = {name: _ordered(_distinct(f"grid[{name!r}]", grid[name])) for name in grid}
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


def check_claims(claims: Any) -> dict[str, float]:
    if not isinstance(claims, Mapping) or not all(
        name in CLAIMS and is_number(gain) and -math.inf < gain < 1 for name, gain in claims.items()
    ):
        raise InputError(
            "claims must map 'better' or 'faster' to a relative gain below 1, as in "
            f"{{'better': 0.1}} for over 10% better; not {claims!r}."
        )
    return {name: float(gain) for name, gain in claims.items()}


def check_extension(extend: bool | Collection[str], grid: Mapping[str, Any]) -> tuple[str, ...]:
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


def _ordered(values: Collection[Any]) -> tuple[Any, ...]:
    return tuple(sorted(values) if all(map(is_number, values)) else values)
