"""From the arguments of `compare` to a design, with an error for each that is unusable."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any

from edropout._arms import GENERAL_ARMS, Arm, find_arm
from edropout._dropout import Dropout, Method
from edropout._errors import InputError
from edropout.runs import is_number
from edropout.study._design import EXTENDED, MAX_SEEDS, NO_RATE, TUNED, Design, frozen, ordered

CLAIMS = {"better": 0.0, "faster": 0.0}

_MAX_POINTS = 10_000
_RESERVED = {"seed": "Use seeds=", "dropout": "Name the dropout rate 'rate'", "split": "Rename it"}


def make_design(
    arms: Iterable[str] | Mapping[str, Any],
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    arm_settings: Mapping[str, Mapping[str, Any]] | None = None,
    claims: Mapping[str, float] = CLAIMS,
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
        dropout = each if isinstance(each, Dropout) else Dropout(each, TUNED)
        fixed = own.get(name, {}).pop("rate", dropout.rate)
        methods[name], rates[name] = dropout.method, fixed if dropout.has_rate else NO_RATE
    if not (is_number(margin) and 0 <= margin < 1):
        raise InputError(f"margin must be a share from 0 to below 1, such as 0.01, not {margin!r}.")
    checked_grid = check_grid({} if grid is None else grid)
    design = Design(
        rates,
        checked_grid,
        check_claims(claims),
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
        "grid": check_grid(stored["grid"]),
        "claims": check_claims(stored["claims"]),
        "arm_settings": _check_arm_settings(stored["arm_settings"], arms),
        "inherited": check_grid(stored["inherited"]),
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
        as_grid = check_grid({name: [value] for name, value in settings.items()})
        checked[arm] = {name: value for name, (value,) in as_grid.items()}
    return checked


def _check_arms(arms: Any) -> dict[str, Any]:
    if not isinstance(arms, Mapping):
        arms = {name: name for name in _distinct("arms", [arms] if isinstance(arms, str) else arms)}
    methods = {}
    for name in _distinct("arms", arms):
        method = find_arm(arms[name], GENERAL_ARMS) if isinstance(arms[name], str) else arms[name]
        if not (isinstance(name, str) and name and (callable(method) or isinstance(method, Arm))):
            raise InputError(
                f"arms must be names, or map names to functions (key, x, rate); {name!r} does not."
            )
        methods[name] = method
    return methods


def check_grid(grid: Any) -> dict[str, tuple[Any, ...]]:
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


def check_claims(claims: Any) -> dict[str, float]:
    if not isinstance(claims, Mapping) or not all(
        name in CLAIMS and is_number(gain) and -math.inf < gain < 1 for name, gain in claims.items()
    ):
        raise InputError(
            "claims must map 'better' or 'faster' to a relative gain below 1, as in "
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
