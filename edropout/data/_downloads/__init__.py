"""Downloads that resume, are checked, and overwrite nothing."""

from edropout.data._downloads._fetch import DownloadError, RemoteFile, fetch, mirror

__all__ = ["DownloadError", "RemoteFile", "fetch", "mirror"]
