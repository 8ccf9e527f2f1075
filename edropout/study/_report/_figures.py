"""The figures of a report, as PNG and PDF."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from edropout.runs import Column, Line, Request
from edropout.study._report._answers import subjects
from edropout.study._report._cells import error_label, scale_of, with_unit
from edropout.study._report._drawing import (
    BASELINE,
    CONTROL,
    OTHERS,
    SUBJECT,
    Curves,
    Pen,
    Pens,
    draw_bands,
    label_axes,
    save,
)
from edropout.study._report._report import Report
from edropout.study._report._tuning_figure import tuning_figure

_WIDE_RANGE = 20  # the ratio of errors from which a linear axis would hide the small ones


@matplotlib.rc_context({"text.parse_math": False})
def plot_study(report: Report, folder: Path) -> list[Path]:
    """Draw each figure that there is data for, and return the PNG files."""
    wording, pens, files = report.study.wording, _pens(report), []
    title = wording.title + (f" (no verdict: {wording.withheld})" if wording.withheld else "")
    figures = {
        "verdict": _verdict,
        "training_and_test": _both_errors,
        "curves": _learning,
        "step_sizes": tuning_figure,
        "evolution": _evolution,
    }
    for name in report.look.plots:
        if figure := figures[name](report, pens):
            files.append(save(figure, title, pens, folder / name))
    return files


def _pens(report: Report) -> Pens:
    look, others = report.look, itertools.cycle(OTHERS)
    fixed = {arm.name: SUBJECT for arm in subjects(report.study, report.arms)[:1]}
    fixed |= {"none": CONTROL, report.study.design.baseline: BASELINE}
    return {
        name: Pen(fixed.get(name) or next(others), look.labels.get(name, name), name in look.dashed)
        for name in report.arms
    }


@matplotlib.rc_context({"text.parse_math": False})
def plot_run(request: Request, metrics: list[Line], folder: Path) -> Path:
    """Draw one run's curves."""
    arm, steps = request.settings["dropout"], [line["step"] for line in metrics]
    loss, error = (
        {arm: (steps, np.array([[line.get(name) for line in metrics]], float))}
        for name in ("train_loss", request.error_key)
    )
    label = error_label(request.metrics, request.split.capitalize())
    scale, pens = scale_of(request.metrics), {arm: Pen(SUBJECT, arm)}
    figure = _three_panels(loss, error, pens, "Training loss", label, scale)
    _mark_cut(figure, request.metrics.cut_step)
    return save(figure, request.data.get("name", ""), pens, folder / "curves")


@matplotlib.rc_context({"text.parse_math": False})
def plot_gains(tasks: Mapping[str, list[dict[str, Any]]], baseline: str, stem: Path) -> Path | None:
    """Draw every arm's gain with its interval, from each task's `Report.rows()`."""
    gains = {
        (task, row["arm"]): 100 * np.array([row["gain_low"], row["gain"], row["gain_high"]], float)
        for task, rows in tasks.items()
        for row in rows
        if row["arm"] != baseline and row["gain_low"] is not None
    }
    if not gains:
        return None
    others = itertools.cycle((SUBJECT, *OTHERS))
    arms = dict.fromkeys(arm for _, arm in gains)
    pens = {arm: Pen(CONTROL if arm == "none" else next(others), arm) for arm in arms}
    figure = Figure(figsize=(8, 1.6 + len(tasks) * (0.2 + 0.08 * len(arms))), layout="constrained")
    axes = figure.subplots()
    for row, task in enumerate(tasks):
        axes.axhspan(row - 0.5, row + 0.5, color="black", alpha=0.04 * (row % 2), lw=0)
        for place, arm in enumerate(arms):
            if (task, arm) in gains:
                height = row + 0.8 * ((place + 0.5) / len(arms) - 0.5)
                colour = pens[arm].colour
                axes.plot(gains[task, arm], [height] * 3, "o-", markevery=[1], ms=4, c=colour)
    axes.axvline(0, color=BASELINE, lw=1)
    axes.set_yticks(range(len(tasks)), [name.encode(errors="replace").decode() for name in tasks])
    axes.set_ylim(len(tasks) - 0.5, -0.5)
    label_axes(axes, f"Test error saved against {baseline}, % (95% interval)", "")
    axes.grid(False, axis="y")
    return save(figure, f"Right of the line is better than {baseline}", pens, stem)


def _curves(report: Report, metric: str | None = None) -> Curves:
    return {name: arm.curve(metric) for name, arm in report.arms.items()}


def _verdict(report: Report, pens: Pens) -> Figure | None:
    study, errors = report.study, _curves(report)
    judged = [arm for arm in report.arms.values() if arm.verdicts and arm.gain]
    if not (judged and any(errors.values())) or study.wording.withheld:
        return None
    figure = Figure(figsize=(12, 4), layout="constrained")
    curves, *panels = figure.subplots(1, 1 + len(study.design.claims), squeeze=False)[0]
    draw_bands(curves, errors, pens, error_label(study.metrics, "Test"), scale_of(study.metrics))
    for axes, (claim, claimed) in zip(panels, study.design.claims.items(), strict=True):
        for row, arm in enumerate(judged):
            if estimate := arm.gain if claim == "better" else arm.saving:
                ends = 100 * np.array([estimate.low, estimate.high], float)
                bound = getattr(estimate, "reached", math.inf) < len(arm.pairs)
                colour = pens[arm.name].colour
                axes.plot(ends, [row, row], lw=2, color=colour)
                axes.plot(100 * estimate.mean, row, "<" if bound else "o", color=colour)
        axes.axvline(0, color=BASELINE, lw=1)
        axes.axvline(100 * claimed, color="black", ls="--", lw=1)
        axes.set_yticks(range(len(judged)), [a.name if axes is panels[0] else "" for a in judged])
        axes.set_ylim(len(judged) - 0.5, -0.5)
        axes.set_title(f"{claim.title()}? 95% intervals; the claim is dashed", fontsize=10)
        saved = "Error" if claim == "better" else "Steps"
        label_axes(axes, f"{saved} saved against {study.design.baseline}, %", "")
    return figure


def _both_errors(report: Report, pens: Pens) -> Figure | None:
    """Training and test error side by side."""
    metrics = report.study.metrics
    splits = {"Training": _curves(report, "train_error"), "Test": _curves(report)}
    if not any(splits["Test"].values()):
        return None
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for axes, (split, curves) in zip(figure.subplots(1, 2), splits.items(), strict=True):
        draw_bands(axes, curves, pens, error_label(metrics, split), scale_of(metrics))
        means = np.concatenate([[], *(curve[1].mean(0) for curve in curves.values() if curve)])
        if means.size and means.max() > _WIDE_RANGE * means.min() > 0:
            _scale_by_ratios(axes, scale_of(metrics) * means)
    figure.axes[-1].set_title("Means over seeds, in bands of one standard deviation", fontsize=9)
    _mark_cut(figure, metrics.cut_step)
    return figure


def _scale_by_ratios(axes: Axes, values: np.ndarray) -> None:
    axes.set(yscale="log", ylim=(values.min() / 1.3, values.max() * 1.3))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def _learning(report: Report, pens: Pens) -> Figure | None:
    errors, losses, name = _curves(report), _curves(report, "train_loss"), "Training loss"
    if not any(errors.values()):
        return None
    if not any(losses.values()):
        losses, name = _curves(report, "loss"), "Loss"
    metrics = report.study.metrics
    label = error_label(metrics, "Test")
    figure = _three_panels(losses, errors, pens, name, label, scale_of(metrics))
    _mark_cut(figure, metrics.cut_step)
    return figure


def _three_panels(
    losses: Curves, errors: Curves, pens: Pens, loss: str, error: str, scale: float
) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    *first, whole, late = figure.subplots(1, 2 + any(losses.values()))
    for axes in first:
        draw_bands(axes, losses, pens, loss)
    draw_bands(whole, errors, pens, error, scale)
    draw_bands(late, errors, pens, f"{error}, in the second half", scale, second_half=True)
    return figure


def _mark_cut(figure: Figure, step: int | None) -> None:
    if step:
        for axes in figure.axes:
            axes.axvline(step, color="black", ls=":", lw=1)
        figure.axes[0].set_title("The dotted line marks the cut of the step size", fontsize=9)


def _evolution(report: Report, pens: Pens) -> Figure | None:
    """A panel for each of the task's further metrics, if any of them changes over a run."""
    curves = {column: _curves(report, column.key) for column in report.study.metrics.columns}
    curves = {column: found for column, found in curves.items() if any(found.values())}
    rows = (curve[1] for found in curves.values() for curve in found.values() if curve)
    if not any(np.ptp(values, axis=1).any() for values in rows):
        return None
    figure = Figure(figsize=(max(4 * len(curves), 7), 4), layout="constrained")
    (panels,) = figure.subplots(1, len(curves), squeeze=False)
    for axes, (column, found) in zip(panels, curves.items(), strict=True):
        if column.summary == "quantiles":
            for arm in subjects(report.study, report.arms)[:1]:
                _draw_quantiles(axes, column, arm.name, found, pens[arm.name].colour)
        else:
            draw_bands(axes, found, pens, with_unit(column.label, column), scale_of(column))
    return figure


def _draw_quantiles(axes: Axes, column: Column, arm: str, curves: Curves, colour: str) -> None:
    if not (curve := curves[arm]) or curve[1].ndim != 3:
        return
    steps, quantiles = curve[0], scale_of(column) * curve[1].mean(0).T
    for low in range(len(quantiles) // 2):
        axes.fill_between(steps, quantiles[low], quantiles[-1 - low], color=colour, alpha=0.2, lw=0)
    axes.plot(steps, quantiles[len(quantiles) // 2], color=colour)
    axes.set_title(f"{arm}: the median, and bands between quantiles", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    label_axes(axes, "Step", with_unit(column.label, column))
