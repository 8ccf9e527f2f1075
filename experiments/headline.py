"""Draw the README's figure from the recorded runs of CIFAR-100 as published.

    python -m experiments.headline

It shows the paper's two step sizes, and standard dropout at the larger one.
"""

from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edropout.study import Report, StudyFolder
from experiments.recording import RESULTS


class Line(NamedTuple):
    arm: str
    role: str
    colour: str
    style: str
    label_offset: int  # in points, since two of the lines end side by side


LINES = (
    Line("standard", "as in the paper", "#0072B2", "-", 0),
    Line("evolutional", "as in the paper", "#D55E00", "-", 14),
    Line("standard-same-step", "our control", "#009E73", "--", -14),
)


def draw_line(axes: Axes, report: Report, line: Line) -> None:
    """The mean test error over the seeds, in a band of one standard deviation."""
    curve = report.arms[line.arm].curve()
    assert curve, f"{line.arm} has no recorded run"
    steps, errors = curve[0], 100 * curve[1]
    means, spreads, seeds = errors.mean(0), errors.std(0, ddof=1), len(errors)
    axes.plot(steps, means, color=line.colour, ls=line.style)
    axes.fill_between(steps, means - spreads, means + spreads, color=line.colour, alpha=0.15, lw=0)
    dropout = report.study.design.methods[line.arm]
    step_size = report.picks[line.arm]["learning_rate"]
    axes.annotate(
        f"{means[-1]:.1f}%: {dropout} dropout, {seeds} seeds\nstep size {step_size}, {line.role}",
        (steps[-1], means[-1]),
        xytext=(8, line.label_offset),
        textcoords="offset points",
        va="center",
        color=line.colour,
        fontsize=9,
    )


def draw() -> Figure:
    study = StudyFolder(RESULTS / "as-published" / "cifar100").read()
    report = Report(study)
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    for line in LINES:
        draw_line(axes, report, line)
    cut = study.metrics.cut_step
    assert cut, "the study has no cut of the step size"
    axes.axvline(cut, color="black", ls=":", lw=1)
    axes.text(cut + 150, 98, "step sizes\ncut tenfold", va="top", fontsize=9)
    axes.set(xlabel="Training step", xlim=(0, study.identity.settings["steps"]))
    axes.set(title="CIFAR-100", ylabel="Test error, %", ylim=(45, 100))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    draw().savefig(RESULTS / "headline.png", dpi=100)
