"""A data set that its publisher offers as files: find a copy or download one, then read it."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edropout._errors import InputError
from edropout.data import _folders
from edropout.data._containers import BadFileError, read_archive, read_file, standard_name
from edropout.data._downloads import DownloadError, RemoteFile, fetch
from edropout.data._folders import tell
from edropout.data._images import _search, _tfds
from edropout.data._images._data import ImageData, describe_files, with_provenance
from edropout.data._images._formats import Layout
from edropout.data._images._identity import true_name
from edropout.data._images._listing import Listing
from edropout.data._images._own import gather
from edropout.data._images._parquet import read_parquet
from edropout.data._mentions import mentioned

Copy = tuple[ImageData, list[Path]]  # the images, and where they were read

_HUB = "https://huggingface.co/datasets"
_FASHION = "fashion_mnist"


@dataclass(frozen=True)
class PublishedImages:
    class_names: tuple[str, ...]
    shape: tuple[int, int, int]
    full_sizes: tuple[int, int]  # training and test examples
    downloads: tuple[RemoteFile, ...]
    hub_folder: str  # of the second source, Hugging Face's Parquet files
    layouts: tuple[Layout, ...]
    archive_stem: str  # a regular expression for the names of archives that hold a layout
    tfds_name: str
    other_checksums: tuple[str, ...] = ()  # of official files that we read but do not download

    @property
    def classes(self) -> int:
        return len(self.class_names)

    def load(self, name: str, data_dir: Path | None) -> ImageData:
        folder = data_dir and _folders.existing_folder(data_dir)
        copy = self._find(name, folder, use_prepared=True)
        if not copy and folder and not os.access(folder, os.W_OK):
            tell(f"{folder} holds no {name} and is read-only, so the cache is used instead")
            return self.load(name, None)
        return (copy or self._fetch(name, folder))[0]

    def download(self, name: str, data_dir: Path | None) -> list[Path]:
        # A copy is read, so that a damaged one fails here and not on the offline node.
        copy = self._find(name, data_dir, use_prepared=data_dir is None)
        return (copy or self._fetch(name, data_dir))[1]

    def _find(self, name: str, data_dir: Path | None, use_prepared: bool) -> Copy | None:
        try:
            for data, paths in self._copies(name, data_dir, use_prepared):
                official = {file["official"] for file in data.provenance["files"]}
                found = name if official == {True} else true_name(data, self.full_sizes)
                if (name, found) == (_FASHION, "mnist"):  # the two may share a folder
                    tell(f"Not reading {paths[0]} as {name}: it is MNIST")
                    continue
                if found != name:
                    whose = f": they are those of {found}" if found else ""
                    tell(warning := f"The images read as {name} are not its publisher's{whose}.")
                    data.provenance.update(complete=False, warning=warning)
                return data, paths
        except BadFileError as error:
            urls = "".join(f"\n  {remote.url}" for remote in self.downloads)
            raise InputError(
                f"{error}. Move that copy away and run `edropout download {name}` with the same "
                f"--data-dir, or mend it from:{urls}"
            ) from error
        return None

    def _copies(self, name: str, data_dir: Path | None, use_prepared: bool) -> Iterator[Copy]:
        """Yield the copies on this machine, best first, and then name what else is there."""
        folder = _folders.folder_or_cache(data_dir)
        # MNIST's file names are Fashion-MNIST's too, so only a folder's name tells them apart.
        searches: list[set[str | None]] = [{None, "mnist", "svhn", "cifar10", "cifar100"}]
        if name == _FASHION:
            searches = [{name}, {None}] if data_dir else [{name}]
        seen: list[list[Path]] = []
        for labels in searches:
            paths, pieces = _search.find_copy(folder, labels, self.layouts, self.archive_stem)
            seen.append(pieces)
            if paths:
                yield self._read(name, paths), paths
        if use_prepared and (prepared := _tfds.find_prepared(self.tfds_name, data_dir)):
            tell(f"Reading {name} from the copy that TensorFlow Datasets prepared in {prepared}")
            yield _tfds.read_prepared(name, prepared, self.full_sizes, self.class_names), [prepared]

        official = {folder / remote.name: remote for remote in self.downloads}
        known = set(official)
        for path, list_it in _search.find_other_forms(name, folder, self.layouts, self.classes):
            is_named = mentioned(folder.absolute().name / path.relative_to(folder)) == name
            known |= {path} - {folder}
            try:
                data = self._gather(name, list_it()) if list_it else self._read(name, [path])
                if not is_named and np.unique(data.train.labels).size <= self.classes // 2:
                    raise InputError("it lacks half of the classes.")
            except InputError as error:
                if isinstance(error, BadFileError) and (is_named or path.is_dir()):
                    raise
                tell(f"Not reading {path} as {name}: {error}")
            else:
                tell(f"Reading {name} from {path}")
                yield data, [path]

        # Complete only an unfinished download: the user's half may not fit the official one.
        for path in seen[0]:
            if path not in official or official[path].mismatch(path):
                present = {standard_name(p.name) for p in seen[0] if p.parent == path.parent}
                missing = self._missing(present)
                raise BadFileError(f"{path.parent} holds {path.name} but lacks {missing}")
        _search.tell_lookalikes(name, folder, self.layouts, known)

    def _fetch(self, name: str, data_dir: Path | None) -> Copy:
        folder = _folders.folder_or_cache(data_dir)
        tell(f"Found no {name} in {folder}; downloading it there")
        try:
            paths = [fetch(remote, folder) for remote in self.downloads]
        except DownloadError as error:
            tell(f"{str(error).splitlines()[0]} Trying Hugging Face's copy.")
            try:
                return self._fetch_from_hub(name, folder)
            except DownloadError as second:
                rest = [each.url for each in self.downloads if not (folder / each.name).exists()]
                also = "".join(f"\nAlso needed in that folder: {url}" for url in rest[1:])
                reason = str(second).splitlines()[0]
                raise InputError(
                    f"{error}{also}\nThe second source failed too. {reason}"
                ) from error
        return self._read(name, paths), paths

    def _fetch_from_hub(self, name: str, folder: Path) -> Copy:
        """No checksum of these files is confirmed, so the images themselves are checked."""
        paths = []
        for split in ("test", "train"):  # a training file alone would pass for a copy
            url = f"{_HUB}/{self.hub_folder}/{split}-00000-of-00001.parquet"
            paths.append(fetch(RemoteFile(url, saved_as=f"{name}-parquet/{split}.parquet"), folder))
        try:
            data = self._gather(name, read_parquet(paths[0].parent, paths))
            if not data.provenance["complete"] or true_name(data, self.full_sizes) != name:
                raise InputError(f"they are not the images of {name}.")
        except InputError as error:
            for path in paths:
                path.unlink(missing_ok=True)
            raise DownloadError(f"Its files were discarded: {error}") from error
        return data, [paths[0].parent]

    def _gather(self, name: str, listing: Listing) -> ImageData:
        return gather(name, listing, self.class_names, self.shape, self.full_sizes)

    def _read(self, name: str, paths: list[Path]) -> ImageData:
        """Read a layout's files, or one archive that holds them."""
        official = {*(remote.sha256 for remote in self.downloads), *self.other_checksums}
        wanted = {file for layout in self.layouts for file in layout.files}
        with ThreadPoolExecutor(1) as pool:  # hashing overlaps with decompressing
            files = pool.submit(describe_files, paths, official)
            if standard_name(paths[0].name) in wanted:
                blobs = {standard_name(path.name): read_file(path) for path in paths}
            else:
                blobs = read_archive(paths[0], wanted)
            layout = next((each for each in self.layouts if set(each.files) <= set(blobs)), None)
            if not layout:
                raise BadFileError(f"{paths[0]} lacks {self._missing(set(blobs))}")
            splits = layout.decode([blobs[file] for file in layout.files], self.shape, self.classes)
        return with_provenance(
            name,
            *splits,
            classes=self.classes,
            full_sizes=self.full_sizes,
            files=files.result(),
            class_names=self.class_names,
        )

    def _missing(self, present: set[str]) -> str:
        nearest = max(self.layouts, key=lambda layout: len(present.intersection(layout.files)))
        return ", ".join(name for name in nearest.files if name not in present)
