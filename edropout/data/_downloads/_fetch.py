"""Downloading one file, resumed and checked, to a place where nothing gets overwritten."""

import bz2
import glob
import os
import secrets
import shutil
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX
from edropout.data._containers import drain, hash_file
from edropout.data._folders import folder_or_cache, tell

CONNECT_SECONDS, STALL_SECONDS = 5.0, 30.0
PAUSES = (0.0, 1.0, 2.0, 4.0)  # seconds before each try in a row that gets no further
_ABANDONED_AFTER_SECONDS = 600


class DownloadError(InputError):
    """A file did not arrive, so another source is worth a try."""


@dataclass(frozen=True)
class RemoteFile:
    """A publisher's file, with its size and SHA-256 where those are published."""

    url: str
    size: int | None = None
    sha256: str | None = None
    saved_as: str | None = None

    @property
    def name(self) -> str:
        return self.saved_as or self.url.rpartition("/")[2]

    def mismatch(self, path: Path) -> str | None:
        """How the file at `path` differs from the published one, if it does."""
        if self.size is not None and (size := path.stat().st_size) != self.size:
            return f"it has {size:,} bytes where the official file has {self.size:,}"
        if self.sha256 is not None and (sha256 := hash_file(path)) != self.sha256:
            return f"its SHA-256 checksum is {sha256} where the official one is {self.sha256}"
        return None


def mirror() -> str:
    address = os.environ.get("EDROPOUT_MIRROR", "").strip().rstrip("/")
    if address and not address.startswith(("http://", "https://")):
        raise InputError(
            f"EDROPOUT_MIRROR is {address!r}, but must start with http:// or https://. "
            "For files on this machine, use --data-dir."
        )
    return address


def fetch(remote: RemoteFile, data_dir: Path | None = None) -> Path:
    """Return `remote`'s path in `data_dir` or the cache, after downloading it if it is not there.

    The file appears whole and checked, or not at all, so several jobs may fetch it at once.
    """
    target = folder_or_cache(data_dir) / remote.name
    try:
        if not os.path.lexists(target):
            _download(remote, target)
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


def _download(remote: RemoteFile, target: Path) -> None:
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
            if fault := _receive(remote, address, partial):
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


def _receive(remote: RemoteFile, address: str, partial: Path) -> str | None:
    """Complete `partial`, for as long as tries get further. Return the reason for giving up."""
    import requests
    from urllib3.exceptions import MaxRetryError

    partial.touch()
    furthest, failures, has_answered = partial.stat().st_size, 0, False
    while failures < len(PAUSES):
        time.sleep(PAUSES[failures])
        start = partial.stat().st_size
        try:
            length_is_known = _append(remote, address, partial)
            if not (fault := remote.mismatch(partial) or _fault_within(remote, partial)):
                return None
            if length_is_known or partial.stat().st_size == start:  # else it may only be cut
                os.truncate(partial, 0)
                fault = f"what arrived was discarded, because {fault}"
                if not start:
                    return fault
        except DownloadError as refusal:
            return str(refusal)
        except requests.HTTPError as error:
            fault = str(error).partition(" for url")[0]
        except (requests.RequestException, ValueError) as error:
            fault = f"the connection was cut or stalled after {partial.stat().st_size:,} bytes"
            if isinstance(error, ValueError) or isinstance(error.args[0], MaxRetryError):
                reason = str(getattr(error.args[0], "reason", error))
                fault = f"no answer: {reason.rpartition(': ')[2]}"
                if not has_answered:  # offline, most likely
                    return fault
        has_answered, size = True, partial.stat().st_size
        furthest, failures = max(furthest, size), 0 if size > furthest else failures + 1
        tell(f"{remote.name}: {fault}")
    return fault


def _append(remote: RemoteFile, address: str, partial: Path) -> bool:
    """Ask for the rest of the file. Return whether the server said where it ends."""
    import pooch
    from tqdm import tqdm
    from tqdm.utils import CallbackIOWrapper

    length = None

    def on_reply(reply: Any, **_: Any) -> None:
        nonlocal length
        cleanup.callback(reply.close)
        status, length = reply.status_code, reply.headers.get("Content-Length")
        if status == 416:  # we have all that there is
            raise EOFError
        if 400 <= status < 500 and status not in (408, 429):
            raise DownloadError(f"the server answered {status}")
        if status == 200:  # the whole file, whatever was asked for
            size = None if "Content-Encoding" in reply.headers else length and int(length)
            if size and remote.size not in (None, size):
                raise DownloadError(
                    f"it has {size:,} bytes where the official file has {remote.size:,}"
                )
            file.truncate(0)
            bar.n = 0

    interval = 0.2 if sys.stderr.isatty() else 30  # so as not to flood a job's log
    look = {"unit": "B", "unit_scale": True, "delay": 1, "mininterval": interval}
    with ExitStack() as cleanup, partial.open("ab") as file, suppress(EOFError):
        start = file.tell()
        bar = cleanup.enter_context(tqdm(None, remote.name, remote.size, initial=start, **look))
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        download = pooch.HTTPDownloader(
            chunk_size=2**12,  # what a cut can lose
            headers=headers,
            timeout=(CONNECT_SECONDS, STALL_SECONDS),
            hooks={"response": on_reply},
        )
        download(address, CallbackIOWrapper(bar.update, file, "write"), None)
        os.fsync(file.fileno())
    return length is not None


def _fault_within(remote: RemoteFile, path: Path) -> str | None:
    """Without a checksum, decompressing is what exposes a login page or a cut transfer."""
    if not path.stat().st_size:
        return "it is empty"
    if remote.sha256 is None and remote.name.endswith(".bz2"):
        try:
            with bz2.open(path) as stream:
                drain(stream)
        except (OSError, EOFError) as error:
            return f"it is cut short or is no .bz2 file ({error})"
    return None
