"""Finding files in a data folder, and getting bytes out of them. Nothing is unpacked to disk."""

import difflib
import hashlib
import io
import os
import re
import sys
import tarfile
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from xopen import xopen

from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX

MAX_DEPTH = 3  # two folders down, and the folder that an archive unpacks to
MAX_FILE_BYTES = 2**29  # nearly three times the largest official file

Blob = tuple[str, bytes]  # how to name a file in a message, and its decompressed content


class BadFileError(InputError):
    """A file is not what it should be. The caller adds the remedy."""


class TooLargeError(InputError):
    """Data needs more memory than there is. Its file is not at fault."""


def folder_or_cache(data_dir: Path | None) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "edropout")
    return Path(data_dir or os.environ.get("EDROPOUT_DATA_DIR") or cache).expanduser()


def existing_folder(data_dir: Path) -> Path:
    """Refuse a mistyped folder, which would otherwise start a download into a new one."""
    folder = Path(data_dir).expanduser()
    if os.path.isfile(folder):  # noqa: PTH113 (Path's tests raise on a forbidden parent)
        raise InputError(f"{folder} is a file. Give its folder as --data-dir: {folder.parent}")
    if not os.path.isdir(folder):  # noqa: PTH112
        raise InputError(
            f"The data folder {folder} does not exist.{suggestion(folder)} To create and fill it, "
            f"run `edropout download DATASET --data-dir {folder}`; to use the cache, leave "
            "--data-dir out."
        )
    if not os.access(folder, os.R_OK | os.X_OK):
        raise InputError(f"You have no permission to read the data folder {folder}.")
    return folder


def suggestion(path: Path) -> str:
    _, folders, files = next(os.walk(path.parent), ("", [], []))
    close = difflib.get_close_matches(path.name, folders + files, n=1)
    return f" Did you mean {path.with_name(close[0])}?" if close else ""


def files_by_depth(folder: Path, depth: int = MAX_DEPTH) -> Iterator[list[Path]]:
    """Yield the files in `folder`, then those one folder down, and so on, each level sorted."""
    folders, visited = [folder], set()  # links can lead to one folder twice
    for _ in range(depth + 1):
        files, below = [], []
        for current in folders:
            if (real := os.path.realpath(current)) not in visited:
                visited.add(real)
                _, inner, names = next(os.walk(current, onerror=_tell_unreadable), ("", [], []))
                files += [current / name for name in names if not name.endswith(PARTIAL_SUFFIX)]
                below += [current / name for name in inner if not name.endswith(PARTIAL_SUFFIX)]
        yield sorted(files, key=str)
        folders = sorted(below, key=str)


def visible_files(folder: Path, depth: int = MAX_DEPTH) -> list[Path]:
    """The files, nearest first, without hidden ones and those that systems leave behind."""
    return [
        path
        for level in files_by_depth(folder, depth)
        for path in level
        if not any(
            part.startswith((".", "__MACOSX", "@eaDir")) for part in path.parts[len(folder.parts) :]
        )
    ]


def tell(message: str) -> None:
    """Say where data comes from when that is not what the user would assume."""
    print(message, file=sys.stderr)


def tell_unread(paths: Sequence[Path], reason: str) -> None:
    if paths:
        more = f" and {len(paths) - 5:,} more" if len(paths) > 5 else ""
        tell(f"Not reading {', '.join(map(str, paths[:5]))}{more}: {reason}")


def _tell_unreadable(error: OSError) -> None:
    if isinstance(error, PermissionError):
        tell(f"Not reading {error.filename}: you have no permission")


@contextmanager
def needing_memory(where: object) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise TooLargeError(
            f"{where} does not fit in the memory that is free. Use fewer or smaller examples, or "
            "a machine with more memory."
        ) from error


@contextmanager
def reading(where: object, kind: str) -> Iterator[None]:
    """Turn any error into one that names the file. Parsers raise all kinds on damaged input."""
    try:
        with needing_memory(where):
            yield
    except InputError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise BadFileError(f"{where} cannot be opened ({error.strerror})") from error
    except Exception as error:
        reason = f"missing: {error}" if isinstance(error, KeyError) else error
        raise BadFileError(f"{where} is cut short, damaged or not {kind} ({reason})") from error


@contextmanager
def decompressed(path: Path) -> Iterator[Any]:
    """Open a file, and tell its compression by its content.

    Browsers may decompress a download and keep its `.gz`, so the name is hidden from xopen.
    """
    with (
        path.open("rb") as file,
        open(file.fileno(), "rb", closefd=False) as nameless,
        xopen(nameless, "rb", threads=0) as stream,
    ):
        yield stream


def drain(stream: IO[bytes]) -> None:
    """Read to the end, which is where a compressed stream checks its length and checksum."""
    while stream.read(2**20):
        pass


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe_file(path: Path) -> dict[str, Any]:
    return {"name": path.name, "bytes": path.stat().st_size, "sha256": hash_file(path)}


def standard_name(name: str) -> str:
    """The publisher's spelling of a file name, without its folder or a compression suffix."""
    return re.sub(r"\.(gz|bz2|xz)$", "", PurePosixPath(name).name.lower()).replace(".idx", "-idx")


def refuse_oversized(where: object, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BadFileError(f"{where} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")


def read_file(path: Path) -> Blob:
    with reading(path, "data"), path.open("rb") as file:
        return _blob(str(path), file)


def read_archive(path: Path, wanted: Collection[str]) -> dict[str, Blob]:
    """The regular files of a tar or zip archive that have a `wanted` standard name."""
    blobs: dict[str, Blob] = {}
    with reading(path, "a tar or zip archive"):
        for member, stream in _members(path):
            if (name := standard_name(member)) in wanted:
                blob = _blob(f"{member} in {path}", stream)
                if blobs.setdefault(name, blob)[1] != blob[1]:
                    raise BadFileError(f"{path} holds two different files called {name}")
    return blobs


def _members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(path) as zipped:
            for entry in (entry for entry in zipped.infolist() if not entry.is_dir()):
                with zipped.open(entry) as member_file:
                    yield entry.filename, member_file
        return
    with decompressed(path) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            refuse_oversized(f"{member.name} in {path}", member.size)
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, content
        drain(stream)


def _blob(where: str, file: IO[bytes]) -> Blob:
    refuse_oversized(where, len(content := file.read(MAX_FILE_BYTES + 1)))
    for _ in range(2):  # some servers compress a `.gz` again, and some browsers save that
        with xopen(io.BytesIO(content), "rb", threads=0) as stream:
            refuse_oversized(where, len(content := stream.read(MAX_FILE_BYTES + 1)))
    if not content:
        raise BadFileError(f"{where} is empty")
    if content.startswith(b"version https://git-lfs"):
        raise BadFileError(f"{where} is a Git LFS pointer, not the data (try `git lfs pull`)")
    return where, content
