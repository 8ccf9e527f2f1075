"""Downloading a published image set: from its publisher, or from Hugging Face."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edropout._errors import InputError
from edropout.data._containers import TooLargeError
from edropout.data._downloads import (
    HUGGING_FACE,
    PUBLISHER,
    DownloadError,
    RemoteFile,
    SlowDownloadError,
    fetch,
)
from edropout.data._folders import tell
from edropout.data._images._identity import true_name
from edropout.data._images._parquet import read_parquet
from edropout.data._images._publication import Copy, Publication

PATIENCE_SECONDS = 600.0  # for what is left of one of the publisher's files

_HUB = "https://huggingface.co/datasets"
_HUB_SPLITS = ("test", "train")  # in this order, since a training file alone would pass for a copy


def source_of(recorded: Mapping[str, Any]) -> str | None:
    """Return the source whose download a recorded copy may be, if either."""
    if not recorded.get("complete"):
        return None
    names = [file["name"] for file in recorded.get("files", ())]
    if names == [f"{split}.parquet" for split in _HUB_SPLITS]:
        return HUGGING_FACE
    has_publishers_format = "test_split" not in recorded  # which all other forms record
    return PUBLISHER if has_publishers_format else None


@dataclass(frozen=True)
class Hosts:
    """The two sources of one data set, and the folder that their files go to."""

    about: Publication
    name: str
    folder: Path

    def download(self, source: str) -> Copy:
        """Fetch what is missing of a source's files, and read them."""
        if source == PUBLISHER:
            return self._from_publisher()
        if source == HUGGING_FACE:
            return self._from_hub()
        try:
            return self._from_publisher(PATIENCE_SECONDS)
        except SlowDownloadError as slow:
            return self._instead_of_slow_publisher(slow)
        except DownloadError as failure:
            return self._instead_of_failed_publisher(failure)

    def hub_files(self) -> list[Path]:
        return [self.folder / remote.name for remote in self._hub_remotes()]

    def _instead_of_slow_publisher(self, slow: SlowDownloadError) -> Copy:
        tell(f"{slow} Keeping the part that has arrived, and trying Hugging Face's copy.")
        try:
            return self._from_hub(patience=slow.seconds)
        except (DownloadError, SlowDownloadError) as error:
            tell(f"{_first_line(error)} Going back to the publisher's copy.")
        try:
            return self._from_publisher()
        except DownloadError as failure:
            return self._instead_of_failed_publisher(failure)

    def _instead_of_failed_publisher(self, failure: DownloadError) -> Copy:
        tell(f"{_first_line(failure)} Trying Hugging Face's copy.")
        try:
            return self._from_hub()
        except DownloadError as second:
            absent = [it for it in self.about.downloads if not (self.folder / it.name).exists()]
            also = "".join(f"\nAlso needed in that folder: {it.url}" for it in absent[1:])
            raise InputError(
                f"{failure}{also}\nThe second source failed too. {_first_line(second)}"
            ) from failure

    def _from_publisher(self, patience: float = math.inf) -> Copy:
        paths = [fetch(remote, self.folder, patience) for remote in self.about.downloads]
        return Copy(self.about.read_files(self.name, paths), paths)

    def _from_hub(self, patience: float = math.inf) -> Copy:
        """No checksum of these files is confirmed, so the images themselves are checked."""
        paths = [fetch(remote, self.folder, patience) for remote in self._hub_remotes()]
        try:
            data = self.about.read_listing(self.name, read_parquet(paths[0].parent, paths))
            is_whole = data.provenance["complete"]
            if not is_whole or true_name(data, self.about.full_sizes) != self.name:
                raise InputError(f"they are not the images of {self.name}.")
        except TooLargeError:
            raise
        except InputError as error:
            for path in paths:
                path.unlink(missing_ok=True)
            raise DownloadError(f"Hugging Face's files were discarded: {error}") from error
        return Copy(data, [paths[0].parent])

    def _hub_remotes(self) -> list[RemoteFile]:
        return [
            RemoteFile(
                f"{_HUB}/{self.about.hub_folder}/{split}-00000-of-00001.parquet",
                saved_as=f"{self.name}-parquet/{split}.parquet",
            )
            for split in _HUB_SPLITS
        ]


def _first_line(error: Exception) -> str:
    return str(error).splitlines()[0]
