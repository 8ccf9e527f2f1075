"""Doing a study's runs, here or on an executor, until none is needed."""

import contextlib
import queue
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from edropout._errors import InputError
from edropout.runs import FolderBusyError, Result, Task, Trial, execute
from edropout.study._design import Key
from edropout.study._forks import unless_deadlocked

_Value = TypeVar("_Value")
_Needed = Callable[[], list[Key]]
_TrialFor = Callable[[Key], Trial]
_Finished = Iterator[tuple[Key, Trial, Result]]

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.25


class TrialError(InputError):
    """A training function raised, or yielded something malformed. The cause is chained."""


def call_on(executor: Executor | None, function: Callable[..., _Value], *arguments: Any) -> _Value:
    if executor is None:
        return function(*arguments)
    return executor.submit(unless_deadlocked, function, *arguments).result()


def run_here(task: Task, needed: _Needed, trial_for: _TrialFor) -> _Finished:
    """Do the runs that no other job is doing, and wait only when there are no others."""
    while keys := needed():
        # All tuning first: the final runs then go seed by seed, and soon give pairs to compare.
        keys = [key for key in keys if key.split == keys[0].split]
        all_were_busy = True
        for key in keys:
            trial = trial_for(key)
            with _naming(trial):
                try:
                    result = execute(task, trial)
                except FolderBusyError:
                    continue
            all_were_busy = False
            yield key, trial, result
        if all_were_busy:
            trial = trial_for(keys[0])
            with _naming(trial):
                result = _execute_when_free(task, trial)
            yield keys[0], trial, result


def run_on(
    executor: Executor, task: Task, needed: _Needed, trial_for: _TrialFor, tick: Callable[[], None]
) -> _Finished:
    """Submit each run once it is known to be needed. Queues and retries are the executor's."""
    pending = _Pending()
    tuning_left: Counter[str] = Counter()
    try:
        while keys := needed():
            for key in keys:
                if key not in pending.runs:
                    trial = trial_for(key)
                    with _naming(trial):
                        future = executor.submit(unless_deadlocked, _execute_when_free, task, trial)
                    pending.add(key, trial, future)
                    tuning_left[key.arm] += key.split == "validation"
            # Asking what is needed takes a pass over all runs, so it waits until that can change.
            while pending.runs:
                key, trial, future = pending.next_done(tick)
                with _naming(trial):
                    result = future.result()
                yield key, trial, result
                if key.split == "validation":
                    tuning_left[key.arm] -= 1
                    if not tuning_left[key.arm]:
                        break
    finally:
        for _, future in pending.runs.values():
            future.cancel()


class _Pending:
    """The runs that were submitted and have not been collected."""

    def __init__(self) -> None:
        self.runs: dict[Key, tuple[Trial, Any]] = {}
        self._done: queue.SimpleQueue[Key] = queue.SimpleQueue()
        self._polled: dict[Key, Any] = {}  # submitit's jobs are no futures, and call nothing back

    def add(self, key: Key, trial: Trial, future: Any) -> None:
        self.runs[key] = trial, future
        if isinstance(future, Future):
            future.add_done_callback(lambda _: self._done.put(key))
        else:
            self._polled[key] = future

    def next_done(self, tick: Callable[[], None]) -> tuple[Key, Trial, Any]:
        pause = _SHORTEST_PAUSE
        while True:
            with contextlib.suppress(queue.Empty):
                key = self._done.get(timeout=pause)
                return key, *self.runs.pop(key)
            pause = min(2 * pause, _LONGEST_PAUSE)
            tick()
            for key in [key for key, job in self._polled.items() if job.done()]:
                del self._polled[key]
                self._done.put(key)


def _execute_when_free(task: Task, trial: Trial) -> Result:
    return execute(task, trial, wait=True)


@contextlib.contextmanager
def _naming(trial: Trial) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        kept = "Finished runs are kept, and the same call resumes."
        hint = kept if trial.folder else "With out=, finished runs would be kept."
        raise TrialError(f"The trial ({trial}) failed: {str(cause).rstrip('.')}. {hint}") from error
