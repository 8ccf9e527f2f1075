"""The protocol: tune every arm alike on held-out data, then score paired seeds on the test set."""

import contextlib
import functools
import statistics
from pathlib import Path
from typing import Any, Protocol

from edropout.runs import FolderBusyError, RunFolder, defaults_of, with_changes
from edropout.study._folder import StudyFolder
from edropout.study._plans import BASELINE, MATCHED, Plan
from edropout.study._tasks import Task
from edropout.training._loop import OnStep

_MAX_MATCHED_RATE = 0.999


class Observer(Protocol):
    """Hears how a study is getting on."""

    def estimated(self, runs: int, seconds: float) -> None: ...
    def running(
        self, label: str, steps: int | None
    ) -> contextlib.AbstractContextManager[OnStep]: ...
    def finished(self, label: str, result: dict[str, Any]) -> None: ...


class Study:
    """A plan on one data set, in one folder. Whatever has finished there is not run again."""

    def __init__(self, plan: Plan, task: Task, out: Path) -> None:
        self.plan, self.folder = plan, StudyFolder(out)
        self.task = task
        self.settings = task.settle(plan.settings)
        self.grid = sorted(plan.learning_rates)

    def run(self, observer: Observer, *, estimate_only: bool = False) -> None:
        # An old folder is checked at once. A new one is made only after the settings have worked.
        claim = functools.partial(self.folder.claim, self._manifest(), defaults_of(self.settings))
        if self.folder.started:
            claim()
        if pending := self._pending_arms():
            first = self._settings(self.plan.method, learning_rate=self.grid[0], validation=0.0)
            compiling, running = self.task.estimate_seconds(first)
            observer.estimated(len(pending), len(set(pending)) * compiling + len(pending) * running)
        if estimate_only:
            return
        claim()
        for arm in self._tuned_arms():
            sweep = [
                (
                    f"{arm}, tuning at {step:g}",
                    self.folder.tuning_run(arm, step),
                    self._settings(arm, learning_rate=step, seed=0),
                )
                for step in self.grid
            ]
            self._run_all(sweep, observer)
        # Seed by seed, so that a report on a part of the study already has pairs to compare.
        finals = [
            (
                f"{arm}, seed {seed}",
                self.folder.final_run(arm, seed),
                self._settings(arm, learning_rate=self._best(arm), seed=seed, validation=0.0),
            )
            for seed in self.plan.seeds
            for arm in self.plan.arms
        ]
        self._run_all(finals, observer)

    def _manifest(self) -> dict[str, Any]:
        """Arms and seeds are left out: any job may add its own."""
        varied = ("dropout", "learning_rate", "seed")
        shared = {name: value for name, value in vars(self.settings).items() if name not in varied}
        plan = self.plan
        return {
            "kind": f"{self.task.kind} study",
            "method": plan.method,
            "settings": {"study": plan.name, "quick": plan.quick, "learning_rates": self.grid}
            | shared,
            "data": self.task.data.provenance,
        }

    def _tuned_arms(self) -> list[str]:
        """A grid of one needs no tuning, but the matched arm takes its rate from a tuning run."""
        arms = list(self.plan.arms) if len(self.grid) > 1 else []
        if MATCHED in self.plan.arms:
            arms.insert(0, self.plan.method)
        return list(dict.fromkeys(arms))

    def _pending_arms(self) -> list[str]:
        """The arm of each unfinished run."""
        folder, plan = self.folder, self.plan
        runs = [
            (arm, folder.tuning_run(arm, step)) for arm in self._tuned_arms() for step in self.grid
        ]
        runs += [(arm, folder.final_run(arm, seed)) for arm in plan.arms for seed in plan.seeds]
        return [arm for arm, run in runs if run.result() is None]

    def _best(self, arm: str) -> float:
        best = self.folder.best_learning_rate(arm, self.grid)
        assert best is not None, "tuning comes first"
        return best

    def _settings(self, arm: str, **changes: Any) -> Any:
        if arm != MATCHED:
            return with_changes(self.settings, {"dropout": arm, **changes})
        method = self.plan.method
        metrics = self.folder.tuning_run(method, self._best(method)).metrics()
        # If the method diverged at once at every step size, there is no noise to match.
        rate = self.settings.rate
        if metrics:
            noise = statistics.fmean(line["noise"] for line in metrics)
            rate = round(min(max(1 - 1 / noise, 0.0), _MAX_MATCHED_RATE), 3)
        return self._settings(BASELINE, rate=rate, **changes)

    def _run_all(self, runs: list[tuple[str, RunFolder, Any]], observer: Observer) -> None:
        """Do the runs that no other job is doing, and then wait for those."""
        for wait in (False, True):
            for label, folder, settings in runs:
                if folder.result() is not None:
                    continue
                with contextlib.suppress(FolderBusyError):
                    with observer.running(label, getattr(settings, "steps", None)) as on_step:
                        result = self.task.run(settings, folder.path, on_step, wait=wait)
                    observer.finished(label, result)
