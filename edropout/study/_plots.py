"""The figures of a report, as PNG and PDF."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from edropout._files import write_atomically
from edropout.study._plans import BASELINE, MATCHED
from edropout.study._text import title_of
from edropout.training._trainer import QUANTILES

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_METHOD_COLOUR = "#D55E00"
_COLOURS = {"none": "#777777", BASELINE: "#0072B2", MATCHED: "#56B4E9", "uniform": "#E69F00"}
_OTHER_COLOURS = ("#009E73", "#CC79A7", "#000000", "#B8A000")


def plot_study(summary: dict[str, Any], folder: Path) -> list[Path]:
    """Draw each figure that there is data for, and return the PNG files."""
    settings, arms = summary["settings"], summary["arms"]
    title = title_of(summary)
    if settings["quick"]:
        title += " (quick run: no evidence on the paper's claim)"
    others = [arm for arm in arms if arm not in _COLOURS and arm != summary["method"]]
    colours = _COLOURS | {summary["method"]: _METHOD_COLOUR}
    colours |= {arm: _OTHER_COLOURS[i % len(_OTHER_COLOURS)] for i, arm in enumerate(others)}
    curves = {name: arm["curves"] for name, arm in arms.items() if arm["curves"]}

    figures = {}
    if curves:
        figures["curves"] = _learning_curves(curves, colours, "test", settings)
    if len(settings["learning_rates"]) > 1 and any(arm["tuning"] for arm in arms.values()):
        figures["step_sizes"] = _step_sizes(arms, colours, settings["learning_rates"])
    if "probability_quantiles" in curves.get(summary["method"], {}):
        figures["evolution"] = _evolution(curves, colours, summary["method"])
    return [_save(figure, title, folder / name) for name, figure in figures.items()]


def plot_run(manifest: dict[str, Any], metrics: list[dict[str, Any]], folder: Path) -> Path:
    """Draw one run's curves."""
    arm, scored = (
        manifest["settings"]["dropout"],
        "test" if "test_error" in metrics[0] else "validation",
    )
    curve: dict[str, Any] = {"step": [line["step"] for line in metrics]}
    for name in ("train_loss", f"{scored}_error"):
        curve[name] = {"mean": [line[name] for line in metrics], "spread": 0.0}
    figure = _learning_curves({arm: curve}, {arm: _METHOD_COLOUR}, scored, manifest["settings"])
    return _save(figure, manifest["data"]["name"], folder / "curves")


def _learning_curves(
    curves: dict[str, Any], colours: dict[str, str], scored: str, settings: dict[str, Any]
) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    loss, error, late = figure.subplots(1, 3)
    _bands(loss, curves, colours, "train_loss", "Training loss")
    _bands(error, curves, colours, f"{scored}_error", f"{scored.title()} error, %", scale=100)
    steps = len(next(iter(curves.values()))["step"])
    label = f"{scored.title()} error in the second half, %"
    _bands(late, curves, colours, f"{scored}_error", label, scale=100, first=(steps - 1) // 2)
    if 0 < settings.get("cut_at", 1) < 1:
        cut = round(settings["cut_at"] * settings["steps"])
        for axes in figure.axes:
            axes.axvline(cut, color="black", ls=":", lw=1, label="step size cut")
    _add_legend(figure, loss)
    return figure


def _step_sizes(arms: dict[str, Any], colours: dict[str, str], grid: list[float]) -> Figure:
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    whole, near_best = figure.subplots(1, 2)
    best = []
    for row, (name, arm) in enumerate(arms.items()):
        steps = np.array([run["learning_rate"] for run in arm["tuning"]])
        errors = 100 * np.array([run["validation_error"] for run in arm["tuning"]], float)
        picked, diverged = steps == arm["learning_rate"], steps[np.isnan(errors)]
        best += list(errors[picked & ~np.isnan(errors)])
        for axes in (whole, near_best):
            axes.plot(steps, errors, ".-", color=colours[name], label=name)
            axes.plot(steps[picked], errors[picked], "o", ms=10, mfc="none", color=colours[name])
        height = np.full(len(diverged), 0.97 - 0.035 * row)
        whole.plot(
            diverged, height, "x", color=colours[name], transform=whole.get_xaxis_transform()
        )
    for axes, title in ((whole, "Circles are picked; crosses diverged"), (near_best, "Close up")):
        axes.set(xscale="log", xlim=(grid[0] / 1.4, grid[-1] * 1.4), xticks=grid, title=title)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        _label(axes, "Step size", "Validation error, %")
    if best:
        margin = max(max(best) - min(best), 0.05 * min(best), 0.1)
        near_best.set_ylim(min(best) - margin / 4, max(best) + margin)
    _add_legend(figure, whole)
    return figure


def _evolution(curves: dict[str, Any], colours: dict[str, str], method: str) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    shares, noise, silent = figure.subplots(1, 3)
    steps, quantiles = (
        curves[method]["step"],
        np.array(curves[method]["probability_quantiles"]["mean"]).T,
    )
    middle = len(QUANTILES) // 2
    for low in range(middle):
        shares.fill_between(
            steps, quantiles[low], quantiles[-1 - low], color=colours[method], alpha=0.2, lw=0
        )
    shares.plot(steps, quantiles[middle], color=colours[method])
    shares.axhline(1, color="black", ls=":", lw=1)
    shares.set_title(f"{method}: median, 25-75%, 10-90% and all units", fontsize=9)
    _label(shares, "Step", "Probability over the uniform one")
    shares.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    _bands(noise, curves, colours, "noise", "Noise, E‖y‖² / E‖x‖²")
    _bands(silent, curves, colours, "silent", "Silent units, %", scale=100)
    _add_legend(figure, noise)
    return figure


def _bands(
    axes: Axes,
    curves: dict[str, Any],
    colours: dict[str, str],
    metric: str,
    label: str,
    scale: float = 1,
    first: int = 0,
) -> None:
    """Each arm's mean over seeds, with a band of one standard deviation."""
    for name, curve in curves.items():
        steps = curve["step"][first:]
        mean, spread = (scale * np.array(curve[metric][key]) for key in ("mean", "spread"))
        axes.plot(steps, mean[first:], ".-", ms=3, color=colours[name], label=name)
        low, high = np.maximum(mean - spread, 0)[first:], (mean + spread)[first:]
        axes.fill_between(steps, low, high, color=colours[name], alpha=0.15, lw=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    _label(axes, "Step", label)


def _label(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _add_legend(figure: Figure, source: Axes) -> None:
    handles, labels = source.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)


def _save(figure: Figure, title: str, stem: Path) -> Path:
    figure.suptitle(title, parse_math=False)
    for kind in ("pdf", "png"):
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, dpi=130)
        write_atomically(stem.with_suffix(f".{kind}"), buffer.getvalue())
    return stem.with_suffix(".png")
