"""Running a plan through `compare`: the two main arms first, and then the others."""

import functools
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from edropout import study
from edropout._arms import LINEAR_ARMS, NETWORK_ARMS
from edropout._dropout import Dropout
from edropout.data import find_sparse_sets, load_images, read_libsvm
from edropout.paper._claims import CLAIMS, is_the_papers_case, worded
from edropout.paper._plans import BASELINE, MATCHED, Plan
from edropout.paper._tasks import LinearTask, NetworkTask, Watch, request_for
from edropout.runs import About, Result, Trial, defaults_of, stored_setting
from edropout.study import Key, Report
from edropout.training import Settings

_MAX_MATCHED_RATE = 0.999
_REPORT_SECONDS = 15  # runs shorter than this would spend their time on plots


class Outlook(NamedTuple):
    """What is left to do. Repeating near-ties may add up to `repeats` runs and their seconds."""

    runs: int
    seconds: float
    seconds_to_verdict: float
    repeats: int
    repeat_seconds: float


@dataclass
class Reproduction:
    """A plan on one data set, in one folder. Whatever has finished there is not run again."""

    plan: Plan
    task: NetworkTask | LinearTask
    out: Path

    def __post_init__(self) -> None:
        """Check an old folder at once, and learn the design that it has grown to."""
        arms, rate = self.plan.arms, self.plan.settings.rate
        if MATCHED in arms:  # its rate is known only from an earlier command
            stored, _ = study.runs_left(self.task, **self._arguments([BASELINE], rate))
            rate = float(stored.arms.get(MATCHED, rate))
        self.design, self._left = study.runs_left(self.task, **self._arguments(arms, rate))
        self.task = replace(self.task, about=worded(self.task.about, self.design))
        self._main = [arm for arm in (BASELINE, self.plan.method) if arm in self.plan.arms]

    def outlook(self, executor: Executor | None, jobs: int) -> Outlook:
        """Time a few steps, on a worker if there are workers, and count the runs that are left."""
        left = {arm: runs for arm, runs in self._left.items() if any(runs)}
        if not left:
            return Outlook(0, 0, 0, 0, 0)
        timed = functools.partial(self.task.cost, self.plan.method)
        cost = executor.submit(timed).result() if executor else timed()

        def seconds(arms: list[str]) -> float:
            runs = [left[arm] for arm in arms if arm in left]
            tuning, final = sum(n.tuning for n in runs), sum(n.final for n in runs)
            return (
                len(runs) * cost.compiling
                + -(-tuning // jobs) * cost.tuning
                + -(-final // jobs) * cost.final
            )

        first = seconds(self._main)
        rest = seconds([arm for arm in left if arm not in self._main])
        repeats = sum(runs.repeats for runs in left.values())
        count = sum(runs.tuning + runs.final for runs in left.values())
        return Outlook(count, first + rest, first, repeats, repeats * cost.tuning / jobs)

    def run(self, executor: Executor | None, on_run: study.OnRun) -> Iterator[Report]:
        """Yield the report once the main arms have their verdict, and once all have."""
        plan, written = self.plan, time.monotonic()

        def and_report(trial: Trial, result: Result) -> None:
            nonlocal written
            on_run(trial, result)
            if time.monotonic() - written > _REPORT_SECONDS:
                study.write_report(self.out)
                written = time.monotonic()

        compare = functools.partial(study.compare, self.task, executor=executor, on_run=and_report)
        rate, report = plan.settings.rate, None
        if self._main:
            yield (report := compare(**self._arguments(self._main, rate)))
        if MATCHED in plan.arms:
            if report is None or (noise := self._noise_of_method(report)) is None:
                alone: dict[str, Any] = {**self._arguments([plan.method], rate), "seeds": 1}
                noise = self._noise_of_method(compare(**alone))
            # If the method diverged at once, there is no noise to match.
            rate = round(min(max(1 - 1 / noise, 0.0), _MAX_MATCHED_RATE), 3) if noise else rate
        if set(plan.arms) - set(self._main):
            yield compare(**self._arguments(plan.arms, rate))

    def _noise_of_method(self, report: Report) -> float | None:
        """In its first run at its pick, which every job agrees on. None if that is still to do."""
        arm = report.arms.get(self.plan.method)
        if arm is None or arm.tuning.pick is None:
            return None
        first = Key(arm.name, "validation", 0, arm.tuning.pick)
        if not (run := report.study.results.get(first) or arm.finals.get(0)):
            return None
        return statistics.fmean(line["noise"] for line in run.metrics) if run.metrics else 0.0

    def _arguments(self, arms: Any, matched_rate: float) -> dict[str, Any]:
        plan, about = self.plan, self.task.about
        known = (
            NETWORK_ARMS | LINEAR_ARMS | {MATCHED: Dropout(NETWORK_ARMS[BASELINE], matched_rate)}
        )
        papers = plan.paper_claims or is_the_papers_case(about.settings, about.data)
        return {
            "arms": {arm: known[arm] for arm in arms},
            "grid": {
                "learning_rate": plan.learning_rates,
                "rate": plan.rates or (plan.settings.rate,),
            },
            "seeds": plan.seeds,
            "claims": CLAIMS if papers else study.CLAIMS,
            "out": self.out,
            "baseline": BASELINE,
            "repeat_ties": plan.repeat_ties,
            "extend_grid": plan.extend_grid,
        }


def reproductions(
    plan: Plan,
    data_dir: Path | None,
    out: Path,
    watch: Watch,
    checkpoint_seconds: float,
    *,
    claim: bool,
) -> Iterator[Reproduction]:
    """Yield one for each data set, loading one set at a time."""
    if isinstance(plan.settings, Settings):
        settings = plan.settings.on_this_device(stored_setting(out, "dtype"))
        images = load_images(settings.dataset, data_dir)
        about = _about("network", plan, settings, images.provenance)
        yield Reproduction(
            plan, NetworkTask(settings, images, about, watch, checkpoint_seconds), out
        )
        return
    sets = find_sparse_sets(data_dir)
    if claim:
        study.claim_collection(out, {"study": plan.name, "quick": plan.quick})
    for name, files in sets.items():
        rows = read_libsvm(*files)
        about = _about("linear", plan, plan.settings, rows.provenance)
        yield Reproduction(plan, LinearTask(plan.settings, rows, about), out / "sets" / name)


def _about(kind: str, plan: Plan, settings: Any, data: dict[str, Any]) -> About:
    varied = ("dropout", "learning_rate", "seed")
    shared = {name: value for name, value in vars(settings).items() if name not in varied}
    return About(
        f"{kind} study",
        {"study": plan.name, "quick": plan.quick} | shared,
        data,
        defaults_of(settings),
        method=plan.method,
        request=functools.partial(request_for, kind, settings, data),
    )
