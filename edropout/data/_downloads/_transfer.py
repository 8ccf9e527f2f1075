"""Receiving the rest of a file from one address, through cuts and stalls."""

import bz2
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from edropout.data._containers import drain
from edropout.data._downloads._pace import Pace
from edropout.data._downloads._remote import DownloadError, RemoteFile
from edropout.data._folders import tell

if TYPE_CHECKING:  # most commands download nothing, and need not wait for the import
    from requests import Response

CONNECT_SECONDS, STALL_SECONDS = 5.0, 30.0
PAUSES = (0.0, 1.0, 2.0, 4.0)  # seconds before each try in a row that gets no further
_CHUNK_BYTES = 2**12  # what a cut can lose
_WHOLE_FILE, _NOTHING_LEFT = 200, 416
_WORTH_ANOTHER_TRY = (408, 429)  # among the statuses that blame the client


def receive(remote: RemoteFile, address: str, partial: Path, pace: Pace) -> str | None:
    """Complete `partial`, for as long as tries get further. Return the reason for giving up."""
    import requests
    from urllib3.exceptions import MaxRetryError

    partial.touch()
    furthest, failures, has_answered = partial.stat().st_size, 0, False
    while failures < len(PAUSES):
        time.sleep(PAUSES[failures])
        start = partial.stat().st_size
        try:
            length_is_known = _append(remote, address, partial, pace)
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
        has_answered = True
        if (size := partial.stat().st_size) > furthest:
            furthest, failures = size, 0
        else:
            failures += 1
        tell(f"{remote.name}: {fault}")
    return fault


def _append(remote: RemoteFile, address: str, partial: Path, pace: Pace) -> bool:
    """Ask for the rest of the file. Return whether the server said where it ends."""
    import requests

    start = partial.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    timeout = CONNECT_SECONDS, STALL_SECONDS
    with requests.get(address, headers=headers, timeout=timeout, stream=True) as reply:
        status = reply.status_code
        if status != _NOTHING_LEFT:
            if 400 <= status < 500 and status not in _WORTH_ANOTHER_TRY:
                raise DownloadError(f"the server answered {status}")
            reply.raise_for_status()
            _save(remote, reply, partial, 0 if status == _WHOLE_FILE else start, pace)
        return "Content-Length" in reply.headers


def _save(remote: RemoteFile, reply: "Response", partial: Path, start: int, pace: Pace) -> None:
    """Write the reply's content into `partial`, from the byte `start` on."""
    from tqdm import tqdm

    is_compressed = "Content-Encoding" in reply.headers
    length = 0 if is_compressed else int(reply.headers.get("Content-Length", 0))
    if length and not start and remote.size not in (None, length):
        raise DownloadError(f"it has {length:,} bytes where the official file has {remote.size:,}")
    size = start + length if length else remote.size
    interval = 0.2 if sys.stderr.isatty() else 30  # so as not to flood a job's log
    look = {"unit": "B", "unit_scale": True, "delay": 1, "mininterval": interval}
    os.truncate(partial, start)
    with (
        partial.open("ab") as file,
        tqdm(desc=remote.name, total=size, initial=start, **look) as bar,
    ):
        for chunk in reply.iter_content(_CHUNK_BYTES):
            file.write(chunk)
            bar.update(len(chunk))
            pace.note(len(chunk), missing=size - file.tell() if size else 0)
        file.flush()
        os.fsync(file.fileno())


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
