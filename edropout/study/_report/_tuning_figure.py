"""The figure of each arm's validation error over the grid."""

import math
import statistics
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edropout.study._design import ordered
from edropout.study._findings import ArmReport
from edropout.study._report._cells import error_label, scale_of, setting_label, value_text
from edropout.study._report._drawing import Pens, label_axes
from edropout.study._report._report import Report

_MOST_TICKS = 12


def tuning_figure(report: Report, pens: Pens) -> Figure | None:
    """A row for each tuned setting: all of its values, and a close-up of the best."""
    arms = [arm for arm in report.arms.values() if arm.tuning.tried]
    tuned = {
        setting: own
        for setting in report.study.design.grid
        if (own := [arm for arm in arms if len(arm.tuning.axes.get(setting, ())) > 1])
    }
    if not tuned:
        return None
    figure = Figure(figsize=(11, 0.8 + 3.4 * len(tuned)), layout="constrained")
    for setting, row in zip(tuned, figure.subplots(len(tuned), 2, squeeze=False), strict=True):
        _draw_setting(report, setting, tuned[setting], pens, *row)
        row[0].set_title(_caption(setting, tuned[setting], len(tuned) > 1), fontsize=10)
        row[1].set_title("Close up", fontsize=10)
    return figure


def _caption(setting: str, arms: list[ArmReport], others_are_tuned: bool) -> str:
    lines = ["A circle marks each arm's pick."]
    if any(math.inf in _final_errors(arm, setting).values() for arm in arms):
        lines.append("A cross marks a value that diverged.")
    if others_are_tuned:
        lines.append("At each point, the other settings are at their best.")
    return "\n".join(lines)


def _draw_setting(
    report: Report,
    setting: str,
    arms: list[ArmReport],
    pens: Pens,
    whole: Axes,
    close_up: Axes,
) -> None:
    metrics = report.study.metrics
    values = ordered(dict.fromkeys(value for arm in arms for value in arm.tuning.axes[setting]))
    place_of = {value: place for place, value in enumerate(values)}
    best = []
    for row, arm in enumerate(arms):
        found, colour = _final_errors(arm, setting), pens[arm.name].colour
        own = sorted(found, key=place_of.__getitem__)
        places = np.array([place_of[value] for value in own])
        errors = scale_of(metrics) * np.array([found[value] for value in own])
        pick = dict(arm.tuning.pick or ())
        picked = [setting in pick and value == pick[setting] for value in own]
        for axes in (whole, close_up):
            axes.plot(places, errors, ".-", color=colour)
            axes.plot(places[picked], errors[picked], "o", ms=10, mfc="none", color=colour)
        diverged = places[np.isinf(errors)]
        heights = np.full(len(diverged), 0.97 - 0.035 * row)
        whole.plot(diverged, heights, "x", color=colour, transform=whole.get_xaxis_transform())
        if np.isfinite(errors).any():
            best.append(np.nanmin(errors))
    ticks = range(0, len(values), math.ceil(len(values) / _MOST_TICKS))
    for axes in (whole, close_up):
        axes.set_xticks(ticks, [value_text(values[tick]) for tick in ticks], fontsize=8)
        label_axes(axes, setting_label(setting), error_label(metrics, "Final validation"))
    if best and (margin := max(max(best) - min(best), 0.05 * abs(min(best)))):
        close_up.set_ylim(min(best) - margin / 4, max(best) + margin)


def _final_errors(arm: ArmReport, setting: str) -> dict[Any, float]:
    """At each value, that of the best point which has it. It is NaN if none has run."""
    errors: dict[Any, float] = {}
    for point, runs in arm.tuning.tried.items():
        value, error = dict(point)[setting], statistics.fmean(run.error for run in runs)
        errors[value] = min(errors.get(value, math.inf), error)
    return dict.fromkeys(arm.tuning.axes[setting], math.nan) | errors
