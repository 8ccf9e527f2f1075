"""Downloading one file, resumed and checked, to a place where nothing gets overwritten."""

import glob
import math
import os
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX
from edropout.data._downloads._pace import Pace
from edropout.data._downloads._remote import DownloadError, RemoteFile
from edropout.data._downloads._transfer import receive
from edropout.data._folders import folder_or_cache

_ABANDONED_AFTER_SECONDS = 600


def mirror() -> str:
    address = os.environ.get("EDROPOUT_MIRROR", "").strip().rstrip("/")
    if address and not address.startswith(("http://", "https://")):
        raise InputError(
            f"EDROPOUT_MIRROR is {address!r}, but must start with http:// or https://. "
            "For files on this machine, use --data-dir."
        )
    return address


def fetch(remote: RemoteFile, data_dir: Path | None = None, patience: float = math.inf) -> Path:
    """Return `remote`'s path in `data_dir` or the cache, after downloading it if it is not there.

    The file appears whole and checked, or not at all, so several jobs may fetch it at once.

    Raises:
        DownloadError: If the file did not arrive.
        SlowDownloadError: If the rest is projected to take more than `patience` seconds.
    """
    target = folder_or_cache(data_dir) / remote.name
    try:
        if not os.path.lexists(target):
            _download(remote, target, patience)
        mismatch = remote.mismatch(target)
    except OSError as error:
        raise InputError(
            f"Cannot keep {target.name} in {target.parent}: {error.strerror or error}. Choose a "
            "writable folder that has room, with --data-dir or EDROPOUT_DATA_DIR."
        ) from error
    if mismatch:
        raise InputError(
            f"{target} is not the published file: {mismatch}. Move it away and run the command "
            f"again, which downloads {remote.url}"
        )
    return target


def _download(remote: RemoteFile, target: Path, patience: float) -> None:
    addresses = [remote.url]
    if host := mirror():  # it keeps the publisher's paths, or serves a folder that we filled
        path = "/" + remote.url.split("/", 3)[3]
        addresses = [host + each for each in dict.fromkeys([path, "/" + quote(remote.name)])]
    target.parent.mkdir(parents=True, exist_ok=True)
    # Each job writes a file of its own, which starts as a copy of the longest that any job left.
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    with suppress(OSError, ValueError):
        shutil.copyfile(max(_partials(target), key=os.path.getsize), partial)
        _remove_partials(target, idle_seconds=_ABANDONED_AFTER_SECONDS)
    faults = []
    for address in addresses:
        try:
            if fault := receive(remote, address, partial, Pace(remote.name, patience)):
                faults.append(f"{fault} ({address})")
                continue
            if not os.path.lexists(target):
                partial.rename(target)
        except FileNotFoundError:  # a job that finished first has removed ours
            if not target.exists():
                raise
        return _remove_partials(target)
    if not partial.stat().st_size:
        partial.unlink()
        with suppress(OSError):  # the subfolder, if we made one for nothing
            if "/" in remote.name:
                target.parent.rmdir()
    raise DownloadError(
        f"Could not download {target.name}: {'; '.join(faults)}.\nRun the command again to go on, "
        f"or get it from {remote.url} and save it as {target.absolute()}\n"
        "EDROPOUT_MIRROR sets another download host, and `make demo` needs no download."
    )


def _partials(target: Path) -> list[Path]:
    return list(target.parent.glob(f".{glob.escape(target.name)}.*{PARTIAL_SUFFIX}"))


def _remove_partials(target: Path, idle_seconds: float | None = None) -> None:
    for path in _partials(target):
        with suppress(OSError):
            if idle_seconds is None or time.time() - path.stat().st_mtime > idle_seconds:
                path.unlink()
