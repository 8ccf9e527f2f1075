"""Rules for every connection that TensorFlow Datasets (TFDS) opens on our behalf.

Left alone, its downloader has no timeout, retries for minutes when offline, knows no mirror and
outlives Ctrl-C. It has no settings for any of this, so its opener is wrapped while it works for us.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from edropout._errors import InputError

MIRROR_VARIABLE = "EDROPOUT_MIRROR"
CONNECT_SECONDS = 3.0  # for each address of a host
ANSWER_SECONDS = 10.0  # for the name lookup, all the addresses and the reply's headers
STALL_SECONDS = 30.0

_ONE_GUARD_AT_A_TIME = threading.Lock()  # a guard changes TFDS's module globals


class TransferError(Exception):
    """The file at `url` did not arrive. The message is the reason."""

    def __init__(self, url: str, reason: str) -> None:
        super().__init__(reason)
        self.url = url


def file_name(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name


def addresses(url: str) -> list[str]:
    """Where to ask for `url`: a mirror may keep the publisher's paths or be one flat folder."""
    mirror = os.environ.get(MIRROR_VARIABLE, "").strip().rstrip("/")
    if not mirror:
        return [url]
    if not mirror.startswith(("http://", "https://")):
        raise InputError(
            f"{MIRROR_VARIABLE} is {mirror!r}, but must start with http:// or https://. "
            "For files on this machine, use --data-dir."
        )
    parts = urlsplit(url)
    query = f"?{parts.query}" if parts.query else ""
    paths = dict.fromkeys([parts.path, "/" + parts.path.rpartition("/")[2]])
    return [mirror + path + query for path in paths]


@dataclass
class Transport:
    """A TFDS downloader, and the stand-in for the function with which it opens a URL."""

    downloader: Any
    open_url: Callable[..., Any]
    progress: Any
    abandoned: bool = False
    responses: list[Any] = field(default_factory=list)
    # URLs whose server announced no length, so that a cut looks like the end of the file.
    unmeasured: set[str] = field(default_factory=set)

    def download(self, url: str, folder: Path) -> Path:
        with self.downloader.tqdm():
            return Path(self.downloader.download(url, folder).get().path)

    def abandon(self) -> None:
        """End what is still running or queued; Python would wait for it before it exits."""
        self.abandoned = True
        self.downloader._executor.shutdown(wait=False, cancel_futures=True)
        for response in self.responses:
            # Wakes a stalled read. It raises on a finished one, and before urllib3 2.3.
            with suppress(AttributeError, OSError, RuntimeError, ValueError):
                response.raw.shutdown()
        if self.progress.tasks:
            self.progress.stop()

    @contextmanager
    def open(self, url: str, **options: Any) -> Iterator[tuple[Any, Iterable[bytes]]]:
        with ExitStack() as stack:
            response, blocks = self._connect(url, stack, options)
            self.responses.append(response)
            length = response.headers.get("Content-Length")
            if length is None:
                self.unmeasured.add(url)
            yield response, self._receive(url, blocks, None if length is None else int(length))

    def _connect(self, url: str, stack: ExitStack, options: dict[str, Any]) -> Any:
        from tensorflow_datasets.core.download.util import DownloadError

        options |= {
            "timeout": (CONNECT_SECONDS, STALL_SECONDS),
            "headers": {"Accept-Encoding": "identity"},  # checksums are of the file as stored
        }
        refusals = []
        for address in addresses(url):
            try:
                return _within(
                    ANSWER_SECONDS, stack.enter_context, self.open_url(address, **options)
                )
            except DownloadError as error:
                refusals.append(str(error).rstrip("."))
            except (OSError, ValueError) as error:
                raise TransferError(url, f"no answer from {address} ({_cause(error)})") from error
        raise TransferError(url, "; ".join(refusals))

    def _receive(self, url: str, blocks: Iterable[bytes], length: int | None) -> Iterator[bytes]:
        if not self.abandoned:
            self.progress.start()
        bar = self.progress.add_task(file_name(url), total=length)
        received = 0
        try:
            for block in blocks:
                if self.abandoned:
                    break
                received += len(block)
                self.progress.update(bar, completed=received)
                yield block
            if self.abandoned or (length is not None and received < length):
                raise ConnectionAbortedError
        except OSError as error:
            total = "" if length is None else f" of {length:,}"
            reason = f"the connection was cut or stalled after {received:,}{total} bytes"
            raise TransferError(url, reason) from error


@contextmanager
def guarded_tfds() -> Iterator[Transport]:
    """Within this block TFDS obeys the mirror, gives up quickly and stays off its own bucket."""
    from rich import progress
    from rich.console import Console
    from tensorflow_datasets.core.download import downloader
    from tensorflow_datasets.core.utils import gcs_utils, temporary_assignment, tqdm_utils

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    transport = Transport(downloader._Downloader(), downloader._open_with_requests, bars)
    with (
        _ONE_GUARD_AT_A_TIME,
        temporary_assignment(downloader, "get_downloader", lambda **_: transport.downloader),
        temporary_assignment(downloader, "_open_url", transport.open),
        temporary_assignment(downloader, "MAX_RETRIES", 1),
        temporary_assignment(gcs_utils, "_is_gcs_disabled", True),
        temporary_assignment(tqdm_utils, "_active", False),  # its bars flood a job's log
    ):
        try:
            yield transport
        finally:
            transport.abandon()


def _within(seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with a deadline. Socket timeouts do not cover the name lookup."""
    outcome: Future[Any] = Future()

    def call() -> None:
        try:
            outcome.set_result(function(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome.result(seconds)


def _cause(error: BaseException) -> str:
    """The innermost message, without the layers that the HTTP libraries wrap round it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or "timed out"
