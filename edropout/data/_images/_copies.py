"""The copies of a published image set that are on this machine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from edropout._errors import InputError
from edropout.data._containers import BadFileError, standard_name
from edropout.data._folders import folder_or_cache, tell
from edropout.data._images import _search, _tfds
from edropout.data._images._data import ImageData
from edropout.data._images._identity import true_name
from edropout.data._images._listing import Listing
from edropout.data._images._own import gather
from edropout.data._images._publication import Copy, Publication
from edropout.data._mentions import mentioned

_FASHION = "fashion_mnist"
_NAMES_OF_SHARED_FOLDERS: set[str | None] = {None, "mnist", "svhn", "cifar10", "cifar100"}


@dataclass(frozen=True)
class LocalCopies:
    """The copies of one data set in `data_dir`, or in the cache if that is None."""

    about: Publication
    name: str
    data_dir: Path | None

    @property
    def folder(self) -> Path:
        return folder_or_cache(self.data_dir)

    def best(self, *, use_prepared: bool, publishers_only: bool) -> Copy | None:
        """Read the best copy. Without one, name what the user may have taken for a copy.

        Args:
            use_prepared: Whether a copy that TensorFlow Datasets prepared will do.
            publishers_only: Whether only the publisher's own file formats will do.
        """
        try:
            for copy in self._in_order(use_prepared, publishers_only):
                found = self._identify(copy.data)
                if (self.name, found) != (_FASHION, "mnist"):  # the two may share a folder
                    return self._marked(copy, found)
                tell(f"Not reading {copy.paths[0]} as {self.name}: it is MNIST")
        except BadFileError as error:
            urls = "".join(f"\n  {remote.url}" for remote in self.about.downloads)
            raise InputError(
                f"{error}. Move that copy away and run `edropout download {self.name}` with the "
                f"same --data-dir, or mend it from:{urls}"
            ) from error
        return None

    def with_hash(self, sha256: str) -> Copy | None:
        """Read the copy whose images and labels have this hash, whichever is the best."""
        for path, read in self._all_readings():
            try:
                data = read()
            except InputError:  # another copy may be the one; if none is, `best` tells the fault
                continue
            if data.provenance["sha256"] == sha256:
                return self._marked(Copy(data, [path]), self._identify(data))
        return None

    def _in_order(self, use_prepared: bool, publishers_only: bool) -> Iterator[Copy]:
        about, name, folder = self.about, self.name, self.folder
        pieces = []
        for folder_names in self._folder_names():
            paths, seen = _search.find_copy(folder, folder_names, about.layouts, about.archive_stem)
            pieces.append(seen)
            if paths:
                yield Copy(about.read_files(name, paths), paths)
        if use_prepared and not publishers_only and (prepared := self._find_prepared()):
            tell(f"Reading {name} from the copy that TensorFlow Datasets prepared in {prepared}")
            yield Copy(self._read_prepared(prepared), [prepared])

        known = {folder / remote.name for remote in about.downloads}
        for path, list_it in self._other_forms():
            known |= {path} - {folder}
            if list_it and publishers_only:
                continue
            if data := self._read_other_form(path, list_it):
                yield Copy(data, [path])
        self._refuse_part_of_another_copy(pieces[0])
        _search.tell_lookalikes(name, folder, about.layouts, known)

    def _all_readings(self) -> Iterator[tuple[Path, Callable[[], ImageData]]]:
        """Yield each place that a run may have read, with a function that reads it."""
        about, name = self.about, self.name
        for folder_names in self._folder_names():
            copies = _search.all_copies(
                self.folder, folder_names, about.layouts, about.archive_stem
            )
            for paths in copies:
                yield paths[0], partial(about.read_files, name, paths)
        if prepared := self._find_prepared():
            yield prepared, partial(self._read_prepared, prepared)
        for path, list_it in self._other_forms():
            if list_it is None:
                yield path, partial(about.read_files, name, [path])
            else:
                yield path, partial(self._read_listed, list_it)
                yield path, partial(self._read_with_own_classes, list_it)

    def _folder_names(self) -> list[set[str | None]]:
        """MNIST's file names are Fashion-MNIST's too, so only a folder's name tells them apart."""
        if self.name != _FASHION:
            return [_NAMES_OF_SHARED_FOLDERS]
        return [{_FASHION}, {None}] if self.data_dir else [{_FASHION}]

    def _find_prepared(self) -> Path | None:
        return _tfds.find_prepared(self.about.tfds_name, self.data_dir)

    def _read_prepared(self, path: Path) -> ImageData:
        return _tfds.read_prepared(self.name, path, self.about.full_sizes, self.about.class_names)

    def _other_forms(self) -> Iterator[tuple[Path, Callable[[], Listing] | None]]:
        about = self.about
        return _search.find_other_forms(self.name, self.folder, about.layouts, about.classes)

    def _read_listed(self, list_it: Callable[[], Listing]) -> ImageData:
        return self.about.read_listing(self.name, list_it())

    def _read_with_own_classes(self, list_it: Callable[[], Listing]) -> ImageData:
        """Stored runs may have used a copy whose classes are not named as the publisher's are."""
        return gather(self.name, list_it(), None, self.about.shape, self.about.full_sizes)

    def _read_other_form(
        self, path: Path, list_it: Callable[[], Listing] | None
    ) -> ImageData | None:
        """Read what may be a copy, or say why it is none."""
        name, folder = self.name, self.folder
        is_named = mentioned(folder.absolute().name / path.relative_to(folder)) == name
        try:
            data = self._read_listed(list_it) if list_it else self.about.read_files(name, [path])
            if not is_named and np.unique(data.train.labels).size <= self.about.classes // 2:
                raise InputError("it lacks half of the classes.")
        except InputError as error:
            if isinstance(error, BadFileError) and (is_named or path.is_dir()):
                raise
            tell(f"Not reading {path} as {name}: {error}")
            return None
        tell(f"Reading {name} from {path}")
        return data

    def _refuse_part_of_another_copy(self, pieces: list[Path]) -> None:
        """Only a download is completed, since the user's half may not fit the official half."""
        official = {self.folder / remote.name: remote for remote in self.about.downloads}
        for path in pieces:
            if path not in official or official[path].mismatch(path):
                present = {standard_name(p.name) for p in pieces if p.parent == path.parent}
                missing = self.about.missing(present)
                raise BadFileError(f"{path.parent} holds {path.name} but lacks {missing}")

    def _identify(self, data: ImageData) -> str | None:
        is_official = {file["official"] for file in data.provenance["files"]} == {True}
        return self.name if is_official else true_name(data, self.about.full_sizes)

    def _marked(self, copy: Copy, found: str | None) -> Copy:
        """Add a warning to the provenance if the images were `found` to be other ones."""
        if found != self.name:
            whose = f": they are those of {found}" if found else ""
            tell(warning := f"The images read as {self.name} are not its publisher's{whose}.")
            copy.data.provenance.update(complete=False, warning=warning)
        return copy
