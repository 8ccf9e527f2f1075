"""Downloading one file, checked, to a place where nothing gets overwritten."""

import glob
import os
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX
from edropout.data._containers import COMPRESSIONS, READ_ERRORS, drain
from edropout.data._folders import cache_dir, folder_or_cache
from edropout.data._images import hash_file
from edropout.data._transport import (
    MIRROR_VARIABLE,
    TransferError,
    addresses,
    file_name,
    guarded_tfds,
)

__all__ = ["RemoteFile", "cache_dir", "fetch"]

_ABANDONED_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class RemoteFile:
    """A publisher's file, with its size and SHA-256 where those are published."""

    url: str
    size: int | None = None
    sha256: str | None = None

    @property
    def name(self) -> str:
        return file_name(self.url)

    def mismatch(self, path: Path) -> str | None:
        """How the file at `path` differs from the published one, if it does."""
        size = path.stat().st_size
        if self.size is not None and size != self.size:
            return f"it has {size:,} bytes where the official file has {self.size:,}"
        if self.sha256 is not None and (sha256 := hash_file(path)) != self.sha256:
            return f"its SHA-256 checksum is {sha256} where the official one is {self.sha256}"
        return None


def fetch(remote: RemoteFile, data_dir: Path | None = None) -> Path:
    """Return `remote`'s path in `data_dir` or the cache, after downloading it if it is not there.

    The file appears whole and checked, or not at all, so several jobs may fetch it at once.
    """
    target = folder_or_cache(data_dir) / remote.name
    try:
        if not os.path.lexists(target):
            _download(remote, target)
        mismatch = remote.mismatch(target)
    except TransferError as error:
        raise InputError(
            f"Could not download {remote.name}: {error}.\n"
            f"Try again, or get it from {remote.url} and save it as {target.absolute()}\n"
            f"{MIRROR_VARIABLE} sets another download host, and `make demo` needs no download."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot keep {remote.name} in {target.parent}: {error.strerror or error}. Choose a "
            "writable folder that has room, with --data-dir or EDROPOUT_DATA_DIR."
        ) from error
    if mismatch:
        raise InputError(
            f"{target} is not the published file: {mismatch}. Move it away and run the command "
            f"again, which downloads {remote.url}"
        )
    return target


def _download(remote: RemoteFile, target: Path) -> None:
    addresses(remote.url)  # refuses a malformed mirror before anything is created
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_downloads(target)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, f".{target.name}.", target.parent) as staging:
        with guarded_tfds() as transport:
            received = transport.download(remote.url, Path(staging))
        fault = remote.mismatch(received)
        if remote.sha256 is None and not fault:
            fault = _compression_fault(received, target.suffix, remote.url in transport.unmeasured)
        if fault:
            raise TransferError(remote.url, f"what arrived was discarded, because {fault}")
        _publish(received, target)


def _compression_fault(path: Path, suffix: str, to_the_end: bool) -> str | None:
    """Without a checksum, decompressing is what exposes a login page or a cut transfer."""
    if path.stat().st_size == 0:
        return "it is empty"
    if suffix not in COMPRESSIONS:
        return None
    try:
        with COMPRESSIONS[suffix].open(path) as stream:
            stream.read(1)
            if to_the_end:
                drain(stream)
    except READ_ERRORS as error:
        return f"it is cut short or is no {suffix} file ({error})"
    return None


def _publish(received: Path, target: Path) -> None:
    with received.open("r+b") as file:
        os.fsync(file.fileno())
    try:
        target.hardlink_to(received)  # unlike a rename, this never replaces a file
    except OSError:
        # Another job finished first, or the file system (Google Drive's, say) has no hard links.
        if not os.path.lexists(target):
            received.rename(target)


def _remove_abandoned_downloads(target: Path) -> None:
    """Clear what killed jobs left behind."""
    for staging in target.parent.glob(f".{glob.escape(target.name)}.*{PARTIAL_SUFFIX}"):
        with suppress(OSError):
            last_write = max(path.stat().st_mtime for path in [staging, *staging.iterdir()])
            if time.time() - last_write > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(staging)
