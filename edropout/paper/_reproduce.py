"""Running a plan: the rule picks step sizes, the plan becomes plain arms, and the engine runs."""

import functools
import heapq
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edropout import linear, study
from edropout._errors import InputError
from edropout.data import find_sparse_sets, read_libsvm
from edropout.paper._cost import cost_of
from edropout.paper._plans import MATCHED, PaperPlan, Plan, StepSizes, Variant
from edropout.paper._reports import CLAIMS, is_the_papers_case, report_for, wording_for
from edropout.paper._rule import RULE_FOLDER, RuleReport, rule_comparison
from edropout.paper._studies import BY_LABEL
from edropout.runs import NOISE, Result, Trial, stored_setting
from edropout.study import Comparison, Key, Report, Study
from edropout.training import LinearSettings, LinearTask, NetworkTask, Settings, Watch, images_for

_MAX_MATCHED_RATE = 0.999
_REPORT_SECONDS = 15  # runs shorter than this would spend their time on plots


class Outlook(NamedTuple):
    """What is left to do. Near-ties, or the rule's picks, may add up to `more` runs."""

    runs: int
    seconds: float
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
        self._rule = rule_comparison(self.plan, self.task, self.out)
        self._resolve(RuleReport(self._rule.study).step_sizes if self._rule else {})
        self.design = self._study.study.design
        self.task.wording = wording_for(self.task.identity, self.design, self.plan.method)

    def _resolve(self, picks: StepSizes) -> None:
        self._picks, self._arms = picks, self.plan.resolved(picks)
        self._study = self._comparison(self._arms)
        if MATCHED in self._arms and (noise := self._noise_of_method(self._study.study)):
            rate = round(min(max(1 - 1 / noise, 0.0), _MAX_MATCHED_RATE), 3)
            self._arms[MATCHED] = Variant("standard", {"rate": rate})
            self._study = self._comparison(self._arms)

    def outlook(self, executor: Executor | None, jobs: int) -> Outlook:
        """Time a few steps, on a worker if there are workers, and count the runs that are left."""
        plan, left = self.plan, self._study.runs_left()
        for_the_rule = sum(n.tuning for n in self._rule.runs_left().values()) if self._rule else 0
        if not (count := for_the_rule + sum(n.tuning + n.final for n in left.values())):
            return Outlook(0, 0, 0, 0)
        timed = functools.partial(cost_of, self.task, str(plan.variant(plan.method).method))
        cost = executor.submit(timed).result() if executor else timed()

        def seconds(settings: Mapping[str, Any], step_size: float | str = 0) -> float:
            steps, tries_the_grid = self.task.settings.steps, step_size == "paper"
            fits = 1 + tries_the_grid * len(linear.PAPERS_LEARNING_RATES)
            return cost.final * fits * (settings.get("steps", steps) / steps if steps else 1)

        tuning = [cost.tuning] * sum(n.tuning for n in left.values())
        if self._rule:
            tuning += [seconds(self._rule.task.identity.settings)] * for_the_rule
        finals = [
            seconds(own, own.get("learning_rate", plan.learning_rates[0]))
            for arm, (_, own, _) in self._arms.items()
            for _ in range(left[arm].final)
        ]
        compiling = cost.compiling * sum(map(any, left.values()))
        more = [cost.tuning] * sum(runs.repeats for runs in left.values())
        # Until its pick is known, an arm may be counted as another.
        unsure = (a for a in plan.arms if plan.variant(a).step_size_of not in self._picks)
        more += [cost.final] * sum(arm not in self._arms for arm in unsure) * len(plan.seeds)
        sure = compiling + _on_workers(tuning, jobs) + _on_workers(finals, jobs)
        return Outlook(count, sure, len(more), _on_workers(more, jobs))

    def run(self, executor: Executor | None, on_run: study.OnRun, *, progress: bool) -> Report:
        plan, written = self.plan, time.monotonic()

        def and_report(trial: Trial, result: Result) -> None:
            nonlocal written
            on_run(trial, result)
            if time.monotonic() - written > _REPORT_SECONDS:
                study.write_report(self.out, report_type=self._study.report_type)
                written = time.monotonic()

        if self._rule:
            found = self._rule.run(executor, on_run, progress=progress)
            self._picks = RuleReport(found.study).step_sizes
        if MATCHED in plan.arms and self._noise_of_method(self._study.study) is None:
            arms = plan.resolved(self._picks) | {plan.method: plan.variant(plan.method)}
            del arms[MATCHED]
            self._comparison(arms, first_only=True).run(executor, and_report, progress=progress)
        self._resolve(self._picks)
        return self._study.run(executor, and_report, progress=progress)

    def _noise_of_method(self, runs: Study) -> float | None:
        """In its first run at its pick, which every job agrees on. None if that is still to do."""
        arm = Report(runs).arms.get(self.plan.method)
        if arm is None or arm.tuning.pick is None:
            return None
        first = Key(arm.name, "validation", 0, arm.tuning.pick)
        if not (run := runs.results.get(first) or arm.finals.get(0)):
            return None
        return statistics.fmean(line[NOISE.key] for line in run.metrics) if run.metrics else 0.0

    def _comparison(self, arms: Mapping[str, Variant], *, first_only: bool = False) -> Comparison:
        plan, built_in = self.plan, self.task.arms
        papers = plan.paper_claims or is_the_papers_case(self.task.identity)
        design, methods = study.make_design(
            {arm: own if callable(own) else built_in[own] for arm, (own, _, _) in arms.items()},
            {"learning_rate": plan.learning_rates, "rate": plan.rates or (plan.settings.rate,)},
            arm_settings={arm: variant.settings for arm, variant in arms.items()},
            claims=CLAIMS if papers else None,
            baseline=plan.baseline,
            repeat_ties=plan.repeat_ties,
            extend_grid=plan.extend_grid,
        )
        if first_only:
            methods = {plan.method: methods[plan.method]}
        seeds, report = [0] if first_only else plan.seeds, functools.partial(report_for, self.out)
        return Comparison(self.task, design, methods, seeds, self.out, report_type=report)


def _on_workers(runs: Sequence[float], jobs: int) -> float:
    """How long runs of these lengths take, if the longest is always the next to start."""
    busy = [0.0] * jobs
    for seconds in sorted(runs, reverse=True):
        heapq.heapreplace(busy, busy[0] + seconds)
    return max(busy)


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
    labels, stored = plan.labels, BY_LABEL.get(stored_setting(out, "study"))
    if stored and stored.name == plan.name and type(stored) is not type(plan):
        held = "the paper's study. Omit" if isinstance(stored, PaperPlan) else "a tuned study. Add"
        raise InputError(f"{out} holds {held} --tuned, or choose another --out.")
    if isinstance(plan.settings, Settings):
        begun = out if stored else out / RULE_FOLDER  # the rule runs before the study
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
    for name, (train, test) in sets.items():
        # The paper's 800,000 steps leave no gap between training and test error on RCV1, so it
        # must have trained on the large file, which LIBSVM calls the test set.
        if isinstance(plan, PaperPlan) and test and test.name.startswith("rcv1_test.binary"):
            train, test = test, train
        rows = read_libsvm(train, test)
        own = plan.on_sparse_set(rows.name)
        assert isinstance(own.settings, LinearSettings)
        yield Reproduction(own, LinearTask(own.settings, rows, labels), out / "sets" / name)
