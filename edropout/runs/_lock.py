"""Keeping two jobs out of one folder.

The filelock package does not serve. Where a file system has no locks it fails, or leaves a marker
that outlives a killed job and shuts out the same job on another node.
"""

import contextlib
import errno
import fcntl
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from edropout._errors import InputError

_JOBS = ".edropout.jobs"
# For file systems without locks. The key has the process's id, so that a fork inherits none.
_thread_locks: dict[tuple[int, Path], threading.Lock] = {}


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Hold the folder against other threads and processes, and yield whether that worked.

    The lock dies with the process.
    """
    thread_lock = _thread_locks.setdefault((os.getpid(), folder.resolve()), threading.Lock())
    with contextlib.ExitStack() as stack:
        if held := thread_lock.acquire(blocking=wait):
            stack.callback(thread_lock.release)
        yield held and stack.enter_context(_flock(folder / ".edropout.lock", fcntl.LOCK_EX, wait))


def attending(folder: Path) -> contextlib.AbstractContextManager[bool]:
    """Show that a job is at work in the folder, for as long as it lives. Many may be."""
    return _flock(folder / _JOBS, fcntl.LOCK_SH, wait=True)


def is_attended(folder: Path) -> bool:
    """Ask only while the folder is `locked`, or two who ask at once may see each other."""
    with _flock(folder / _JOBS, fcntl.LOCK_EX, wait=False) as held:
        return not held


@contextlib.contextmanager
def _flock(path: Path, kind: int, wait: bool) -> Iterator[bool]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+")
    except OSError as error:
        raise InputError(
            f"Cannot write in {path.parent}: {error.strerror}. Choose another --out."
        ) from None
    try:
        yield _lock(file, kind, wait)
    finally:
        # Closing is not enough, because a worker that was forked meanwhile has the file open too.
        with file, contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


def _lock(file: IO[str], kind: int, wait: bool) -> bool:
    try:
        fcntl.flock(file, kind | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        if not wait and error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        # Each kind of drive without locks has its own error code. Running there beats refusing.
        warnings.warn(
            "This file system has no locks. Run only one job at a time in a folder.", stacklevel=1
        )
    return True
