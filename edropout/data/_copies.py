"""Finding a published image set in a folder as people really keep it."""

import filecmp
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edropout._errors import InputError
from edropout.data import _tfds
from edropout.data._files import (
    MAX_DEPTH,
    BadFileError,
    files_by_depth,
    folder_or_cache,
    standard_name,
    tell,
    tell_unread,
    visible_files,
)
from edropout.data._images import ImageData, Listing
from edropout.data._own import IMAGE_SUFFIXES, ImageTree, list_path, read_parquet, role_of
from edropout.data._published import SHARE_A_FOLDER, Edition, Publication, mentioned

_ARCHIVE_ENDING = r"( \(\d+\))?(\.tar|\.tgz|\.zip|(-target)?_archive)"  # the last is Keras 3's
_DATA_SUFFIX = r"\.(zip|tar|tgz|7z|rar|csv|np[yz]|parquet|arrow|h5|pkl|pt)\b"
_WRAPPERS = {"archive", "data", "images"}  # folders whose names tell no set from another


class Copy(NamedTuple):
    """A data set in memory, and the files or the folder that it was read from."""

    data: ImageData
    paths: list[Path]


@dataclass
class LocalCopies:
    """A search for one data set in `data_dir`, or in the cache if that is None."""

    about: Publication
    data_dir: Path | None
    use_prepared: bool = True  # whether a copy that TensorFlow Datasets prepared will do
    publishers_only: bool = False  # whether only the publisher's own editions will do
    _considered: set[Path] = field(default_factory=set)

    @property
    def folder(self) -> Path:
        return folder_or_cache(self.data_dir)

    def best(self) -> Copy | None:
        """Read the best copy. Without one, name what the user may have taken for a copy."""
        try:
            for read in self._readers():
                if (copy := read()) and self._admit(copy):
                    return copy
            self._refuse_part_of_another_copy()
        except BadFileError as error:
            urls = "".join(f"\n  {remote.url}" for remote in self.about.downloads)
            raise InputError(
                f"{error}. Move that copy away and run `edropout download {self.about.name}` with "
                f"the same --data-dir, or mend it from:{urls}"
            ) from error
        self._tell_lookalikes()
        return None

    def with_hash(self, sha256: object) -> Copy | None:
        """Read the copy whose images and labels have this hash, whichever is the best."""
        for read in self._readers():
            with suppress(InputError):  # if no other copy is the one, `best` tells the fault
                copy = read()
                if copy and copy.data.provenance["sha256"] == sha256 and self._admit(copy):
                    return copy
        return None

    def _readers(self) -> Iterator[Callable[[], Copy | None]]:
        """Yield a function to read each thing that may be a copy, the best first."""
        for owners in self._owners():
            for equals in _whole_copies(self.about, self.folder, owners):
                yield from (partial(self._read_files, paths, equals) for paths in equals)
        if self.use_prepared and not self.publishers_only:
            yield self._read_prepared
        for path, list_it in _other_forms(self.about, self.folder):
            self._considered |= {path} - {self.folder}
            if not (list_it and self.publishers_only):
                yield partial(self._read_other_form, path, list_it)

    def _owners(self) -> list[set[str | None]]:
        """The sets in whose folders to look, in turn. None stands for a folder named after none."""
        if self.about.name in SHARE_A_FOLDER:
            return [{None, *SHARE_A_FOLDER}]
        return [{self.about.name}, {None}] if self.data_dir else [{self.about.name}]

    def _read_files(self, paths: list[Path], equals: list[list[Path]]) -> Copy:
        """Editions side by side are one data set, but the same files in two folders may be two."""
        for other in equals:
            pairs = [(a, b) for a, b in zip(paths, other, strict=False) if a != b]
            if any(a.name == b.name and not filecmp.cmp(a, b, shallow=False) for a, b in pairs):
                raise InputError(
                    f"There are different copies of the data in {paths[0].parent} and "
                    f"{other[0].parent}. Give the one that you mean as --data-dir."
                )
        if len({other[0].parent for other in equals}) > 1:
            tell(f"Several folders hold the data; reading the copy in {paths[0].parent}")
        return Copy(self.about.read_files(paths), paths)

    def _read_prepared(self) -> Copy | None:
        about = self.about
        try:
            if not (path := _tfds.find_prepared(about.tfds_name, self.data_dir)):
                return None
            data = _tfds.read_prepared(about.name, path, about.full_sizes, about.class_names)
        except _tfds.MissingLibraryError as error:
            tell(f"Not reading the prepared copy of {about.name}: {error}")
            return None
        tell(f"Reading {about.name} from the copy that TensorFlow Datasets prepared in {path}")
        return Copy(data, [path])

    def _read_other_form(self, path: Path, list_it: Callable[[], Listing] | None) -> Copy | None:
        """Read what may be a copy, or say why it is none."""
        about, folder = self.about, self.folder
        is_named = mentioned(folder.absolute().name / path.relative_to(folder)) == about.name
        try:
            data = about.read_listing(list_it()) if list_it else about.read_files([path])
            if not is_named and np.unique(data.train.labels).size <= about.classes // 2:
                raise InputError("it lacks half of the classes.")
        except InputError as error:
            if isinstance(error, BadFileError) and (is_named or path.is_dir()):
                raise
            tell(f"Not reading {path} as {about.name}: {error}")
            return None
        tell(f"Reading {about.name} from {path}")
        return Copy(data, [path])

    def _admit(self, copy: Copy) -> bool:
        """Whether to use the copy. If its images are not the publisher's, it gets a warning."""
        name, found = self.about.name, self.about.identify(copy.data)
        if found in SHARE_A_FOLDER and name not in SHARE_A_FOLDER:  # that one's files lie anywhere
            tell(f"Not reading {copy.paths[0]} as {name}: it is {found}")
            return False
        if found != name:
            whose = f": they are those of {found}" if found else ""
            tell(warning := f"The images read as {name} are not its publisher's{whose}.")
            copy.data.provenance.update(complete=False, warning=warning)
        return True

    def _refuse_part_of_another_copy(self) -> None:
        """Half of the user's own copy is a mistake to mend, and no reason to download another."""
        levels = _files_and_archives(self.about, self.folder, self._owners()[0])
        pieces = [path for files, _ in levels for path in files]
        official = {self.folder / remote.name: remote for remote in self.about.downloads}
        for path in pieces:
            if path not in official or official[path].mismatch(path):
                present = {standard_name(p.name) for p in pieces if p.parent == path.parent}
                missing = self.about.missing(present)
                raise BadFileError(f"{path.parent} holds {path.name} but lacks {missing}")

    def _tell_lookalikes(self) -> None:
        name, folder = self.about.name, self.folder
        known = self._considered | {folder / remote.name for remote in self.about.downloads}
        stems = {Path(file).stem for file in self.about.file_names} - {"train", "test"}

        def is_like_a_copy(path: Path) -> bool:
            said, file = mentioned(path.relative_to(folder)), standard_name(path.name)
            is_unnamed_data = not said and re.search(_DATA_SUFFIX, file)
            return bool(said == name or is_unnamed_data or any(stem in file for stem in stems))

        alike = filter(is_like_a_copy, visible_files(folder, MAX_DEPTH + 2))
        unread = [path for path in alike if known.isdisjoint([path, *path.parents])]
        tell_unread(unread, f"{name} is not read in that form or place (see docs/data.md)")


def _whole_copies(
    about: Publication, folder: Path, owners: set[str | None]
) -> Iterator[list[list[Path]]]:
    """Yield groups of equally good copies, the nearest first. A copy is a list of files."""
    pieces: list[Path] = []
    for files, archives in _files_and_archives(about, folder, owners):
        pieces += files
        yield [
            copy
            for parent in dict.fromkeys(path.parent for path in files)
            for copy in _whole_editions([p for p in files if p.parent == parent], about.editions)
        ]
        yield [[path] for path in archives]  # unpacked files came first, being quicker to read

    # Files in sibling folders, as `train/` and `test/`, are one copy if none has a rival.
    places = {(standard_name(path.name), path.parent) for path in pieces}
    has_rivals = len(places) > len({name for name, _ in places})
    parents = {path.parent for path in pieces}
    if len(parents) > 1 and len({parent.parent for parent in parents}) == 1 and not has_rivals:
        yield _whole_editions(pieces, about.editions)[:1]


def _files_and_archives(
    about: Publication, folder: Path, owners: set[str | None]
) -> Iterator[tuple[list[Path], list[Path]]]:
    """Yield, for each depth, an edition's files and archives in the folders of the `owners`."""
    wanted = about.file_names
    archive_name = re.compile(f"({about.archive_stem}){_ARCHIVE_ENDING}")
    for files in files_by_depth(folder):
        names = {
            path: name
            for path in files
            if ((name := standard_name(path.name)) in wanted or archive_name.fullmatch(name))
            and mentioned(path.parent.relative_to(folder)) in owners
            and os.path.isfile(path)  # noqa: PTH113
        }
        loose = [path for path in names if names[path] in wanted and _is_plausible(path)]
        yield loose, [path for path in names if names[path] not in wanted]


def _is_plausible(path: Path) -> bool:
    """CIFAR-100's pickles are called `train` and `test`, and so are many other files."""
    if standard_name(path.name) not in ("train", "test") or mentioned(Path(path.parent.name)):
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(1) == b"\x80"
    return False


def _whole_editions(paths: Sequence[Path], editions: Sequence[Edition]) -> list[list[Path]]:
    by_name = {standard_name(path.name): path for path in reversed(paths)}
    whole = (edition.files for edition in editions if set(edition.files) <= set(by_name))
    return [[by_name[name] for name in files] for files in whole]


def _is_zipped_copy(path: Path, about: Publication) -> bool:
    """Whether this is a zip of an edition, whatever it is called: Kaggle's is `archive.zip`."""
    if path.suffix.lower() not in IMAGE_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            members = [Path(member) for member in archive.namelist()]
            names_no_other = all(mentioned(member) in (about.name, None) for member in members)
            return names_no_other and bool(_whole_editions(members, about.editions))
    return False


def _other_forms(
    about: Publication, folder: Path
) -> Iterator[tuple[Path, Callable[[], Listing] | None]]:
    """Yield zip files, then the user's forms where they are at the top or named for the set."""
    name, files = about.name, visible_files(folder, MAX_DEPTH + 1)
    for path in files:
        may_be_zip = path.suffix.lower() == ".zip" or folder in path.parents[:2]
        is_free = may_be_zip and mentioned(path.relative_to(folder)) in (name, None)
        if is_free and _is_zipped_copy(path, about):
            yield path, None

    wrappers = _WRAPPERS | {Path(remote.url).parent.name for remote in about.hub_downloads}

    def is_meant(path: Path, holder: Path) -> bool:
        said = mentioned(folder.absolute().name / path.relative_to(folder))
        return said == name or (not said and {*holder.relative_to(folder).parts} <= wrappers)

    shards: dict[Path, list[Path]] = defaultdict(list)
    for path in files:
        if path.suffix == ".npz" and is_meant(path, path.parent):
            yield path, partial(list_path, path)
        elif path.suffix == ".parquet":
            is_in_split_folder = path.parent != folder and role_of(path.parent.name)
            holder = path.parent.parent if is_in_split_folder else path.parent
            if is_meant(path, holder):
                shards[holder].append(path)
    yield from ((at, partial(read_parquet, at, paths)) for at, paths in shards.items())
    tree = ImageTree(folder, {p.parent for p in files if p.suffix.lower() in IMAGE_SUFFIXES})
    for holder in sorted(tree.parents):
        names = [child.name for child in tree.children(holder)]
        looks_right = len(names) == about.classes or "train" in map(role_of, names)
        is_one_split = holder != folder and role_of(holder.name)
        if looks_right and is_meant(holder, holder) and not is_one_split:
            yield holder, partial(list_path, holder)
