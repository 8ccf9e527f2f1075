"""The protocol: tune every arm alike on validation data, then test it on paired seeds."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from edropout._dropout import Dropout
from edropout._errors import InputError
from edropout.runs import About, Request, Result, Trial
from edropout.study import _design
from edropout.study._analysis import Study, analyse
from edropout.study._design import CLAIMS, Design, Key
from edropout.study._execution import Job, Train, run_here, run_on
from edropout.study._folder import StudyFolder
from edropout.study._output import write_report
from edropout.study._report import Report
from edropout.study._tuning import CONTENDERS, SEEDS, tune

OnRun = Callable[[Trial, Result], object]


def compare(
    train: Train,
    *,
    arms: Iterable[str] | Mapping[str, Any] = ("none", "standard", "evolutional"),
    grid: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | Iterable[int] = 5,
    claims: Mapping[str, float] = CLAIMS,
    out: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    baseline: str = "standard",
    repeat_ties: bool = True,
    extend_grid: bool | Collection[str] = True,
    on_run: OnRun | None = None,
) -> Report:
    """Tune each arm on validation data, score it on the test set, and judge it against `baseline`.

    Args:
        train: does one `Trial`, in any framework. At each evaluation it yields a dict with `step`
            and `error` (lower is better); `loss` and other keys are kept.
        arms: names of built-in arms, or a mapping from names to those or to functions
            `(key, x, rate)`.
        grid: the values to try for each setting. Without `"rate"`, the dropout rate is 0.5.
        seeds: the number of final runs of each arm, or their seeds.
        claims: the relative gain to be exceeded, in error (`"better"`) and in steps (`"faster"`).
        out: a folder for the runs and the report. The same call resumes it, and a call with more
            arms, grid points or seeds adds them. Without it nothing is written.
        executor: any `concurrent.futures` executor. Its workers must see `out`.
        baseline: the arm that the others are judged against.
        repeat_ties: whether near-ties in tuning are repeated on more seeds, and a win that they
            leave in doubt is checked with the baseline at the same settings.
        extend_grid: whether a pick at an edge extends the grid, for the step size, weight decay and
            rate; or the names of the settings to extend.
        on_run: called here with each trial and its result, as they finish.

    Raises:
        TrialError: if `train` raises or yields something malformed. It is a `ValueError`.

    Example:
        >>> import edropout
        >>> def train(trial):
        ...     floor = 0.1 if trial.arm == "evolutional" else 0.2
        ...     error = floor + abs(trial.settings["rate"] - 0.5) + trial.seed % 3 / 100
        ...     yield {"step": 100, "error": error}
        >>> report = edropout.study.compare(train, grid={"rate": (0.3, 0.5, 0.7)})
        >>> report.picks["standard"], report.verdicts["evolutional"]["better"]
        ({'rate': 0.5}, 'supported')
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be one such as ProcessPoolExecutor(4), not {executor!r}.")
    work = _Work(train, arms, grid, seeds, claims, out, baseline, repeat_ties, extend_grid)
    work.open(write=True)
    steps = work.needed, work.job_for
    for key, job, result in run_on(executor, *steps) if executor else run_here(*steps):
        work.study.results[key] = result
        if on_run:
            on_run(job.trial, result)
    return work.report()


class RunsLeft(NamedTuple):
    """An arm's runs that are sure to come, and the most that repeating its near-ties may add."""

    tuning: int
    final: int
    repeats: int


def runs_left(train: Train, **arguments: Any) -> tuple[Design, dict[str, RunsLeft]]:
    """What `compare` would do with these arguments, all of them given. Nothing is written."""
    work = _Work(train, **arguments)
    work.open(write=False)
    design, results, left = work.study.design, work.study.results, {}
    for arm in work.methods:
        tuning = tune(design, arm, results)
        finals = [Key(arm, "test", seed, tuning.pick or ()) for seed in work.seeds]
        may_repeat = design.repeat_ties and any(key.seed == SEEDS[0] for key in tuning.missing)
        points = min(len(tuning.tried) + len(tuning.missing), CONTENDERS)
        left[arm] = RunsLeft(
            len(tuning.missing),
            sum(tuning.pick is None or key not in results for key in finals),
            may_repeat * points * (len(SEEDS) - 1),
        )
    return design, left


class _Work:
    """One call's part in a study."""

    def __init__(
        self,
        train: Train,
        arms: Any,
        grid: Any,
        seeds: Any,
        claims: Any,
        out: str | os.PathLike[str] | None,
        baseline: str,
        repeat_ties: bool,
        extend_grid: bool | Collection[str],
    ) -> None:
        if not callable(train):
            raise InputError(f"train must be a function of a trial, not {type(train).__name__}.")
        self.train, self.methods = train, _design.check_arms(arms)
        self.seeds = _design.check_seeds(seeds)
        grid = _design.check_grid({} if grid is None else grid)
        design = Design(
            {name: _design.rate_of(method) for name, method in self.methods.items()},
            grid,
            _design.check_claims(claims),
            baseline,
            bool(repeat_ties),
            _design.check_extension(extend_grid, grid),
        )
        about = getattr(train, "about", None)
        self.study = Study(about if isinstance(about, About) else About(), design)
        # Absolute, because a worker may start in another folder.
        self.folder = None if out is None else StudyFolder(Path(out).expanduser().absolute())

    def open(self, *, write: bool) -> None:
        if self.folder:
            self.study = self.folder.open(self.study, write=write)

    def needed(self) -> list[Key]:
        """Tuning runs, the final runs of arms that have a pick, and last the checks of any win."""
        tunings = {arm: tune(self.study.design, arm, self.study.results) for arm in self.methods}
        finals = (
            Key(arm, "test", seed, tuning.pick)
            for seed in self.seeds
            for arm, tuning in tunings.items()
            if tuning.pick is not None
        )
        missing = [key for tuning in tunings.values() for key in tuning.missing]
        missing += [key for key in finals if key not in self.study.results]
        if missing or self.study.design.baseline not in self.methods:
            return missing
        checks = (key for arm in analyse(self.study).values() for key in arm.checks)
        return list(dict.fromkeys(checks))

    def job_for(self, key: Key) -> Job:
        about, method, point = self.study.about, self.methods[key.arm], dict(key.point)
        trial = Trial(
            key.arm,
            key.seed,
            self.study.design.settings(key.point),
            key.split,
            method if isinstance(method, Dropout) else Dropout(method, point.get("rate", 0.0)),
            self.folder.place(self.study, key) if self.folder else None,
        )
        if about.request:
            return Job(self.train, trial, about.request(trial))
        own = {"dropout": key.arm, "seed": key.seed, "split": key.split}
        return Job(
            self.train, trial, Request("custom", {**about.settings, **point, **own}, about.data)
        )

    def report(self) -> Report:
        if not self.folder:
            return Report(self.study)
        for key in self.study.started:  # a pick that has come back finds its runs moved aside
            if key.split == "test" and key.arm in self.methods:
                self.folder.place(self.study, key)
        mine = self.study.results
        return write_report(
            self.folder.path, lambda study: replace(study, results=study.results | mine)
        )
