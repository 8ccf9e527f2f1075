"""Finding a published data set in a folder as people really keep it."""

import filecmp
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from edropout._errors import InputError
from edropout.data._containers import standard_name
from edropout.data._folders import MAX_DEPTH, files_by_depth, tell, tell_unread, visible_files
from edropout.data._images._class_folders import IMAGE_SUFFIXES
from edropout.data._images._formats import Layout
from edropout.data._images._listing import Listing, role_of
from edropout.data._images._own import list_path
from edropout.data._images._parquet import read_parquet
from edropout.data._mentions import mentioned

_ARCHIVE_ENDING = r"( \(\d+\))?(\.tar|\.tgz|\.zip|(-target)?_archive)"  # the last is Keras 3's
_DATA_SUFFIX = r"\.(zip|tar|tgz|7z|rar|csv|np[yz]|parquet|arrow|h5|pkl|pt)\b"
_WRAPPERS = {"archive", "data", "images", "plain_text", "cropped_digits"}  # which name no set


def find_copy(
    folder: Path, labels: set[str | None], layouts: Sequence[Layout], archive_stem: str
) -> tuple[list[Path], list[Path]]:
    """Return the nearest whole copy (a layout's files, or one archive), and every piece seen.

    Only folders that are named after one of `labels` count, where None stands for no data set.
    """
    pieces: list[Path] = []
    for loose, archives in _candidates_by_depth(folder, labels, layouts, archive_stem):
        pieces += loose
        # Unpacked files beat archives, being quicker to read.
        if copies := _whole_by_folder(loose, layouts) or [[path] for path in archives]:
            return _only_copy(*copies), pieces
    return _whole_across_siblings(pieces, layouts), pieces


def all_copies(
    folder: Path, labels: set[str | None], layouts: Sequence[Layout], archive_stem: str
) -> Iterator[list[Path]]:
    """Yield every whole copy that `find_copy` could choose if the others were absent."""
    pieces: list[Path] = []
    for loose, archives in _candidates_by_depth(folder, labels, layouts, archive_stem):
        pieces += loose
        for layout in layouts:
            yield from _whole_by_folder(loose, [layout])
        yield from ([path] for path in archives)
    spread = _whole_across_siblings(pieces, layouts)
    if len({path.parent for path in spread}) > 1:
        yield spread


def _candidates_by_depth(
    folder: Path, labels: set[str | None], layouts: Sequence[Layout], archive_stem: str
) -> Iterator[tuple[list[Path], list[Path]]]:
    """Yield, for each depth, the files that belong to a layout and the archives of one."""
    wanted = {name for layout in layouts for name in layout.files}
    archive_name = re.compile(f"({archive_stem}){_ARCHIVE_ENDING}")
    for files in files_by_depth(folder):
        names = {
            path: name
            for path in files
            if ((name := standard_name(path.name)) in wanted or archive_name.fullmatch(name))
            and mentioned(path.parent.relative_to(folder)) in labels
            and os.path.isfile(path)  # noqa: PTH113
        }
        loose = [path for path in names if names[path] in wanted and _is_plausible(path)]
        yield loose, [path for path in names if names[path] not in wanted]


def _whole_by_folder(files: Sequence[Path], layouts: Sequence[Layout]) -> list[list[Path]]:
    folders = dict.fromkeys(path.parent for path in files)
    groups = ([path for path in files if path.parent == folder] for folder in folders)
    return [copy for group in groups if (copy := _first_whole(group, layouts))]


def _whole_across_siblings(pieces: Sequence[Path], layouts: Sequence[Layout]) -> list[Path]:
    """Files in sibling folders, as `train/` and `test/`, are one copy if none has a rival."""
    places = {(standard_name(path.name), path.parent) for path in pieces}
    has_rivals = len(places) > len({name for name, _ in places})
    are_siblings = len({path.parent.parent for path in pieces}) == 1
    return _first_whole(pieces, layouts) if are_siblings and not has_rivals else []


def _is_zipped_copy(path: Path, name: str, layouts: Sequence[Layout]) -> bool:
    """Whether this is a zip of a layout, whatever it is called: Kaggle's is `archive.zip`."""
    if path.suffix.lower() not in IMAGE_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            members = [Path(member) for member in archive.namelist()]
            names_no_other = all(mentioned(member) in (name, None) for member in members)
            return names_no_other and bool(_first_whole(members, layouts))
    return False


def find_other_forms(
    name: str, folder: Path, layouts: Sequence[Layout], classes: int
) -> Iterator[tuple[Path, Callable[[], Listing] | None]]:
    """Yield zip files, then the user's forms where they are at the top or named for the set."""
    files = visible_files(folder, MAX_DEPTH + 1)
    for path in files:
        may_be_zip = path.suffix.lower() == ".zip" or folder in path.parents[:2]
        is_free = may_be_zip and mentioned(path.relative_to(folder)) in (name, None)
        if is_free and _is_zipped_copy(path, name, layouts):
            yield path, None

    def is_meant(path: Path, holder: Path) -> bool:
        said = mentioned(folder.absolute().name / path.relative_to(folder))
        return said == name or (not said and {*holder.relative_to(folder).parts} <= _WRAPPERS)

    tables: dict[Path, list[Path]] = defaultdict(list)
    inner = defaultdict(set)
    for path in files:
        if path.suffix == ".npz" and is_meant(path, path.parent):
            yield path, partial(list_path, path)
        elif path.suffix == ".parquet":
            is_in_split_folder = path.parent != folder and role_of(path.parent.name)
            holder = path.parent.parent if is_in_split_folder else path.parent
            if is_meant(path, holder):
                tables[holder].append(path)
    yield from ((at, partial(read_parquet, at, paths)) for at, paths in tables.items())
    for leaf in {path.parent for path in files if path.suffix.lower() in IMAGE_SUFFIXES}:
        for each in [leaf, *leaf.parents][: len(leaf.parts) - len(folder.parts)]:
            inner[each.parent].add(each.name)
    for holder, names in sorted(inner.items()):
        looks_right = len(names) == classes or "train" in map(role_of, names)
        if (
            looks_right
            and is_meant(holder, holder)
            and (holder == folder or not role_of(holder.name))
        ):
            yield holder, partial(list_path, holder)


def tell_lookalikes(name: str, folder: Path, layouts: Sequence[Layout], known: set[Path]) -> None:
    """Before a download, name what the user may have taken for a copy."""
    stems = {Path(file).stem for layout in layouts for file in layout.files} - {"train", "test"}
    pattern = re.compile("|".join([_DATA_SUFFIX, *stems]))
    family = (name, None, "fashion_mnist", "another MNIST") if name == "mnist" else (name, None)
    unread = [
        path
        for path in visible_files(folder, MAX_DEPTH + 2)
        if (said := mentioned(path.relative_to(folder))) in family
        and (said == name or pattern.search(standard_name(path.name)))
        and known.isdisjoint([path, *path.parents])
    ]
    tell_unread(unread, f"{name} is not read in that form or place (see docs/data.md)")


def _is_plausible(path: Path) -> bool:
    """CIFAR-100's pickles are called `train` and `test`, and so are many other files."""
    if standard_name(path.name) not in ("train", "test") or "cifar-100" in path.parent.name:
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(1) == b"\x80"
    return False


def _first_whole(paths: Sequence[Path], layouts: Sequence[Layout]) -> list[Path]:
    by_name = {standard_name(path.name): path for path in reversed(paths)}
    whole = (layout.files for layout in layouts if set(layout.files) <= set(by_name))
    return [by_name[name] for name in next(whole, ())]


def _only_copy(first: list[Path], *others: list[Path]) -> list[Path]:
    """Formats side by side are one data set, but the same files in two folders may be two."""
    for other in others:
        pairs = zip(first, other, strict=False)
        if any(a.name == b.name and not filecmp.cmp(a, b, shallow=False) for a, b in pairs):
            raise InputError(
                f"There are different copies of the data in {first[0].parent} and "
                f"{other[0].parent}. Give the one that you mean as --data-dir."
            )
    if any(other[0].parent != first[0].parent for other in others):
        tell(f"Several folders hold the data; reading the copy in {first[0].parent}")
    return first
