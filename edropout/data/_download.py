"""Downloads that are checked, appear whole or not at all, and overwrite nothing."""

import bz2
import os
import ssl
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http.client import IncompleteRead
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX
from edropout.data._files import drain, folder_or_cache, hash_file, tell

AUTO, PUBLISHER, HUGGING_FACE = "auto", "publisher", "huggingface"
_SOURCES = AUTO, PUBLISHER, HUGGING_FACE
_CHUNK_BYTES = 2**16
# Only these are worth another try. pooch's own retries also wait on a refusal, such as a 404.
_BROKEN_CONNECTION = IncompleteRead, ConnectionResetError, TimeoutError, ssl.SSLEOFError
_SECONDS_BEFORE_RETRIES = 1, 5, 15


class DownloadError(InputError):
    """A file did not arrive, so another source is worth a try."""


@dataclass(frozen=True)
class RemoteFile:
    """A file on the web.

    Attributes:
        url: Its address.
        size: Its length in bytes, if that is published.
        sha256: Its checksum, if that is published.
        saved_as: Its path within the data folder. The default is the end of `url`.
        on_hub: For a file at Hugging Face, how `hf_hub_download` names it.
    """

    url: str
    size: int | None = None
    sha256: str | None = None
    saved_as: str | None = None
    on_hub: Mapping[str, Any] | None = None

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


def hub_file(repo_id: str, filename: str, revision: str = "main", **known: Any) -> RemoteFile:
    """A file of a data set at Hugging Face. A mirror keeps it under the path of the main branch."""
    url = f"https://huggingface.co/datasets/{repo_id}/resolve/main/{filename}"
    on_hub = {"repo_id": repo_id, "filename": filename, "revision": revision}
    return RemoteFile(url, on_hub=on_hub, **known)


def chosen_source(source: str | None) -> str:
    """Return `source`, or else the environment's choice, or else "auto"."""
    chosen = source or os.environ.get("EDROPOUT_SOURCE", "").strip() or AUTO
    if chosen not in _SOURCES:
        setting = "The source" if source else "EDROPOUT_SOURCE"
        raise InputError(f"{setting} is {chosen!r}. Choose from {', '.join(_SOURCES)}.")
    return chosen


def require_only_source(name: object, source: str | None) -> None:
    """For data without a second source. The environment's choice does not apply to such data."""
    if source and chosen_source(source) == HUGGING_FACE:
        raise InputError(f"There is no copy of {name} to get from Hugging Face. Name no source.")


def mirror() -> str:
    address = os.environ.get("EDROPOUT_MIRROR", "").strip().rstrip("/")
    if address and not address.startswith(("http://", "https://")):
        raise InputError(
            f"EDROPOUT_MIRROR is {address!r}, but must start with http:// or https://. "
            "For files on this machine, use --data-dir."
        )
    return address


def fetch(remotes: Sequence[RemoteFile], data_dir: Path | None = None) -> list[Path]:
    """Return the files' paths in `data_dir` or the cache, after downloading those not there.

    Raises:
        DownloadError: If a file did not arrive.
    """
    folder = folder_or_cache(data_dir)
    for remote in remotes:
        target = folder / remote.name
        try:
            is_there = os.path.lexists(target)
            if is_there and (mismatch := remote.mismatch(target)):
                raise InputError(
                    f"{target} is not the published file: {mismatch}. Move it away and run the "
                    f"command again, which downloads {remote.url}"
                )
            if not is_there and (faults := _download(remote, folder)):
                raise DownloadError(
                    f"Could not download {target.name}: {'; '.join(faults)}.\n"
                    + _how_to_go_on(remotes, folder.absolute())
                )
        except OSError as error:
            raise InputError(
                f"Cannot keep {target.name} in {target.parent}: {error.strerror or error}. Choose "
                "a writable folder that has room, with --data-dir or EDROPOUT_DATA_DIR."
            ) from error
    return [folder / remote.name for remote in remotes]


def _download(remote: RemoteFile, folder: Path) -> list[str]:
    """Put the file in its place, or return what went wrong at each address."""
    addresses = [remote.url]
    if host := mirror():  # it keeps the source's paths, or serves a folder that we filled
        paths = dict.fromkeys([remote.url.split("/", 3)[3], quote(remote.name)])
        addresses = [f"{host}/{path}" for path in paths]
    folder.mkdir(parents=True, exist_ok=True)
    target, faults, callers_error = folder / remote.name, [], sys.exception()
    waits = [] if remote.on_hub and not host else [*_SECONDS_BEFORE_RETRIES]  # the hub has its own
    # Each job has a hidden folder of its own, so that several may download at once.
    with TemporaryDirectory(PARTIAL_SUFFIX, ".", folder) as scratch:
        while addresses:
            try:
                arrived = _receive(remote, addresses[0], Path(scratch))
                fault = remote.mismatch(arrived) or _fault_within(remote, arrived)
            except Exception as error:  # the two libraries' errors share no base class
                fault, is_broken = _diagnose(error, callers_error)
                if waits and is_broken:
                    tell(f"The download of {target.name} broke off. Trying again in {waits[0]} s.")
                    time.sleep(waits.pop(0))
                    continue
            if not fault:
                target.parent.mkdir(exist_ok=True)
                if not os.path.lexists(target):
                    arrived.rename(target)
                return []
            faults.append(f"{fault} ({addresses[0]})" if host else fault)
            del addresses[0]
    return faults


def _receive(remote: RemoteFile, address: str, scratch: Path) -> Path:
    # Most commands download nothing, and need not wait for these imports.
    if remote.on_hub and not mirror():
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(**remote.on_hub, repo_type="dataset", local_dir=scratch))
    from pooch import HTTPDownloader

    as_stored = {"Accept-Encoding": "identity"}
    download = HTTPDownloader(sys.stderr.isatty(), _CHUNK_BYTES, headers=as_stored)
    download(address, scratch / "file", None)
    return scratch / "file"


def _diagnose(error: BaseException, callers_error: BaseException | None) -> tuple[str, bool]:
    """Say what went wrong, and whether a connection broke. The libraries keep that underneath."""
    while (cause := error.__cause__ or error.__context__) not in (None, callers_error):
        error = cause
    reason = str(error).partition("\n")[0].partition(" for url")[0] or type(error).__name__
    if "certificate" in reason.lower():
        reason = (
            f"the server's certificate was refused: {reason}. The host may be at fault, and from "
            "3.13 on Python refuses some that a browser accepts. Or, if a proxy signs your "
            "traffic, name its root certificate in SSL_CERT_FILE and REQUESTS_CA_BUNDLE"
        )
    return reason, isinstance(error, _BROKEN_CONNECTION)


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


def _how_to_go_on(remotes: Sequence[RemoteFile], folder: Path) -> str:
    absent = [remote for remote in remotes if not os.path.lexists(folder / remote.name)]
    by_hand = "".join(f"  {remote.url} as {folder / remote.name}\n" for remote in absent)
    return (
        f"Run the command again, or save by hand:\n{by_hand}"
        "EDROPOUT_MIRROR sets another download host, and `make demo` needs no download."
    )
