"""What the report's figures have in common: colours, bands, labels and saving."""

import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from edropout._files import write_atomically

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BASELINE, SUBJECT, CONTROL = "#0072B2", "#D55E00", "#777777"
OTHERS = ("#009E73", "#CC79A7", "#56B4E9", "#E69F00", "#000000", "#B8A000")

Curves = Mapping[str, tuple[list[float], np.ndarray] | None]


@dataclass(frozen=True)
class Pen:
    """How an arm is drawn, and what the legend calls it."""

    colour: str
    label: str
    dashed: bool = False

    @property
    def style(self) -> Literal["--", "-"]:
        return "--" if self.dashed else "-"


Pens = Mapping[str, Pen]


def draw_bands(
    axes: Axes,
    curves: Curves,
    pens: Pens,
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
            pen = pens[name]
            axes.plot(steps, mean, marker=".", ms=3, ls=pen.style, color=pen.colour)
            # A band that would reach zero, where no seed goes below it, ends at the lowest seed.
            low, lowest = mean - spread, rows.min(0)
            low = np.where((low <= 0) & (lowest >= 0), lowest, low)
            axes.fill_between(steps, low, mean + spread, color=pen.colour, alpha=0.15, lw=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    label_axes(axes, "Step", label)


def label_axes(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def save(figure: Figure, title: str, pens: Pens, stem: Path) -> Path:
    figure.suptitle(title.encode(errors="replace").decode())
    handles = [Line2D([], [], color=pen.colour, ls=pen.style) for pen in pens.values()]
    labels = [pen.label for pen in pens.values()]
    columns = min(5, max(1, int(10 * figure.get_figwidth()) // (max(map(len, labels)) + 4)))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    for kind in ("pdf", "png"):
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script
            figure.savefig(buffer, format=kind, dpi=130)
        write_atomically(stem.with_suffix(f".{kind}"), buffer.getvalue())
    return stem.with_suffix(".png")
