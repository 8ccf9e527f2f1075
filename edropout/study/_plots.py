"""The figures of a report, as PNG and PDF."""

import io
import itertools
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from edropout._files import write_atomically
from edropout.runs import Line, Request
from edropout.study._cells import error_scale, setting_label
from edropout.study._folder import PLOTS
from edropout.study._report import Report
from edropout.study._statistics import cut_step
from edropout.study._text import subjects

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_BASELINE, _SUBJECT, _CONTROL = "#0072B2", "#D55E00", "#777777"
_OTHERS = ("#009E73", "#E69F00", "#56B4E9", "#CC79A7", "#000000", "#B8A000")

_Curves = Mapping[str, tuple[list[float], np.ndarray] | None]


@matplotlib.rc_context({"text.parse_math": False})
def plot_study(report: Report, folder: Path) -> list[Path]:
    """Draw each figure that there is data for, and return the PNG files."""
    about, others = report.study.about, itertools.cycle(_OTHERS)
    fixed = {arm.name: _SUBJECT for arm in subjects(report.study, report.arms)[:1]}
    fixed |= {"none": _CONTROL, report.study.design.baseline: _BASELINE}
    colours = {name: fixed.get(name) or next(others) for name in report.arms}
    title = about.title + (f" (no verdict: {about.withheld})" if about.withheld else "")
    files = []
    for name, draw in zip(PLOTS, (_verdict, _learning, _tuning, _evolution), strict=True):
        if figure := draw(report, colours):
            files.append(_save(figure, title, colours, folder / name))
    return files


@matplotlib.rc_context({"text.parse_math": False})
def plot_run(request: Request, metrics: list[Line], folder: Path) -> Path:
    """Draw one run's curves."""
    arm, steps = request.settings["dropout"], [line["step"] for line in metrics]
    loss, error = (
        {arm: (steps, np.array([[line.get(name) for line in metrics]], float))}
        for name in ("train_loss", request.error_key)
    )
    scale, unit = (1, "") if request.kind == "custom" else (100, ", %")
    label = request.error_key.replace("_", " ").capitalize() + unit
    figure = _three_panels(loss, error, {arm: _SUBJECT}, "Training loss", label, scale)
    _mark_cut(figure, cut_step(request.kind, request.settings))
    return _save(figure, request.data.get("name", ""), {arm: _SUBJECT}, folder / "curves")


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
    others = itertools.cycle((_SUBJECT, *_OTHERS))
    arms = dict.fromkeys(arm for _, arm in gains)
    colours = {arm: _CONTROL if arm == "none" else next(others) for arm in arms}
    figure = Figure(figsize=(8, 1.6 + len(tasks) * (0.2 + 0.08 * len(arms))), layout="constrained")
    axes = figure.subplots()
    for row, task in enumerate(tasks):
        axes.axhspan(row - 0.5, row + 0.5, color="black", alpha=0.04 * (row % 2), lw=0)
        for place, arm in enumerate(arms):
            if (task, arm) in gains:
                height = row + 0.8 * ((place + 0.5) / len(arms) - 0.5)
                axes.plot(gains[task, arm], [height] * 3, "o-", markevery=[1], ms=4, c=colours[arm])
    axes.axvline(0, color=_BASELINE, lw=1)
    axes.set_yticks(range(len(tasks)), [name.encode(errors="replace").decode() for name in tasks])
    axes.set_ylim(len(tasks) - 0.5, -0.5)
    _label(axes, f"Test error saved against {baseline}, % (95% interval)", "")
    axes.grid(False, axis="y")
    return _save(figure, f"Right of the line is better than {baseline}", colours, stem)


def _curves(report: Report, metric: str | None = None) -> _Curves:
    return {name: arm.curve(metric) for name, arm in report.arms.items()}


def _verdict(report: Report, colours: dict[str, str]) -> Figure | None:
    study, errors = report.study, _curves(report)
    judged = [arm for arm in report.arms.values() if arm.verdicts and arm.gain]
    if not (judged and any(errors.values())) or study.about.withheld:
        return None
    figure = Figure(figsize=(12, 4), layout="constrained")
    curves, *panels = figure.subplots(1, 1 + len(study.design.claims))
    scale, unit = error_scale(study)
    _bands(curves, errors, colours, f"Test error{unit}", scale)
    for axes, (claim, claimed) in zip(panels, study.design.claims.items(), strict=True):
        for row, arm in enumerate(judged):
            if estimate := arm.gain if claim == "better" else arm.saving:
                ends = 100 * np.array([estimate.low, estimate.high], float)
                bound = getattr(estimate, "reached", math.inf) < len(arm.pairs)
                axes.plot(ends, [row, row], lw=2, color=colours[arm.name])
                axes.plot(100 * estimate.mean, row, "<" if bound else "o", color=colours[arm.name])
        axes.axvline(0, color=_BASELINE, lw=1)
        axes.axvline(100 * claimed, color="black", ls="--", lw=1)
        axes.set_yticks(range(len(judged)), [a.name if axes is panels[0] else "" for a in judged])
        axes.set_ylim(len(judged) - 0.5, -0.5)
        axes.set_title(f"{claim.title()}? 95% intervals; the claim is dashed", fontsize=10)
        saved = "Error" if claim == "better" else "Steps"
        _label(axes, f"{saved} saved against {study.design.baseline}, %", "")
    return figure


def _learning(report: Report, colours: dict[str, str]) -> Figure | None:
    errors, losses, name = _curves(report), _curves(report, "train_loss"), "Training loss"
    if not any(errors.values()):
        return None
    if not any(losses.values()):
        losses, name = _curves(report, "loss"), "Loss"
    scale, unit = error_scale(report.study)
    figure = _three_panels(losses, errors, colours, name, f"Test error{unit}", scale)
    _mark_cut(figure, cut_step(report.study.about.kind, report.study.about.settings))
    return figure


def _three_panels(
    losses: _Curves, errors: _Curves, colours: dict[str, str], loss: str, error: str, scale: float
) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    *first, whole, late = figure.subplots(1, 2 + any(losses.values()))
    for axes in first:
        _bands(axes, losses, colours, loss)
    _bands(whole, errors, colours, error, scale)
    _bands(late, errors, colours, f"{error}, in the second half", scale, second_half=True)
    return figure


def _mark_cut(figure: Figure, step: int | None) -> None:
    if step:
        for axes in figure.axes:
            axes.axvline(step, color="black", ls=":", lw=1)
        figure.axes[0].set_title("The dotted line marks the cut of the step size", fontsize=9)


def _tuning(report: Report, colours: dict[str, str]) -> Figure | None:
    """For each setting, an arm's least error at each value, whatever its other settings."""
    arms = [arm for arm in report.arms.values() if arm.tuning.tried]
    varied = [name for name, values in report.study.design.grid.items() if len(values) > 1]
    if not (arms and varied):
        return None
    figure = Figure(figsize=(11, 0.8 + 3.4 * len(varied)), layout="constrained")
    scale, unit = error_scale(report.study)
    for setting, row in zip(varied, figure.subplots(len(varied), 2, squeeze=False), strict=True):
        own = [arm for arm in arms if len(arm.tuning.axes.get(setting, ())) > 1]
        values = list(dict.fromkeys(value for arm in own for value in arm.tuning.axes[setting]))
        values = sorted(values) if all(isinstance(v, int | float) for v in values) else values
        best = []
        for height, arm in enumerate(own):
            least: dict[int, float] = {}
            for point, runs in arm.tuning.tried.items():
                place, error = values.index(dict(point)[setting]), np.mean([r.error for r in runs])
                least[place] = min(least.get(place, math.inf), scale * float(error))
            untried = {values.index(value): math.nan for value in arm.tuning.axes[setting]}
            places, errors = np.array(sorted((untried | least).items())).T
            picked = [values[int(p)] == dict(arm.tuning.pick or ()).get(setting) for p in places]
            best += [min(least.values())] if min(least.values()) < math.inf else []
            for axes in row:
                axes.plot(places, errors, ".-", color=colours[arm.name])
                axes.plot(
                    places[picked], errors[picked], "o", ms=10, mfc="none", c=colours[arm.name]
                )
            failed, top = places[np.isinf(errors)], row[0].get_xaxis_transform()
            heights = np.full(len(failed), 0.97 - 0.035 * height)
            row[0].plot(failed, heights, "x", color=colours[arm.name], transform=top)
        for axes, title in zip(
            row, ("Circles are picked; crosses diverged", "Close up"), strict=True
        ):
            labels = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
            axes.set_xticks(range(len(values)), labels, fontsize=8)
            axes.set_title(title, fontsize=10)
            _label(axes, setting_label(setting), f"Least validation error{unit}")
        if best and (margin := max(max(best) - min(best), 0.05 * abs(min(best)))):
            row[1].set_ylim(min(best) - margin / 4, max(best) + margin)
    return figure


def _evolution(report: Report, colours: dict[str, str]) -> Figure | None:
    method = report.study.about.method or ""
    if not (found := _curves(report, "probability_quantiles").get(method)):
        return None
    figure = Figure(figsize=(12, 4), layout="constrained")
    shares, noise, silent = figure.subplots(1, 3)
    steps, quantiles = found[0], found[1].mean(0).T
    for low in range(len(quantiles) // 2):
        band = quantiles[low], quantiles[-1 - low]
        shares.fill_between(steps, *band, color=colours[method], alpha=0.2, lw=0)
    shares.plot(steps, quantiles[len(quantiles) // 2], color=colours[method])
    shares.axhline(1, color="black", ls=":", lw=1)
    shares.set_title(f"{method}: median, 25-75%, 10-90% and all units", fontsize=9)
    _label(shares, "Step", "Probability over the uniform one")
    shares.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    _bands(noise, _curves(report, "noise"), colours, "Noise, E‖y‖² / E‖x‖²")
    _bands(silent, _curves(report, "silent"), colours, "Silent units, %", 100)
    return figure


def _bands(
    axes: Axes,
    curves: _Curves,
    colours: dict[str, str],
    label: str,
    scale: float = 1,
    second_half: bool = False,
) -> None:
    """Each arm's mean over seeds, with a band of one standard deviation."""
    for name, curve in curves.items():
        if curve and curve[1].ndim == 2:
            first = (len(curve[0]) - 1) // 2 if second_half else 0
            steps, rows = curve[0][first:], scale * curve[1][:, first:]
            mean, spread = rows.mean(0), rows.std(0, ddof=int(len(rows) > 1))
            axes.plot(steps, mean, ".-", ms=3, color=colours[name])
            band = np.maximum(mean - spread, min(rows.min(), 0)), mean + spread
            axes.fill_between(steps, *band, color=colours[name], alpha=0.15, lw=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    _label(axes, "Step", label)


def _label(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _save(figure: Figure, title: str, colours: dict[str, str], stem: Path) -> Path:
    figure.suptitle(title.encode(errors="replace").decode())
    handles = [Line2D([], [], color=colour) for colour in colours.values()]
    columns = min(5, max(1, int(10 * figure.get_figwidth()) // (max(map(len, colours)) + 4)))
    figure.legend(handles, list(colours), loc="outside lower center", ncols=columns, frameon=False)
    for kind in ("pdf", "png"):
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script
            figure.savefig(buffer, format=kind, dpi=130)
        write_atomically(stem.with_suffix(f".{kind}"), buffer.getvalue())
    return stem.with_suffix(".png")
