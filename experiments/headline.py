"""Draw the README's figure from the recorded tuning runs of CIFAR-100.

    python -m experiments.headline

It shows the paper's two step sizes, and standard dropout at the larger one.
"""

from typing import NamedTuple

from matplotlib.figure import Figure

from edropout.runs import RunFolder
from experiments.recording import RESULTS


class Line(NamedTuple):
    arm: str
    step_size: float
    role: str
    colour: str
    style: str
    label_offset: int  # in points, since two of the lines end side by side


LINES = (
    Line("standard", 0.001, "as in the paper", "#0072B2", "-", 0),
    Line("evolutional", 0.01, "as in the paper", "#D55E00", "-", 12),
    Line("standard", 0.01, "our control", "#0072B2", "--", -12),
)


def curve(line: Line) -> tuple[list[int], list[float]]:
    """The steps, and the validation error at each in percent."""
    run = RESULTS / "cifar100" / "tuning" / line.arm / f"step-{line.step_size}"
    points = RunFolder(run).metrics()
    return [p["step"] for p in points], [100 * p["validation_error"] for p in points]


def draw() -> Figure:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    for line in LINES:
        steps, errors = curve(line)
        axes.plot(steps, errors, color=line.colour, ls=line.style)
        axes.annotate(
            f"{errors[-1]:.1f}%: {line.arm} dropout\nstep size {line.step_size}, {line.role}",
            (steps[-1], errors[-1]),
            xytext=(8, line.label_offset),
            textcoords="offset points",
            va="center",
            color=line.colour,
            fontsize=9,
        )
    axes.set(xlabel="Training step", ylabel="Validation error, %", xlim=(0, steps[-1]))
    axes.set(title="CIFAR-100, one run each", ylim=(45, 100))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    draw().savefig(RESULTS / "headline.png", dpi=100)
