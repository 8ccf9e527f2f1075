"""Downloads that resume, are checked, and overwrite nothing."""

from edropout.data._downloads._choice import (
    HUGGING_FACE,
    PUBLISHER,
    chosen_source,
    require_only_source,
)
from edropout.data._downloads._fetch import fetch, mirror
from edropout.data._downloads._pace import SlowDownloadError
from edropout.data._downloads._remote import DownloadError, RemoteFile

__all__ = [
    "HUGGING_FACE",
    "PUBLISHER",
    "DownloadError",
    "RemoteFile",
    "SlowDownloadError",
    "chosen_source",
    "fetch",
    "mirror",
    "require_only_source",
]
