"""Getting bytes out of compressed files and archives. Nothing is ever unpacked to disk."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

MAX_FILE_BYTES = 2**29  # nearly three times the largest official file
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


class Compression(NamedTuple):
    magic: bytes
    open: Callable[..., Any]


COMPRESSIONS = {
    ".gz": Compression(b"\x1f\x8b\x08", gzip.open),
    ".bz2": Compression(b"BZh", bz2.open),
    ".xz": Compression(b"\xfd7zXZ", lzma.open),
}


class BadFileError(Exception):
    """A file is not what its name says. The caller adds the remedy."""

    def __init__(self, where: object, fault: str) -> None:
        super().__init__(f"{where} {fault}")


class Blob(NamedTuple):
    """A file's decompressed content, and how to name the file in a message."""

    where: str
    content: bytes


def standard_name(name: str) -> str:
    """The publisher's spelling of a file name, without a compression suffix."""
    return re.sub(r"\.(gz|bz2|xz)$", "", name.lower()).replace(".idx", "-idx")


def read_file(path: Path) -> Blob:
    with _naming_faults(path), path.open("rb") as file:
        return _read_blob(str(path), file)


def read_archive(path: Path, wanted: Collection[str]) -> dict[str, Blob]:
    """The regular files of a tar or zip archive that have a `wanted` standard name."""
    blobs: dict[str, Blob] = {}
    with _naming_faults(path), path.open("rb") as file:
        members = _zip_members if _starts_with(file, b"PK") else _tar_members
        for member, stream in members(file):
            name = standard_name(PurePosixPath(member).name)
            if name in wanted:
                blob = _read_blob(f"{member} in {path}", stream)
                if blobs.setdefault(name, blob).content != blob.content:
                    raise BadFileError(path, f"holds two different files called {name}")
    return blobs


def drain(stream: IO[bytes]) -> None:
    """Read to the end, which is where a compressed stream checks its length and checksum."""
    while stream.read(2**20):
        pass


def _tar_members(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    with decompressed(file) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            if member.size > MAX_FILE_BYTES:
                raise _too_large(f"{member.name} in {file.name}")
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, content
        drain(stream)


def _zip_members(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                with archive.open(member) as content:
                    yield member.filename, content


def _read_blob(where: str, file: IO[bytes]) -> Blob:
    # Twice, because some servers compress a `.gz` again and some browsers save that.
    content = decompressed(decompressed(file)).read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise _too_large(where)
    if not content:
        raise BadFileError(where, "is empty")
    if content.startswith(b"version https://git-lfs"):
        raise BadFileError(where, "is a Git LFS pointer, not the data (try `git lfs pull`)")
    return Blob(where, content)


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """Go by content, not by name: browsers decompress a download and keep its `.gz`."""
    for compression in COMPRESSIONS.values():
        if _starts_with(file, compression.magic):
            return compression.open(file)
    return file


def _starts_with(file: Any, magic: bytes) -> bool:
    return file.peek(len(magic)).startswith(magic)


def _too_large(where: str) -> BadFileError:
    return BadFileError(where, f"is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, FileNotFoundError) as error:
        raise BadFileError(path, f"cannot be opened ({error.strerror})") from error
    # zipfile raises RuntimeError for a password or a method that it lacks.
    except (*READ_ERRORS, RuntimeError) as error:
        raise BadFileError(path, f"is cut short, damaged or of another kind ({error})") from error
