"""Doing a study's runs, here or on an executor, until none is needed."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple

from edropout._errors import InputError
from edropout.runs import FolderBusyError, Line, Request, Result, RunFolder, Trial, follow
from edropout.study._design import Key

Train = Callable[[Trial], Iterable[Line]]

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.25


class TrialError(InputError):
    """A training function raised, or yielded something malformed. The cause is chained."""


class Job(NamedTuple):
    """One run, ready to be sent to a worker."""

    train: Train
    trial: Trial
    request: Request


def run_job(job: Job, wait: bool = True) -> Result:
    """Under its folder's lock, so that a run that is sent twice is done once."""
    train, trial, request = job
    if trial.folder is None:
        return follow(request, train(trial), trial.facts)
    folder = RunFolder(trial.folder)
    with folder.claim(request, wait=wait):
        return folder.result() or folder.record(request, train(trial), trial.facts)


def run_here(
    needed: Callable[[], list[Key]], job_for: Callable[[Key], Job]
) -> Iterator[tuple[Key, Job, Result]]:
    """Do the runs that no other job is doing, and wait only when there are no others."""
    wait = False
    while keys := needed():
        # All tuning first: the final runs then go seed by seed, and soon give pairs to compare.
        keys = [key for key in keys if key.split == keys[0].split]
        wait, waiting = True, wait
        for key in keys[:1] if waiting else keys:
            job = job_for(key)
            with contextlib.suppress(FolderBusyError):
                with _naming(job.trial, unless=() if waiting else (FolderBusyError,)):
                    result = run_job(job, waiting)
                wait = False
                yield key, job, result


def run_on(
    executor: Executor, needed: Callable[[], list[Key]], job_for: Callable[[Key], Job]
) -> Iterator[tuple[Key, Job, Result]]:
    """Submit each run once it is known to be needed. Queues and retries are the executor's."""
    running: dict[Key, tuple[Job, Any]] = {}
    try:
        while keys := needed():
            for key in keys:
                if key not in running:
                    job = job_for(key)
                    with _naming(job.trial):
                        running[key] = job, executor.submit(run_job, job)
            # Polled, because submitit's jobs are no futures that one could wait for together.
            pause = _SHORTEST_PAUSE
            while not (done := [key for key, (_, future) in running.items() if future.done()]):
                time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
            for key in done:
                job, future = running.pop(key)
                with _naming(job.trial):
                    result = future.result()
                yield key, job, result
    finally:
        for _, future in running.values():
            future.cancel()


@contextlib.contextmanager
def _naming(trial: Trial, unless: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    try:
        yield
    except unless:
        raise
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        kept = "Finished runs are kept, and the same call resumes."
        hint = kept if trial.folder else "With out=, finished runs would be kept."
        raise TrialError(f"The trial ({trial}) failed: {str(cause).rstrip('.')}. {hint}") from error
