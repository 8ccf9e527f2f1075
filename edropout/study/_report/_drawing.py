"""What the report's figures have in common: colours, bands, labels and saving."""

import io
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from edropout._files import write_atomically

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BASELINE, SUBJECT, CONTROL = "#0072B2", "#D55E00", "#777777"
OTHERS = ("#009E73", "#E69F00", "#56B4E9", "#CC79A7", "#000000", "#B8A000")

Curves = Mapping[str, tuple[list[float], np.ndarray] | None]


def draw_bands(
    axes: Axes,
    curves: Curves,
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
    label_axes(axes, "Step", label)


def label_axes(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def save(figure: Figure, title: str, colours: dict[str, str], stem: Path) -> Path:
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
