"""Finding a data set's files in a folder as people really keep it."""

import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX
from edropout.data._containers import standard_name
from edropout.data._folders import tell
from edropout.data._formats import Layout

MAX_DEPTH = 3  # two folders down, and the folder that an archive unpacks to

_ARCHIVE_ENDING = r"( \(\d+\))?(\.tar|\.tgz|\.zip|(-target)?_archive)"  # the last is Keras 3's
# Other data sets that use MNIST's file names, and share its folder under torchvision and Keras.
_LOOKALIKE = re.compile(r"fashion|kuzushiji|(?<![a-z])([efkq]|not)[-_]?mnist", re.IGNORECASE)


class Found(NamedTuple):
    """A whole copy: the files of `layout` in its order, or one archive if `layout` is None."""

    paths: list[Path]
    layout: Layout | None


class Survey(NamedTuple):
    """The nearest whole copy, and every file seen that belongs to some copy."""

    copy: Found | None
    pieces: list[Path]


def survey(folder: Path, layouts: Sequence[Layout], archive_stem: str) -> Survey:
    """Search level by level. At one level unpacked files beat archives, being quicker to read."""
    wanted = {name for layout in layouts for name in layout.files}
    archive_name = re.compile(f"({archive_stem}){_ARCHIVE_ENDING}")
    pieces: list[Path] = []
    for files in files_by_depth(folder):
        names = {file.path: standard_name(file.name) for file in files}
        level = [Path(path) for path, name in names.items() if name in wanted]
        level = sorted(filter(_is_plausible, level))
        pieces += level
        archives = sorted(path for path, name in names.items() if archive_name.fullmatch(name))
        copies = list(_unpacked_copies(level, layouts))
        copies = copies or [Found([Path(archive)], None) for archive in archives]
        if copies:
            return Survey(_only_copy(copies), pieces)
    return Survey(_scattered_copy(pieces, layouts), pieces)


def files_by_depth(folder: Path) -> Iterator[list[os.DirEntry[str]]]:
    folders = [str(folder)]
    visited = set()  # links can lead to one folder twice
    for _ in range(MAX_DEPTH + 1):
        files, below = [], []
        for current in folders:
            if (real := os.path.realpath(current)) in visited:
                continue
            visited.add(real)
            with suppress(OSError), os.scandir(current) as entries:
                for entry in entries:
                    if _is_file(entry):
                        files.append(entry)
                    elif not _LOOKALIKE.search(entry.name):
                        below.append(entry.path)
        yield files
        folders = sorted(path for path in below if not path.endswith(PARTIAL_SUFFIX))


def _is_file(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_file()
    except OSError:  # a link that loops, or leads where the user may not go
        return False


def _is_plausible(path: Path) -> bool:
    """CIFAR-100's pickles are called `train` and `test`, and so are many other files."""
    if standard_name(path.name) not in ("train", "test") or "cifar-100" in path.parent.name:
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(1) == b"\x80"
    return False


def _unpacked_copies(paths: Sequence[Path], layouts: Sequence[Layout]) -> Iterator[Found]:
    for parent in dict.fromkeys(path.parent for path in paths):
        if copy := _first_whole([path for path in paths if path.parent == parent], layouts):
            yield copy


def _scattered_copy(pieces: Sequence[Path], layouts: Sequence[Layout]) -> Found | None:
    """Files in sibling folders, as `train/` and `test/`, are one copy if none has a rival."""
    places = {(standard_name(path.name), path.parent) for path in pieces}
    has_rivals = len(places) > len({name for name, _ in places})
    are_siblings = len({path.parent.parent for path in pieces}) == 1
    return _first_whole(pieces, layouts) if are_siblings and not has_rivals else None


def _first_whole(paths: Sequence[Path], layouts: Sequence[Layout]) -> Found | None:
    by_name: dict[str, Path] = {}
    for path in paths:
        by_name.setdefault(standard_name(path.name), path)
    for layout in layouts:
        if all(name in by_name for name in layout.files):
            return Found([by_name[name] for name in layout.files], layout)
    return None


def _only_copy(copies: Sequence[Found]) -> Found:
    """Formats side by side are one data set, but the same files in two folders may be two."""
    first, *others = copies
    for other in others:
        if _differ(first, other):
            raise InputError(
                f"There are different copies of the data in {first.paths[0].parent} and "
                f"{other.paths[0].parent}. Give the one that you mean as --data-dir."
            )
    if any(other.paths[0].parent != first.paths[0].parent for other in others):
        tell(f"Several folders hold the data; reading the copy in {first.paths[0].parent}")
    return first


def _differ(one: Found, other: Found) -> bool:
    return any(
        ours.name == theirs.name and not filecmp.cmp(ours, theirs, shallow=False)
        for ours, theirs in zip(one.paths, other.paths, strict=False)
    )
