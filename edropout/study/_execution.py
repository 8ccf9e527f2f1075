"""Doing a study's runs, here or on an executor, until none is needed, and showing how far it is."""

import contextlib
import functools
import math
import os
import queue
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

import jax
from rich import progress
from rich.console import Console

from edropout._errors import InputError
from edropout.runs import FolderBusyError, Result, Trial
from edropout.study._design import Key

_Value = TypeVar("_Value")
_Execute = Callable[..., Result]
"""Does a trial. With `wait=True` it waits for a folder that is in use."""
_Needed = Callable[[], list[Key]]
_TrialFor = Callable[[Key], Trial]
_Finished = Iterator[tuple[Key, Trial, Result]]

_POLL_SECONDS, _REDRAW_SECONDS, _LOG_SECONDS = 0.25, 0.2, 20
_IMPORTED_BY = os.getpid()


class TrialError(InputError):
    """A training function raised, or yielded something malformed. The cause is chained."""


def call_on(executor: Executor | None, function: Callable[..., _Value], *arguments: Any) -> _Value:
    if executor is None:
        return function(*arguments)
    return executor.submit(_unless_deadlocked, function, *arguments).result()


def run_here(execute: _Execute, needed: _Needed, trial_for: _TrialFor) -> _Finished:
    """Do the runs that no other job is doing, and wait only when there are no others."""
    while keys := needed():
        # All tuning first: the final runs then go seed by seed, and soon give pairs to compare.
        keys = [key for key in keys if key.split == keys[0].split]
        all_were_busy = True
        for key in keys:
            trial = trial_for(key)
            with naming(trial):
                try:
                    result = execute(trial)
                except FolderBusyError:
                    continue
            all_were_busy = False
            yield key, trial, result
        if all_were_busy:
            trial = trial_for(keys[0])
            with naming(trial):
                result = execute(trial, wait=True)
            yield keys[0], trial, result


def run_on(
    executor: Executor, execute: _Execute, needed: _Needed, trial_for: _TrialFor
) -> _Finished:
    """Submit each run once it is known to be needed. Queues and retries are the executor's."""
    pending: dict[Any, tuple[Key, Trial]] = {}
    when_free = functools.partial(execute, wait=True)
    try:
        while keys := needed():
            submitted = {key for key, _ in pending.values()}
            for key in (key for key in keys if key not in submitted):
                with naming(trial := trial_for(key)):
                    pending[executor.submit(_unless_deadlocked, when_free, trial)] = key, trial
            tuning_left = Counter(k.arm for k, _ in pending.values() if k.split == "validation")
            # Asking what is needed takes a pass over all runs, so it waits until that can change.
            for job in _as_they_end(list(pending)):
                key, trial = pending.pop(job)
                with naming(trial):
                    result = job.result()
                yield key, trial, result
                if key.split == "validation":
                    tuning_left[key.arm] -= 1
                    if not tuning_left[key.arm]:
                        break
    finally:
        for job in pending:
            job.cancel()


def _as_they_end(jobs: list[Any]) -> Iterator[Any]:
    if all(isinstance(job, Future) for job in jobs):
        # `as_completed` would wait for ever for a future that the pool's shutdown has cancelled.
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for job in jobs:
            job.add_done_callback(ended.put)
        yield from (ended.get() for _ in jobs)
        return
    while jobs:  # submitit's jobs are no futures, and call nothing back
        if job := next((job for job in jobs if job.done()), None):
            jobs.remove(job)
            yield job
        else:
            time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def naming(trial: Trial) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        kept = " Finished runs are kept." if trial.folder else ""
        raise TrialError(f"The trial ({trial}) failed: {str(cause).rstrip('.')}.{kept}") from error


def _unless_deadlocked(function: Callable[..., _Value], *arguments: Any) -> _Value:
    if _was_forked_from_jax(os.getpid()):
        raise InputError(
            "The executor forked its workers after JAX had started, and JAX hangs in such a "
            "process. Use spawn: ProcessPoolExecutor(4, multiprocessing.get_context('spawn'))."
        )
    return function(*arguments)


@functools.cache  # a worker's first trial may start JAX itself
def _was_forked_from_jax(process: int) -> bool:
    """JAX does not say that it has started, but then it refuses another number of devices."""
    if process == _IMPORTED_BY:
        return False
    devices = jax.config.values["jax_num_cpu_devices"]
    try:
        jax.config.update("jax_num_cpu_devices", abs(devices) + 1)
    except RuntimeError:
        return True
    jax.config.update("jax_num_cpu_devices", devices)
    return False


@contextlib.contextmanager
def meter(label: str, *, shown: bool = True) -> Iterator[Callable[[int, int, str], None]]:
    """Show progress on stderr: a bar on a terminal, and elsewhere a line now and then.

    It yields a function of how many are done, how many there are, and a remark. It has no thread of
    its own, so that an executor may still fork.
    """
    # A notebook gets lines too, since a bar there needs ipywidgets.
    console = Console(stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[remark]}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
        speed_estimate_period=math.inf,  # a run may take hours
        redirect_stdout=sys.stdout.isatty(),
    )
    is_live = shown and console.is_terminal
    task, shown_at = bar.add_task(label, total=None, remark=""), time.monotonic()

    def show(done: int, total: int, remark: str) -> None:
        nonlocal shown_at
        is_first = bar.tasks[0].total is None
        bar.update(task, completed=done, total=total, remark=remark)
        waited = time.monotonic() - shown_at
        if is_live and (is_first or waited > _REDRAW_SECONDS):
            bar.refresh()
        elif shown and not is_live and waited > _LOG_SECONDS:
            left = bar.tasks[0].time_remaining
            parts = f"{done:,} of {total:,}", f"{duration(left)} left" if left else "", remark
            console.print(f"{label}: {', '.join(filter(None, parts))}", soft_wrap=True)
        else:
            return
        shown_at = time.monotonic()

    with bar if is_live else contextlib.nullcontext():
        yield show


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.{0 if seconds >= 10 else 1}f} seconds"
