"""A file on the web, and how to tell that a download is that file."""

from dataclasses import dataclass
from pathlib import Path

from edropout._errors import InputError
from edropout.data._containers import hash_file


class DownloadError(InputError):
    """A file did not arrive, so another source is worth a try."""


@dataclass(frozen=True)
class RemoteFile:
    """A publisher's file.

    Attributes:
        url: Where the publisher offers it.
        size: Its length in bytes, if that is published.
        sha256: Its checksum, if that is published.
        saved_as: Its path within the data folder. The default is the end of `url`.
    """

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
