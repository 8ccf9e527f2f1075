"""A data set that its publisher offers as files: use a copy on this machine, or download one."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edropout.data._downloads import HUGGING_FACE, PUBLISHER, chosen_source
from edropout.data._folders import existing_folder, folder_or_cache, tell
from edropout.data._images._copies import LocalCopies
from edropout.data._images._data import ImageData
from edropout.data._images._hosts import Hosts, source_of
from edropout.data._images._publication import Copy, Publication


@dataclass(frozen=True)
class PublishedImages(Publication):
    """A published image set. `load_images` and `download_images` explain the arguments."""

    def load(
        self,
        name: str,
        data_dir: Path | None,
        *,
        source: str | None = None,
        resuming: Mapping[str, Any] | None = None,
    ) -> ImageData:
        source, data_dir = chosen_source(source), data_dir and existing_folder(data_dir)
        if resuming and resuming.get("name") == name:
            if copy := self._find_recorded(name, data_dir, resuming.get("sha256", "")):
                return copy.data
            source = source_of(resuming) or source
        if copy := self._find(name, data_dir, source, use_prepared=True):
            return copy.data
        if _is_read_only(data_dir):
            tell(f"{data_dir} holds no {name} and is read-only, so the cache is used instead")
            return self.load(name, None, source=source)
        return self._download(name, data_dir, source).data

    def download(
        self, name: str, data_dir: Path | None, *, source: str | None = None
    ) -> list[Path]:
        source = chosen_source(source)
        # A copy is read, so that a damaged one fails here and not on the offline node.
        copy = self._find(name, data_dir, source, use_prepared=data_dir is None)
        return (copy or self._download(name, data_dir, source)).paths

    def _find_recorded(self, name: str, data_dir: Path | None, sha256: str) -> Copy | None:
        copy = LocalCopies(self, name, data_dir).with_hash(sha256)
        if not copy and _is_read_only(data_dir):  # the run may have fallen back to the cache
            return LocalCopies(self, name, None).with_hash(sha256)
        return copy

    def _find(
        self, name: str, data_dir: Path | None, source: str, use_prepared: bool
    ) -> Copy | None:
        if source == HUGGING_FACE:
            hosts = Hosts(self, name, folder_or_cache(data_dir))
            return hosts.download(source) if all(map(os.path.exists, hosts.hub_files())) else None
        copies = LocalCopies(self, name, data_dir)
        return copies.best(use_prepared=use_prepared, publishers_only=source == PUBLISHER)

    def _download(self, name: str, data_dir: Path | None, source: str) -> Copy:
        folder = folder_or_cache(data_dir)
        whose = {PUBLISHER: " from its publisher", HUGGING_FACE: " from Hugging Face"}
        tell(f"Found no {name}{whose.get(source, '')} in {folder}; downloading it there")
        return Hosts(self, name, folder).download(source)


def _is_read_only(data_dir: Path | None) -> bool:
    return data_dir is not None and not os.access(data_dir, os.W_OK)
