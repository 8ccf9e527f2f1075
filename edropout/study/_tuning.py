"""From an arm's validation runs to its pick, or to the runs that are still needed for one."""

import itertools
import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from edropout.runs import Result, is_number
from edropout.study._design import MAX_SEEDS, Design, Key, Point, digest

# The repeats' seeds are no final run's, so that their luck does not follow the pick there.
SEEDS = (0, MAX_SEEDS, MAX_SEEDS + 1)
CONTENDERS = 3
_NEAR_SHARE, _NEAR_GAP = 0.25, 0.01
_MAX_EXTENSIONS = 3
_RULED_OUT = 4  # standard errors; they are estimated from very few runs
_RATE_BOUNDS = (0.02, 0.95)

_Axes = dict[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Tuning:
    """Where an arm's tuning stands.

    Attributes:
        axes: the grid, with its extensions.
        tried: the finished runs of each point, the first seed's first.
        missing: the runs to do next. There is a `pick` once there are none.
        edges: the settings in which a better value may lie beyond the grid.
    """

    axes: _Axes
    tried: dict[Point, list[Result]]
    missing: tuple[Key, ...] = ()
    pick: Point | None = None
    edges: tuple[str, ...] = ()


def tune(design: Design, arm: str, results: Mapping[Key, Result]) -> Tuning:
    """Run every point once, repeat the near-ties, and widen the grid while the best is at an edge.

    The outcome depends on the results alone, so every job that shares them reaches the same one.
    """
    axes = design.axes(arm)
    tried: dict[Point, list[Result]] = {}

    def missing(points: list[Point], seeds: tuple[int, ...]) -> tuple[Key, ...]:
        absent: list[Key] = []
        for point in points:
            keys = [Key(arm, "validation", seed, point) for seed in seeds]
            absent += [key for key in keys if key not in results]
            if runs := [results[key] for key in keys if key in results]:
                tried[point] = runs
        return tuple(absent)

    def ranked(points: list[Point], seeds: int) -> list[Point]:
        return sorted(points, key=lambda point: _rank(design, axes, point, tried[point][:seeds]))

    while True:
        points = [
            tuple(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())
        ]
        if len(points) == 1:
            return Tuning(axes, tried, pick=points[0])
        if keys := missing([point for point in points if point not in tried], SEEDS[:1]):
            return Tuning(axes, tried, keys)
        order = ranked(points, 1)
        best = order[0]
        # Widening comes first, since it may leave these near-ties behind.
        while design.repeat_ties and _widened(design, arm, axes, best) == axes:
            if not (sound := [point for point in order if _is_sound(tried[point])]):
                break
            if len(near := _near_ties(sound, tried)) > 1 and (keys := missing(near, SEEDS)):
                return Tuning(axes, tried, keys)
            if all(_is_sound(tried[point]) for point in near):
                best = ranked(near, len(SEEDS))[0]
                break
        if (wider := _widened(design, arm, axes, best)) == axes:
            return Tuning(axes, tried, pick=best, edges=_edges(axes, best))
        axes = wider


def rival_point(own: Tuning, baseline: Tuning) -> Point | None:
    """An arm's pick, if noise may be all that kept it from being the baseline's too."""
    if own.pick is None or baseline.pick is None or not baseline.tried:
        return None
    theirs = dict(own.pick)
    point = tuple(
        (name, theirs.get(name, value) if len(own.axes.get(name, ())) > 1 else value)
        for name, value in baseline.pick
    )
    noise = max(_noise(own), _noise(baseline))
    if point == baseline.pick or not noise:
        return None
    pairs = list(zip(baseline.tried.get(point, ()), baseline.tried[baseline.pick], strict=False))
    behind = statistics.fmean(there.error - here.error for there, here in pairs) if pairs else 0
    return point if behind <= _RULED_OUT * noise * math.sqrt(2 / max(len(pairs), 1)) else None


def _noise(tuning: Tuning) -> float:
    """The deviation of a repeated run's error, less what its point and its seed explain."""
    repeated = [runs for runs in tuning.tried.values() if len(runs) == len(SEEDS)]
    errors = np.array([[run.error for run in runs] for runs in repeated if _is_sound(runs)])
    if len(errors) < 2:
        return 0.0
    rest = errors - errors.mean(0) - errors.mean(1, keepdims=True) + errors.mean()
    deviation = math.sqrt((rest**2).sum() / ((len(errors) - 1) * (len(SEEDS) - 1)))
    return deviation if deviation > 1e-9 * abs(errors).max() else 0.0


def _is_sound(runs: list[Result]) -> bool:
    return not any(run.diverged for run in runs)


def _near_ties(order: list[Point], tried: dict[Point, list[Result]]) -> list[Point]:
    least = tried[order[0]][0].error
    limit = least + max(_NEAR_SHARE * abs(least), _NEAR_GAP)
    return [point for point in order[:CONTENDERS] if tried[point][0].error <= limit]


def _rank(design: Design, axes: _Axes, point: Point, runs: list[Result]) -> tuple[Any, ...]:
    """The error, then whatever breaks a tie without regard to the order of the grid."""
    error = statistics.fmean(run.error for run in runs)
    if design.ties_to_smallest:
        return error, point
    if error == math.inf:  # the likeliest cure lies toward smaller values
        return error, [value for _, value in point if is_number(value)], digest(point)
    losses = (run.metrics[-1].get("loss", run.metrics[-1].get("validation_loss")) for run in runs)
    loss = statistics.fmean(value if is_number(value) else 0 for value in losses)
    area = statistics.fmean(statistics.fmean(run.errors) for run in runs)
    return (
        *(float(f"{x:.12g}") for x in (error, loss, area)),
        len(_edges(axes, point)),
        digest(point),
    )


def _edges(axes: _Axes, point: Point) -> tuple[str, ...]:
    """Nothing lies beyond 0, or beyond a rate that drops next to nothing or next to all."""
    low, high = _RATE_BOUNDS
    return tuple(
        name
        for name, value in point
        if len(axes[name]) > 1
        and value in (axes[name][0], axes[name][-1])
        and all(map(is_number, axes[name]))
        and value != 0
        and (name != "rate" or (value > low if value == axes[name][0] else value < high))
    )


def _widened(design: Design, arm: str, axes: _Axes, point: Point) -> _Axes:
    """Go one step further at each edge, by the last step's factor; for a rate, that of its odds."""
    wider, given = dict(axes), design.axes(arm)
    for name in _edges(axes, point):
        values, edge = axes[name], dict(point)[name]
        if (
            name not in design.extend
            or edge < 0
            or len(values) >= len(given[name]) + _MAX_EXTENSIONS
        ):
            continue
        inner = values[1] if edge == values[0] else values[-2]
        if name == "rate":
            odds = _continued(edge / (1 - edge), inner / (1 - inner))
            beyond = min(max(round(odds / (1 + odds), 2), _RATE_BOUNDS[0]), _RATE_BOUNDS[1])
        elif all(isinstance(value, int) for value in values) and name != "learning_rate":
            beyond = max(1, round(_continued(edge, inner)))
        else:
            beyond = float(f"{_continued(edge, inner):.2g}")
        wider[name] = tuple(sorted({*values, beyond}))
    return wider


def _continued(edge: float, inner: float) -> float:
    factor = min(max(max(edge, inner) / min(edge, inner), 1.5), 10) if inner > 0 else 3
    return edge * factor if edge > inner else edge / factor
