"""One of the paper's figures, with our curves laid over it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from edropout import study
from edropout.paper._curves import SPARSE_ROWS, ErrorCurve, papers_curves
from edropout.paper._plans import PaperPlan
from edropout.runs import Identity
from edropout.study import ArmReport, Pen

_METRICS = {"test": None, "train": "train_error"}
_LOG_SCALE_FROM = 30  # the ratio of the largest error to the least


class Agreement(NamedTuple):
    """One of our arms beside one of the paper's curves, from their first shared step to `until`.

    The distances are in points of error. `widest` is the largest gap in test error, and is negative
    if ours is the lower there. A pace is in steps, between the plan's two training errors.
    """

    curve: str
    arm: str
    until: int
    papers_error: float
    our_error: float
    distance: float
    training_distance: float | None
    widest: float
    widest_at: int
    papers_pace: int | None
    our_pace: int | None


class PapersFigure:
    """The paper's figure for a study's data. It has no `curves` if the paper has no such data.

    Attributes:
        curves: for each of the paper's methods, its "test" curve and any "train" one.
        is_sample: whether the data is less than the paper's, or only like it.
    """

    def __init__(self, plan: PaperPlan, identity: Identity, arms: Mapping[str, ArmReport]) -> None:
        self._plan, self._arms, data = plan, arms, identity.data
        if dataset := getattr(plan.settings, "dataset", None):
            name = identity.settings["network"] if data["name"] == dataset else ""
            is_whole = data.get("complete") and not identity.settings["train_size"]
        else:
            name, train, test = data["name"], data["train_size"], data["test_size"]
            is_whole = train + test == SPARSE_ROWS.get(name) and train > test
        curves = papers_curves(name, sparse=not dataset)
        self.curves = {method: curves[method] for method in curves if method in plan.drawn}
        self.is_sample = bool(self.curves) and not is_whole

    def agreement(self, method: str, name: str, *, is_cut_alike: bool) -> Agreement | None:
        papers, ours = self.curves[method], _mean_curves(self._arms[name])
        if self.is_sample or "test" not in ours:
            return None
        # After a cut that only we make, the two are no longer the same experiment.
        cuts = () if is_cut_alike else filter(None, study.cuts_of({name: self._arms[name]}))
        until = min(papers["test"].steps[-1], ours["test"].steps[-1], *cuts)
        gaps = {split: ours[split].above(papers[split], until) for split in papers.keys() & ours}
        means = {split: float(abs(gap).mean()) for split, (_, gap) in gaps.items() if gap.size}
        if "test" not in means:
            return None
        widest, pace = abs(gaps["test"].errors).argmax(), self._plan.pace
        return Agreement(
            method,
            name,
            int(until),
            float(papers["test"].at(until)),
            float(ours["test"].at(until)),
            means["test"],
            means.get("train"),
            float(gaps["test"].errors[widest]),
            int(gaps["test"].steps[widest]),
            papers["train"].steps_between(*pace) if pace and "train" in gaps else None,
            ours["train"].steps_between(*pace) if pace and "train" in gaps else None,
        )

    def draw(self, title: str, pens: Mapping[str, Pen], colours: Mapping[str, str]) -> Any:
        """Our curves as lines, over the paper's as broad strokes, until either ends."""
        arms = self._arms
        figure, panels = study.new_figure(title, len(_METRICS), 3.0)
        ends = [
            [run.steps for arm in arms.values() for run in arm.finals.values() if not run.diverged],
            [splits["test"].steps[-1] for splits in self.curves.values()],
        ]
        end = min((max(steps) for steps in ends if steps), default=1)
        # A very short run may end before the paper's test curves have begun.
        end = max([end, *(splits["test"].steps[1] for splits in self.curves.values())])
        for axes, (split, metric) in zip(panels, _METRICS.items(), strict=True):
            for method, splits in self.curves.items():
                if curve := splits.get(split):
                    shown = slice(np.searchsorted(curve.steps, end) + 1)
                    colour, label = colours[method], f"the paper's {method}"
                    points = curve.steps[shown], curve.errors[shown]
                    axes.plot(*points, color=colour, lw=5, alpha=0.3, label=label)
            ours = {name: arm.curve(metric) for name, arm in arms.items()}
            study.draw_bands(axes, ours, pens, 100)
            study.mark_cuts(axes, (cut for cut in study.cuts_of(arms) if cut and cut < end))
            heading = "Test error" if split == "test" else "Training error"
            study.label_axes(axes, heading, "Step", "Error, %")
            axes.set_xlim(0, end)
            if 0 < _LOG_SCALE_FROM * axes.dataLim.ymin < axes.dataLim.ymax:
                axes.set_yscale("log")
                axes.locator_params("y", subs=(1, 3))
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter("")
        return figure


def _mean_curves(arm: ArmReport) -> dict[str, ErrorCurve]:
    found = {split: arm.curve(metric) for split, metric in _METRICS.items()}
    return {
        split: ErrorCurve(np.array(curve[0]), 100 * curve[1].mean(0))
        for split, curve in found.items()
        if curve
    }
