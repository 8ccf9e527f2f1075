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

# For file systems without locks. The key has the process's id, so that a fork inherits none.
_thread_locks: dict[tuple[int, Path], threading.Lock] = {}


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Hold the folder against other threads and processes, and yield whether that worked.

    The lock dies with the process.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".edropout.lock").open("a")
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Choose another --out."
        ) from None
    thread_lock = _thread_locks.setdefault((os.getpid(), folder.resolve()), threading.Lock())
    with contextlib.ExitStack() as stack:
        stack.enter_context(file)
        if held := thread_lock.acquire(blocking=wait):
            stack.callback(thread_lock.release)
            stack.callback(_unlock, file)
        yield held and _lock(file, wait)


def _lock(file: IO[str], wait: bool) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        if not wait and error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        # Each kind of drive without locks has its own error code. Running there beats refusing.
        warnings.warn(
            "This file system has no locks. Run only one job at a time in a folder.", stacklevel=1
        )
    return True


def _unlock(file: IO[str]) -> None:
    """Closing is not enough, because a worker that was forked meanwhile has the file open too."""
    with contextlib.suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_UN)
