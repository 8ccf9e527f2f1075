"""Running a plan: the main arms first, and then the others."""

import functools
import heapq
import statistics
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edropout import study
from edropout._errors import InputError
from edropout.data import find_sparse_sets, read_libsvm
from edropout.paper._cost import cost_of
from edropout.paper._plans import AS_PUBLISHED, BY_THE_RULE, MATCHED, Plan
from edropout.paper._reports import CLAIMS, is_the_papers_case, report_type_for, wording_for
from edropout.paper._rule import RULE_FOLDER, RuleReport, rule_comparison
from edropout.runs import NOISE, Result, Trial, stored_setting
from edropout.study import Comparison, Key, Report
from edropout.training import LinearTask, NetworkTask, Settings, Watch, images_for

_MAX_MATCHED_RATE = 0.999
_REPORT_SECONDS = 15  # runs shorter than this would spend their time on plots


class Outlook(NamedTuple):
    """What is left to do. Near-ties, or the paper's rule, may add up to `more` runs."""

    runs: int
    seconds: float
    seconds_to_verdict: float
    more: int
    more_seconds: float


@dataclass
class Reproduction:
    """A plan on one data set, in one folder. Whatever has finished there is not run again."""

    plan: Plan
    task: NetworkTask | LinearTask
    out: Path

    def __post_init__(self) -> None:
        """Check an old folder at once, and learn the design that it has grown to."""
        plan, rate = self.plan, self.plan.settings.rate
        if MATCHED in plan.arms and (self.out / "study.json").exists():
            rate = float(study.StudyFolder(self.out).described().design.arms.get(MATCHED, rate))
        self._matched_rate = rate
        self._report_type = report_type_for(self.task.identity, self.out)
        self._rule = None
        if isinstance(self.task, NetworkTask) and _need_the_rule(plan.arms):
            self._rule = rule_comparison(plan, self.task, self.out)
        self._step_sizes = RuleReport(self._rule.study).step_sizes if self._rule else {}
        self._begun: set[str] = set()
        self._whole = self._comparison(plan.arms)
        self._begun = {key.arm for key in self._whole.study.started}
        self.design = self._whole.study.design
        self.task.wording = wording_for(self.task.identity, self.design, plan.method)

    def outlook(self, executor: Executor | None, jobs: int) -> Outlook:
        """Time a few steps, on a worker if there are workers, and count the runs that are left."""
        plan, left = self.plan, self._whole.runs_left()
        for_the_rule = sum(n.tuning for n in self._rule.runs_left().values()) if self._rule else 0
        if not (count := for_the_rule + sum(n.tuning + n.final for n in left.values())):
            return Outlook(0, 0, 0, 0, 0)
        timed = functools.partial(cost_of, self.task, plan.variant(plan.method).method)
        cost = executor.submit(timed).result() if executor else timed()

        def length(settings: Mapping[str, Any]) -> float:
            steps = self.task.identity.settings.get("steps", 1)
            return settings.get("steps", steps) / steps

        def seconds(arms: Collection[str]) -> float:
            runs = {arm: left[arm] for arm in arms if any(left.get(arm, ()))}
            tuning = [cost.tuning] * sum(n.tuning for n in runs.values())
            if self._rule and _need_the_rule(arms):
                tuning += [cost.final * length(self._rule.task.identity.settings)] * for_the_rule
            finals = [
                cost.final * length(plan.variant(arm).settings)
                for arm, n in runs.items()
                for _ in range(n.final)
            ]
            training = _on_workers(tuning, jobs) + _on_workers(finals, jobs)
            return len(runs) * cost.compiling + training

        more = [cost.tuning] * sum(runs.repeats for runs in left.values())
        if for_the_rule:
            may_move = sum(self._stand_in(arm) != arm for arm in plan.arms)
            more += [cost.final] * may_move * len(plan.seeds)
        first = seconds(plan.main_arms)
        rest = seconds([arm for arm in plan.arms if arm not in plan.main_arms])
        return Outlook(count, first + rest, first, len(more), _on_workers(more, jobs))

    def run(
        self,
        executor: Executor | None,
        on_run: study.OnRun,
        on_verdict: Callable[[Report], object],
        *,
        progress: bool,
    ) -> Report:
        """`on_verdict` gets the report on the main arms, if others are to follow."""
        plan, written = self.plan, time.monotonic()

        def and_report(trial: Trial, result: Result) -> None:
            nonlocal written
            on_run(trial, result)
            if time.monotonic() - written > _REPORT_SECONDS:
                study.write_report(self.out, report_type=self._report_type)
                written = time.monotonic()

        def run(arms: Sequence[str], seeds: Sequence[int] | None = None) -> Report:
            if self._rule and _need_the_rule(arms):
                found = self._rule.run(executor, on_run, progress=progress)
                self._rule, self._step_sizes = None, RuleReport(found.study).step_sizes
            return self._comparison(arms, seeds).run(executor, and_report, progress=progress)

        report = None
        if plan.main_arms and set(plan.arms) - set(plan.main_arms):
            on_verdict(report := run(plan.main_arms))
        if MATCHED in plan.arms:
            if report is None or (noise := self._noise_of_method(report)) is None:
                noise = self._noise_of_method(run([plan.method], seeds=[0]))
            # If the method diverged at once, there is no noise to match.
            self._matched_rate = _rate_with_noise(noise) if noise else plan.settings.rate
        return run(plan.arms)

    def _noise_of_method(self, report: Report) -> float | None:
        """In its first run at its pick, which every job agrees on. None if that is still to do."""
        arm = report.arms.get(self.plan.method)
        if arm is None or arm.tuning.pick is None:
            return None
        first = Key(arm.name, "validation", 0, arm.tuning.pick)
        if not (run := report.study.results.get(first) or arm.finals.get(0)):
            return None
        return statistics.fmean(line[NOISE.key] for line in run.metrics) if run.metrics else 0.0

    def _own_settings(self, arm: str) -> Mapping[str, Any]:
        if arm == MATCHED:
            return {"rate": self._matched_rate}
        if arm in BY_THE_RULE and self._step_sizes:
            return {"learning_rate": self._step_sizes[BY_THE_RULE[arm]]}
        return self.plan.variant(arm).settings

    def _stand_in(self, arm: str) -> str:
        """Until the rule has picked, it is taken to pick the study's usual step size."""
        if method := BY_THE_RULE.get(arm):
            size = self._step_sizes.get(method, self.plan.learning_rates[0])
            return self.plan.arm_at(method, size)
        return arm

    def _comparison(self, arms: Sequence[str], seeds: Sequence[int] | None = None) -> Comparison:
        """It runs these arms. Its design also has those whose runs are already in the folder."""
        plan = self.plan
        papers = plan.paper_claims or is_the_papers_case(self.task.identity)
        arms = list(dict.fromkeys(map(self._stand_in, arms)))
        named = [*arms, *(arm for arm in plan.arms if arm in self._begun and arm not in arms)]
        own_settings = {arm: self._own_settings(arm) for arm in named}
        design, methods = study.make_design(
            {arm: self.task.arms[plan.variant(arm).method] for arm in named},
            {"learning_rate": plan.learning_rates, "rate": plan.rates or (plan.settings.rate,)},
            arm_settings=own_settings,
            claims=CLAIMS if papers else None,
            baseline=plan.baseline,
            repeat_ties=plan.repeat_ties,
            extend_grid=plan.extend_grid,
        )
        to_run = {arm: methods[arm] for arm in arms}
        return Comparison(
            self.task, design, to_run, seeds or plan.seeds, self.out, report_type=self._report_type
        )


def _need_the_rule(arms: Collection[str]) -> bool:
    return any(arm in BY_THE_RULE for arm in arms)


def _on_workers(runs: Sequence[float], jobs: int) -> float:
    """How long runs of these lengths take, if the longest is always the next to start."""
    busy = [0.0] * jobs
    for seconds in sorted(runs, reverse=True):
        heapq.heapreplace(busy, busy[0] + seconds)
    return max(busy)


def _rate_with_noise(noise: float) -> float:
    """The rate at which standard dropout is that noisy."""
    return round(min(max(1 - 1 / noise, 0.0), _MAX_MATCHED_RATE), 3)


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
    labels, stored = plan.labels, stored_setting(out, "study")
    if plan.as_published and stored == plan.name.removesuffix(AS_PUBLISHED):
        raise InputError(f"{out} holds a tuned study. Add --tuned, or choose another --out.")
    if stored == plan.name + AS_PUBLISHED:
        raise InputError(f"{out} holds the paper's study. Omit --tuned, or choose another --out.")
    if isinstance(plan.settings, Settings):
        begun = out if stored else out / RULE_FOLDER  # the rule may run before the study
        settings = plan.settings.on_this_device(stored_setting(begun, "dtype"))
        images = images_for(settings, data_dir, begun)
        task = NetworkTask(
            settings, images, labels, watch=watch, checkpoint_seconds=checkpoint_seconds
        )
        yield Reproduction(plan, task, out)
        return
    sets = find_sparse_sets(data_dir)
    if claim:
        study.claim_collection(out, labels)
    for name, files in sets.items():
        rows = read_libsvm(*files)
        yield Reproduction(plan, LinearTask(plan.settings, rows, labels), out / "sets" / name)
