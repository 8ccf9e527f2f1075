"""Getting bytes out of compressed files and archives. Nothing is ever unpacked to disk."""

import hashlib
import io
import re
import tarfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from xopen import xopen

from edropout._errors import InputError

MAX_FILE_BYTES = 2**29  # nearly three times the largest official file
COMPRESSIONS = (".gz", ".bz2", ".xz")

Blob = tuple[str, bytes]  # how to name a file in a message, and its decompressed content


class BadFileError(InputError):
    """A file is not what it should be. The caller adds the remedy."""


class TooLargeError(InputError):
    """Data needs more memory than there is. Its file is not at fault."""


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
    """Name the file, whatever its parser raises: on damaged input they raise nearly every type."""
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
    """Go by content: browsers decompress a download and keep its `.gz`, so xopen sees no name."""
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
