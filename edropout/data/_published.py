"""A data set that its publisher offers as files: find a copy or download one, then read it."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from edropout._errors import InputError
from edropout.data import _tfds
from edropout.data._containers import BadFileError, read_archive, read_file, standard_name
from edropout.data._download import RemoteFile, fetch
from edropout.data._folders import cache_dir, existing_folder, folder_or_cache, tell
from edropout.data._formats import Layout
from edropout.data._images import ImageData, Split, describe_files, fingerprint, with_provenance
from edropout.data._search import Found, Survey, survey


@dataclass(frozen=True)
class PublishedImages:
    classes: int
    full_sizes: tuple[int, int]  # training and test examples
    downloads: tuple[RemoteFile, ...]
    layouts: tuple[Layout, ...]
    archive_stem: str  # a regular expression for the names of archives that hold a layout
    tfds_name: str
    other_checksums: tuple[str, ...] = ()  # of official files that we read but do not download
    fingerprints: tuple[str, ...] = ()  # of the training and the test set, where confirmed

    def load(self, name: str, data_dir: Path | None) -> ImageData:
        data = self._load(name, data_dir)
        splits = zip((data.train, data.test), self.full_sizes, self.fingerprints, strict=False)
        if any(len(split.labels) == n and fingerprint(split) != own for split, n, own in splits):
            tell(warning := f"These are not the images and labels that were published as {name}.")
            data.provenance.update(complete=False, warning=warning)
        return data

    def _load(self, name: str, data_dir: Path | None) -> ImageData:
        folder = cache_dir() if data_dir is None else existing_folder(data_dir)
        seen = self._survey(folder)
        if seen.copy:
            return self._read(name, seen.copy)
        self._refuse_mixing(name, folder, seen.pieces)
        if prepared := _tfds.find_prepared(self.tfds_name, data_dir):
            tell(f"Reading {name} from the copy that TensorFlow Datasets prepared in {prepared}")
            return _tfds.read_prepared(name, prepared, self.full_sizes)
        if data_dir is not None and not os.access(folder, os.W_OK):
            tell(f"{folder} holds no {name} and is read-only, so {cache_dir()} is used instead")
            return self._load(name, None)
        return self._read(name, self._fetch(name, folder))

    def download(self, name: str, data_dir: Path | None) -> list[Path]:
        folder = folder_or_cache(data_dir)
        seen = self._survey(folder)
        if seen.copy:
            self._read(name, seen.copy)  # a damaged file should fail here, not on the offline node
            return seen.copy.paths
        self._refuse_mixing(name, folder, seen.pieces)
        if data_dir is None and (prepared := _tfds.find_prepared(self.tfds_name, None)):
            return [prepared]
        return self._fetch(name, folder).paths

    def _survey(self, folder: Path) -> Survey:
        return survey(folder, self.layouts, self.archive_stem)

    def _fetch(self, name: str, folder: Path) -> Found:
        tell(f"Found no {name} in {folder}; downloading it there")
        paths = []
        for index, remote in enumerate(self.downloads):
            try:
                paths.append(fetch(remote, folder))
            except InputError as error:
                rest = [later.url for later in self.downloads[index + 1 :]]
                also = "".join(f"\nAlso needed in that folder: {url}" for url in rest)
                raise InputError(f"{error}{also}") from error
        names = tuple(standard_name(path.name) for path in paths)
        return Found(paths, next((each for each in self.layouts if each.files == names), None))

    def _refuse_mixing(self, name: str, folder: Path, pieces: list[Path]) -> None:
        """Complete only an unfinished download: the user's half may not fit the official one."""
        official = {folder / remote.name: remote for remote in self.downloads}
        own = [path for path in pieces if path not in official or official[path].mismatch(path)]
        if own:
            place = own[0].parent
            present = {standard_name(path.name) for path in pieces if path.parent == place}
            fault = f"{place} holds {own[0].name} but lacks {self._missing(present)}"
            raise InputError(f"{fault}. {self._remedy(name)}")

    def _read(self, name: str, copy: Found) -> ImageData:
        official = [remote.sha256 for remote in self.downloads if remote.sha256]
        with ThreadPoolExecutor(1) as pool:  # hashing overlaps with decompressing
            files = pool.submit(describe_files, copy.paths, [*official, *self.other_checksums])
            try:
                train, test = self._decode(copy)
            except BadFileError as error:
                raise InputError(f"{error}. {self._remedy(name)}") from error
        return with_provenance(
            name,
            train,
            test,
            classes=self.classes,
            full_sizes=self.full_sizes,
            files=files.result(),
        )

    def _decode(self, copy: Found) -> tuple[Split, Split]:
        if copy.layout:
            return copy.layout.decode([read_file(path) for path in copy.paths])
        (archive,) = copy.paths
        blobs = read_archive(archive, {name for layout in self.layouts for name in layout.files})
        for layout in self.layouts:
            if all(name in blobs for name in layout.files):
                return layout.decode([blobs[name] for name in layout.files])
        raise BadFileError(archive, f"lacks {self._missing(set(blobs))}")

    def _missing(self, present: set[str]) -> str:
        nearest = max(self.layouts, key=lambda layout: len(present.intersection(layout.files)))
        return ", ".join(name for name in nearest.files if name not in present)

    def _remedy(self, name: str) -> str:
        urls = "".join(f"\n  {remote.url}" for remote in self.downloads)
        return (
            f"Move that copy away and run `edropout download {name}` with the same --data-dir, "
            f"or mend it from:{urls}"
        )
