"""The curves of the paper's figures, and ours laid over them."""

import functools
import tomllib
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from edropout import study
from edropout.paper._plans import PaperPlan
from edropout.runs import Identity
from edropout.study import ArmReport, Pen

CLOSE = 2.0
"""Curves agree if their mean distance is at most so many points of error."""

# The paper's sparse sets, with their rows as LIBSVM has them, and the names of files like them.
_SPARSE_ROWS = {"real-sim": 72_309, "news20": 19_996, "rcv1": 697_641}
_STAND_INS = {"realsim": "real-sim", "ng20": "news20", "rcv1-large": "rcv1"}
_METRICS = {"test": None, "train": "train_error"}
_LOG_SCALE_FROM = 30  # the ratio of the largest error to the least


class Curve(NamedTuple):
    """Errors in percent."""

    steps: np.ndarray
    errors: np.ndarray

    def at(self, steps: Any) -> Any:
        return np.interp(steps, self.steps, self.errors)


class Agreement(NamedTuple):
    """One of our arms beside one of the paper's curves, from their first shared step to `until`.

    The distances are in points of error. `widest` is the largest gap in test error, and is negative
    if ours is the lower there.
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


@functools.cache
def _published() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("_curves.toml").read_text())


class PapersFigure:
    """The paper's figure for a study's data. It has no `curves` if the paper has no such data.

    Attributes:
        curves: for each of the paper's methods, its "test" curve and any "train" one.
        is_sample: whether the data is less than the paper's, or only like it.
    """

    def __init__(self, plan: PaperPlan, identity: Identity, *, same_schedule: bool) -> None:
        self._plan, self._same_schedule, data = plan, same_schedule, identity.data
        if dataset := getattr(plan.settings, "dataset", None):
            name = identity.settings["network"] if data["name"] == dataset else ""
            is_whole = data.get("complete") and not identity.settings["train_size"]
        else:
            name = _STAND_INS.get(data["name"], data["name"])
            name = name if name in _SPARSE_ROWS else ""
            is_whole = data["train_size"] + data["test_size"] == _SPARSE_ROWS.get(data["name"])
        self.curves = {
            method: {
                split: Curve(np.array(points["steps"]), np.array(points["errors"]))
                for split, points in splits.items()
            }
            for method, splits in _published().get(name, {}).items()
            if method in plan.drawn
        }
        self.is_sample = bool(self.curves) and not is_whole

    def agreements(self, arms: Mapping[str, ArmReport]) -> Iterator[Agreement]:
        """Each curve with the arm that stands for it, and with that method's other arms."""
        plan = self._plan
        for method in () if self.is_sample else self.curves:
            alike = (name for name in arms if plan.variant(name).method == method)
            for name in dict.fromkeys([plan.drawn[method], *alike]):
                if name in arms and (found := self._agreement(method, arms[name])):
                    yield found

    def _agreement(self, method: str, arm: ArmReport) -> Agreement | None:
        papers, ours = self.curves[method], _mean_curves(arm)
        if "test" not in ours:
            return None
        # After a cut that only we make, the two are no longer the same experiment.
        is_cut_alike = self._same_schedule and arm.name == self._plan.drawn[method]
        cuts = () if is_cut_alike else filter(None, study.cuts_of({arm.name: arm}))
        until = min(papers["test"].steps[-1], ours["test"].steps[-1], *cuts)
        gaps = {split: _gaps(papers[split], ours[split], until) for split in papers.keys() & ours}
        means = {split: float(abs(gap).mean()) for split, (_, gap) in gaps.items() if gap.size}
        if "test" not in means:
            return None
        widest = abs(gaps["test"].errors).argmax()
        return Agreement(
            method,
            arm.name,
            int(until),
            float(papers["test"].at(until)),
            float(ours["test"].at(until)),
            means["test"],
            means.get("train"),
            float(gaps["test"].errors[widest]),
            int(gaps["test"].steps[widest]),
        )

    def draw(self, title: str, arms: Mapping[str, ArmReport], pens: Mapping[str, Pen]) -> Any:
        """Our curves as lines, over the paper's as broad strokes, until either ends."""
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
                    colour, label = pens[self._plan.drawn[method]].colour, f"the paper's {method}"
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


def _mean_curves(arm: ArmReport) -> dict[str, Curve]:
    found = {split: arm.curve(metric) for split, metric in _METRICS.items()}
    return {
        split: Curve(np.array(curve[0]), 100 * curve[1].mean(0))
        for split, curve in found.items()
        if curve
    }


def _gaps(papers: Curve, ours: Curve, until: float) -> Curve:
    """At the points of the sparser curve, since a line between those may miss a steep fall."""
    start = max(papers.steps[0], ours.steps[0])
    shared = (each.steps[(start <= each.steps) & (each.steps <= until)] for each in (ours, papers))
    steps = min(shared, key=len)
    return Curve(steps, ours.at(steps) - papers.at(steps))
