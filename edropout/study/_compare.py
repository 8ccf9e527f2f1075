"""The protocol: tune every arm alike on validation data, then test it on paired seeds."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from edropout._arms import GENERAL_ARMS, NETWORK_ARMS, ArmDropout, Method
from edropout._errors import InputError
from edropout.runs import (
    Code,
    Line,
    OtherExperimentError,
    Result,
    Task,
    Trial,
    Version,
    as_task,
    ask_for_version,
    attending,
    code_of,
    execute,
    locked,
    request_of,
)
from edropout.study._design import Design, Key, Study, check_seeds, make_design, takes
from edropout.study._execution import call_on, meter, naming, run_here, run_on
from edropout.study._folder import StudyFolder
from edropout.study._report import Report, write_report
from edropout.study._tuning import CONTENDERS, SEEDS, tune
from edropout.study._verdicts import analyse

OnRun = Callable[[Trial, Result], object]


def compare(
    train: Task | Callable[[Trial], Iterable[Line]],
    *,
    arms: Iterable[str] | Mapping[str, Any] = (
        "none",
        "standard",
        "evolutional",
        "evolutional-odds",
    ),
    grid: Mapping[str, Iterable[Any]] | None = None,
    arm_settings: Mapping[str, Mapping[str, Any]] | None = None,
    seeds: int | Iterable[int] = 5,
    claims: Mapping[str, float] | None = None,
    margin: float = 0.01,
    out: str | os.PathLike[str] | None = None,
    version: str | int | None = None,
    executor: Executor | None = None,
    baseline: str = "standard",
    repeat_ties: bool = True,
    extend_grid: bool | Collection[str] = True,
    on_run: OnRun | None = None,
    progress: bool = True,
) -> Report:
    """Tune each arm on validation data, score it on the test set, and judge it against `baseline`.

    Args:
        train: A `Task`, such as `make_train` returns, or a function that runs one `Trial` in any
            framework. At each evaluation it yields a dict with `step` and `error`, where lower is
            better. Other keys are kept.
        arms: Names of built-in arms. Or a mapping from your own names to those, or to functions
            `(key, x, rate)`.
        grid: The values to try for each setting. Without `"rate"`, the layers of a model that
            `make_train` was given keep their own rates, and any other task's rate is 0.5.
        arm_settings: Values that an arm takes instead of the grid's, as in
            `{"standard": {"rate": 0.1}}`.
        seeds: The number of final runs of each arm, or their seeds.
        claims: Thresholds to judge each arm by, such as `{"better": 0.1, "faster": 0.5}` for over
            10% less error and over 50% fewer steps. `"comparable"` bounds the gain both ways.
        margin: A relative gain or loss below this counts as no difference.
        out: A folder for the runs and the report. The same call resumes it, and a call with more
            arms, grid values or seeds adds them. Without it nothing is written.
        version: A name for the present state of your code. Where `out` cannot tell whether the code
            is unchanged, the same name is your word that it is. A folder refuses any other name.
        executor: Any `concurrent.futures` executor. Its workers must see `out`.
        baseline: The arm that the others are judged against.
        repeat_ties: Whether near-ties in tuning are repeated on more seeds. A win that they leave
            in doubt is then also checked with the baseline at the same settings.
        extend_grid: Whether a pick at an edge extends the grid, for the step size, weight decay and
            rate. Or the names of the settings to extend.
        on_run: Called here with each trial and its `Result`, as they finish.
        progress: Whether to show the runs done and the time left, on stderr.

    Returns:
        The report. Print it, or let a notebook show it.

    Raises:
        InputError: If an argument is unusable, or `out` holds another experiment.
        TrialError: If `train` raises or yields something malformed.

    Examples:
        >>> import edropout
        >>> def train(trial):
        ...     floor = 0.1 if trial.arm == "evolutional" else 0.2
        ...     error = floor + abs(trial.settings["rate"] - 0.5) + trial.seed / 100
        ...     yield {"step": 100, "error": error}
        >>> report = edropout.study.compare(train, grid={"rate": (0.3, 0.5, 0.7)})
        >>> report.picks["standard"], report.rows()[2]["outcome"]
        ({'rate': 0.5}, 'better')
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must have a submit method, as a pool has. It is {executor!r}.")
    if on_run is not None and not takes(on_run, 2):
        raise InputError(f"on_run must be a function of (trial, result). It is {on_run!r}.")
    if not isinstance(version, str | int | None):
        raise InputError(f"version must be text or a whole number, such as 'v2', not {version!r}.")
    design, methods = make_design(
        arms,
        grid,
        arm_settings=arm_settings,
        claims=claims,
        margin=margin,
        baseline=baseline,
        repeat_ties=repeat_ties,
        extend_grid=extend_grid,
    )
    folder = None if out is None else Path(out).expanduser()
    (task := as_task(train)).start_afresh()

    def attempt() -> Report:
        comparison = Comparison(task, design, methods, check_seeds(seeds), folder, version)
        named = list(comparison.study.design.arms)
        # One arm alone is only tuned, and a folder may get a built-in baseline from another call.
        may_lack = [*GENERAL_ARMS] if folder or len(named) == 1 else []
        if baseline not in named + may_lack:
            raise InputError(f"baseline is {baseline!r}, but the arms are: {', '.join(named)}.")
        if progress and (announcement := _announcement(comparison)):
            print(announcement, file=sys.stderr, flush=True)
        return comparison.run(executor, on_run, progress=progress)

    try:
        return attempt()
    except OtherExperimentError:
        if not (folder and (kept := StudyFolder(folder).set_unfinished_aside())):
            raise
    print(f"What the unfinished runs had written is now in {kept}.", file=sys.stderr, flush=True)
    return attempt()


class RunsLeft(NamedTuple):
    """An arm's runs that are sure to come, and the most that repeating its near-ties may add."""

    tuning: int
    final: int
    repeats: int


@dataclass
class Comparison:
    """A task under a design. `methods` are the arms that this call runs. A folder may have more.

    Making one reads the folder, and refuses it if it holds another study. Only `run` changes it.
    """

    task: Task
    design: Design
    methods: Mapping[str, Method]
    seeds: Sequence[int]
    out: Path | None = None
    version: Version = None
    report_type: Callable[[Study], Report] = Report

    def __post_init__(self) -> None:
        task, design = self.task, replace(self.design, own_rates=self.task.has_own_rates)
        self._wanted = Study(design, task.identity, task.metrics, task.wording, self.version)
        self.study = replace(self._wanted, results={})
        self._checked: set[Key] = set()  # the runs that are known to be of this call's code
        # Absolute, because a worker may start in another folder.
        self._folder = self.out and StudyFolder(self.out.expanduser().absolute())
        if self._folder and self._folder.path.exists():
            with locked(self._folder.path, wait=True):
                self.study = self._folder.joined(self._wanted)

    def runs_left(self) -> dict[str, RunsLeft]:
        self._tune()
        left = {}
        for arm, tuning in self._tunings.items():
            first_round = any(key.seed == SEEDS[0] for key in tuning.missing)
            contenders = min(len(tuning.tried) + len(tuning.missing), CONTENDERS)
            may_repeat = self.study.design.repeat_ties and first_round
            left[arm] = RunsLeft(
                len(tuning.missing),
                len(self.seeds) if tuning.pick is None else len(self._missing_finals([arm])),
                contenders * (len(SEEDS) - 1) if may_repeat else 0,
            )
        return left

    def run(self, executor: Executor | None, on_run: OnRun | None, *, progress: bool) -> Report:
        """Do every run that is needed, and report on the whole study."""
        if not (folder := self._folder):
            if type(self.task).program_hashes is not Task.program_hashes:
                self._codes_of(self._to_rehearse(), executor)
            self._do_the_runs(executor, on_run, progress)
            return self.report_type(self.study)
        with contextlib.ExitStack() as presence:
            self._claim(folder, executor, presence)
            self._do_the_runs(executor, on_run, progress)
            for key in self.study.started:  # a pick that has come back finds its runs moved aside
                if key.split == "test" and key.arm in self.methods:
                    folder.place(self.study.design, key, self._tunings[key.arm].pick)
            known = self.study.results
            # Other jobs may have added runs, or dropped values of the grid that had none yet.
            self._claim(folder, executor, presence)
            return write_report(folder.path, known=known, report_type=self.report_type)

    def _do_the_runs(self, executor: Executor | None, on_run: OnRun | None, progress: bool) -> None:
        done = total = 0

        def needed() -> list[Key]:
            nonlocal total
            sure, keys = sum(n.tuning + n.final for n in self.runs_left().values()), self._needed()
            total = done + max(sure, len(keys))
            show(done, total, "")
            return keys

        do = functools.partial(execute, self.task, version=self.version)
        schedule = functools.partial(run_on, executor) if executor else run_here
        with meter("Runs", shown=progress) as show:
            for key, trial, result in schedule(do, needed, self._placed_trial):
                self.study.results[key] = result
                self._checked.add(key)
                if on_run:
                    on_run(trial, result)
                done += 1
                show(done, total, "")

    def _needed(self) -> list[Key]:
        """The runs that the protocol asks for next."""
        self._tune()
        # 1 to 3. Tune, widen the grid, and repeat near-ties.
        keys = [key for tuning in self._tunings.values() for key in tuning.missing]
        # 4. Score each arm that has a pick.
        keys += self._missing_finals(list(self.methods))
        if keys or self.study.design.baseline not in self.methods:
            return keys
        # 5. Check each win with the baseline at the winner's settings.
        arms = analyse(self.study).values()
        verdicts = [each for arm in arms for each in (arm.outcome, *arm.verdicts.values()) if each]
        return list(dict.fromkeys(key for verdict in verdicts for key in verdict.waits_for))

    def _to_rehearse(self) -> list[Key]:
        """Runs to trace beforehand, so that a fault in a late arm or the test data costs none."""
        first = self.seeds[:1]
        keys = [key for key in self._needed() if key.seed in (SEEDS[0], *first)]
        return keys + [key._replace(split="test", seed=seed) for key in keys[:1] for seed in first]

    def _tune(self) -> None:
        design, results = self.study.design, self.study.results
        self._tunings = {arm: tune(design, arm, results) for arm in self.methods}

    def _missing_finals(self, arms: Sequence[str]) -> list[Key]:
        picks = {arm: self._tunings[arm].pick for arm in arms}
        finals = (
            Key(arm, "test", seed, pick)
            for seed in self.seeds
            for arm, pick in picks.items()
            if pick is not None
        )
        return [key for key in finals if key not in self.study.results]

    def _claim(
        self, folder: StudyFolder, executor: Executor | None, presence: contextlib.ExitStack
    ) -> None:
        """Join the folder, unless any of its runs is of other code, and attend it from then on."""
        codes: dict[Key, Code] = {}
        while True:
            with locked(folder.path, wait=True):
                self.study = folder.joined(self._wanted)
                begun = {key.arm for key in self.study.started | self._checked}
                firsts = {key.arm: key for key in self._needed()[::-1] if key.arm not in begun}
                unchecked = (self.study.started - self._checked) | {
                    *firsts.values(),
                    *self._to_rehearse(),
                }
                if not (unknown := sorted(unchecked - codes.keys(), key=str)):
                    requests = {k: request_of(self.task, self._trial(k)) for k in firsts.values()}
                    folder.claim(self.study, codes, requests)
                    self._checked |= self.study.started
                    presence.enter_context(attending(folder.path))
                    return
            # Without the lock, since a worker may be long in coming. Then we look again.
            codes |= self._codes_of(unknown, executor)

    def _codes_of(self, keys: Sequence[Key], executor: Executor | None) -> dict[Key, Code]:
        """On a worker, so that this process leaves JAX and the accelerator alone."""
        found = call_on(executor, _codes_of, self.task, [*map(self._trial, keys)], self.version)
        codes = dict(zip(keys, found, strict=True))
        # What a stand-in would run says nothing of a function that this call was not given.
        for key in [key for key in keys if codes[key].hashes and not self._method(key.arm)]:
            if self.out and codes[key].version is None:
                why = f"some are of the arm {key.arm!r}, whose function this call does not pass"
                ask_for_version(self.out, why, self.study.version)
            codes[key] = Code(codes[key].version, {})
        return codes

    def _method(self, arm: str) -> Method | None:
        built_in = GENERAL_ARMS | NETWORK_ARMS
        return self.methods.get(arm) or built_in.get(self.study.design.methods.get(arm) or "")

    def _trial(self, key: Key) -> Trial:
        method = self._method(key.arm) or GENERAL_ARMS["standard"]
        dropout = ArmDropout(method, dict(key.point).get("rate", 0.0))
        return Trial(key.arm, key.seed, self.study.design.settings(key.point), key.split, dropout)

    def _placed_trial(self, key: Key) -> Trial:
        if not self._folder:
            return self._trial(key)
        folder = self._folder.place(self.study.design, key, self._tunings[key.arm].pick)
        return replace(self._trial(key), folder=folder)


def _codes_of(task: Task, trials: Sequence[Trial], version: Version) -> list[Code]:
    codes = []
    for trial in trials:
        with naming(trial):
            codes.append(code_of(task, trial, version))
    return codes


def _announcement(comparison: Comparison) -> str:
    left = comparison.runs_left().values()
    if not (sure := sum(runs.tuning + runs.final for runs in left)):
        return ""
    text = f"{sure} run{'s' * (sure > 1)} to do."
    if repeats := sum(runs.repeats for runs in left):
        text += f" Tuning may add up to {repeats} to repeat near-ties."
    if comparison.design.extend and any(runs.tuning for runs in left):
        text += " A pick at an edge of the grid adds more."
    return text
