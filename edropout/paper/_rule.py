"""Step sizes from the paper's grid, picked by one short run of each method at each.

A network takes the one that converges fastest, as the paper says. A linear model does that within
its own runs, so here it takes the one that is nearest to the paper's curve.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edropout import linear, study
from edropout.data import split_indices
from edropout.paper._curves import ErrorCurve, papers_curves
from edropout.paper._plans import Plan
from edropout.runs import Result, Wording
from edropout.study import Comparison, Report, Section, Study
from edropout.training import LinearTask, NetworkTask

RULE_FOLDER = "rule"
RULE_STUDY = "step-size rule"
_STEP_SIZES = {"network": (0.001, 0.005, 0.01, 0.1), "linear": linear.PAPERS_LEARNING_RATES}
_EPOCHS, _HELD_OUT = 10, 0.1
_COLOURS = ("#56B4E9", "#009E73", "#D55E00", "#000000", "#CC79A7", "#0072B2", "#E69F00")


def rule_comparison(plan: Plan, task: NetworkTask | LinearTask, out: Path) -> Comparison | None:
    """The runs that the plan's arms need, if any. They never see the test set."""
    methods = filter(None, (plan.variant(arm).step_size_of for arm in plan.arms))
    if not (arms := {method: task.arms[method] for method in methods}):
        return None
    labels = plan.labels | {"study": RULE_STUDY}
    rule: NetworkTask | LinearTask
    if isinstance(task, LinearTask):
        rule = LinearTask(replace(task.settings, validation=_HELD_OUT), task.data, labels)
    else:
        settings = task.settings
        kept, _ = split_indices(len(task.data.train.labels), _HELD_OUT, settings.train_size)
        epoch = settings.steps // 100 if plan.quick else len(kept) // settings.batch_size
        short = replace(
            settings,
            steps=_EPOCHS * max(epoch, 1),
            evaluations=_EPOCHS,
            schedule="constant",
            cut_at=type(settings).cut_at,
            validation=_HELD_OUT,
        )
        seconds = task.checkpoint_seconds
        rule = NetworkTask(short, task.data, labels, watch=task.watch, checkpoint_seconds=seconds)
    rule.wording = Wording(f"Step sizes from the paper's grid, on {task.data.name}")
    grid = {"learning_rate": _STEP_SIZES[task.kind], "rate": (task.settings.rate,)}
    design, found = study.make_design(
        arms, grid, baseline=next(iter(arms)), repeat_ties=False, extend_grid=False
    )
    return Comparison(rule, design, found, (), out / RULE_FOLDER, report_type=RuleReport)


def rule_in(out: Path) -> "RuleReport | None":
    """What the rule has found so far for the study in this folder."""
    has_begun = (out / RULE_FOLDER / "study.json").exists()
    return RuleReport(study.StudyFolder(out / RULE_FOLDER).read()) if has_begun else None


class RuleReport(Report):
    """The runs' scores, of which the least is best.

    Attributes:
        step_sizes: the pick of each method whose runs have all finished.
    """

    def __init__(self, runs: Study) -> None:
        super().__init__(runs)
        self._grid, name = runs.design.grid["learning_rate"], runs.identity.data["name"]
        self._papers = papers_curves(name, sparse=True) if runs.identity.kind == "linear" else {}
        self._runs = {
            method: {dict(point)["learning_rate"]: run for point, (run, *_) in tried.items()}
            for method, arm in sorted(self.arms.items())
            for tried in [arm.tuning.tried]
        }
        self.step_sizes: dict[str, float] = {
            method: min(own, key=lambda size: self._score(method, own[size]))
            for method, own in self._runs.items()
            if len(own) == len(self._grid)
        }

    def _curve(self, run: Result) -> ErrorCurve:
        errors = [line["train_error"] for line in run.metrics] if self._papers else run.errors
        return ErrorCurve(np.array([line["step"] for line in run.metrics]), 100 * np.array(errors))

    def _score(self, method: str, run: Result) -> float:
        if run.diverged:
            return math.inf
        steps, errors = self._curve(run)
        aim = self._papers[method]["train"].at(steps) if self._papers else 0
        return float(abs(errors - aim).mean())

    @property
    def answer(self) -> str:
        if not self.step_sizes:
            return "The runs that pick the step sizes are unfinished."
        picks = ", ".join(f"{method} at {size:g}" for method, size in self.step_sizes.items())
        if self._papers:
            return f"The step sizes nearest to the paper's training curves are: {picks}."
        return f"By the paper's rule, the fastest step sizes are: {picks}."

    @property
    def table(self) -> Any:
        def cell(method: str, size: float) -> str:
            if not (run := self._runs[method].get(size)):
                return "not run"
            return "diverged" if run.diverged else f"{self._score(method, run):.2f}"

        rows = [
            {"Step size": f"{size:g}"} | {method: cell(method, size) for method in self._runs}
            for size in self._grid
        ]
        score = "distance from the paper's training error" if self._papers else "validation error"
        return study.table_of(f"Mean {score} at each step size, %", rows)

    @property
    def note(self) -> str:
        runs = "one seed at each step size, with a tenth of the training set held out"
        if self._papers:
            return f"The step sizes as drawn are our inference, from {runs}."
        return (
            "The paper tunes its networks of Figure 3 for the fastest convergence, and gives no "
            f"measure of that. Ours is the mean validation error over ten epochs, of {runs}."
        )

    @property
    def section(self) -> Section:
        return Section(self.study.wording.title, [self.answer], [], [self.table], [self.note])

    def rows(self) -> list[dict[str, Any]]:
        return [{"arm": arm, "learning_rate": self.step_sizes.get(arm)} for arm in self._runs]

    def summary(self) -> dict[str, Any]:
        """Without the arms' entries, whose picks are by the final error."""
        return super().summary() | {"arms": {}, "step_sizes": self.step_sizes}

    def figures(self) -> dict[str, Any]:
        figure, panels = study.new_figure(self.study.wording.title, len(self._runs))
        colours = dict(zip(self._grid, _COLOURS, strict=False))
        up = f"{'Training' if self._papers else 'Validation'} error, %"
        for axes, (method, own) in zip(panels, self._runs.items(), strict=True):
            if self._papers:
                axes.plot(*self._papers[method]["train"], c="k", lw=5, alpha=0.2, label="the paper")
            for size, run in own.items():
                if not run.diverged:
                    axes.plot(*self._curve(run), c=colours[size], label=f"at {size:g}")
            study.label_axes(axes, f"{method.capitalize()} dropout", "Step", up)
        return {"step_sizes": figure}
