"""Keeping two jobs out of one folder."""

import contextlib
import errno
import fcntl
import warnings
from collections.abc import Iterator
from pathlib import Path

from edropout._errors import InputError


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Hold the folder's lock, and yield whether that worked. It dies with the process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".edropout.lock").open("a")
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Choose another --out."
        ) from None
    with file:
        held = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            held = False
        except OSError as error:
            # Some network and cloud drives have no locks; running there beats refusing.
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            warnings.warn(
                "This file system has no locks. Run only one job at a time in a folder.",
                stacklevel=1,
            )
        yield held
