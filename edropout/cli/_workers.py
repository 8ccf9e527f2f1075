"""The worker processes of `--jobs`, each on its own share of the cores."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from typing import Any

import jax

from edropout._environment import memory_bytes, usable_cores
from edropout._errors import InputError
from edropout.cli._process import prepare_process

_BYTES_PER_JOB = 2.5e9  # a run on a published set, with room to spare

_stopping: Any = None  # a worker's view of the pool's event


def jobs_for(runs: int) -> int:
    """How many of that many runs to do at a time. A run gains little from a second core."""
    if jax.default_backend() != "cpu":
        return 1
    return max(1, min(runs, usable_cores(), int(memory_bytes() / _BYTES_PER_JOB) - 1))


@contextlib.contextmanager
def workers(jobs: int, *, on_cpu: bool = False) -> Iterator[Executor | None]:
    """`on_cpu` is for work that uses no accelerator even if there is one."""
    if jobs == 1:
        yield None
        return
    if not on_cpu and jax.default_backend() != "cpu":
        raise InputError(
            "--jobs divides CPU cores, and this machine trains on an accelerator. Start a command "
            "for each GPU, with CUDA_VISIBLE_DEVICES and the same --out; they share the runs."
        )
    context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork
    stopping, started = context.Event(), context.Value("i", 0)
    others = set(multiprocessing.active_children())
    with _Pool(jobs, context, _start_worker, (jobs, started, stopping)) as pool:
        try:
            yield pool
        except BaseException as error:
            stopping.set()
            if not isinstance(error, KeyboardInterrupt):  # a terminal has told them of Ctrl-C
                for worker in set(multiprocessing.active_children()) - others:
                    os.kill(worker.pid or 0, signal.SIGINT)
            raise


class _Pool(ProcessPoolExecutor):
    """The standard pool hands out work ahead of time, and cannot take that back after Ctrl-C."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(_unless_stopping, function, *args, **kwargs)


def _unless_stopping(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if _stopping.is_set():
        raise KeyboardInterrupt
    return function(*args, **kwargs)


def _start_worker(jobs: int, started: Any, stopping: Any) -> None:
    global _stopping
    _stopping = stopping
    jax.config.update("jax_platforms", "cpu")  # any accelerator stays with the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a network's loop listens, and saves
    with started.get_lock():
        index, started.value = started.value, started.value + 1
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(
            0, cores[index * len(cores) // jobs : (index + 1) * len(cores) // jobs] or cores
        )
    prepare_process()
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
