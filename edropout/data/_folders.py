"""The folders that data is read from and downloaded to."""

import difflib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from platformdirs.unix import Unix

from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX

MAX_DEPTH = 3  # two folders down, and the folder that an archive unpacks to


def folder_or_cache(data_dir: Path | None) -> Path:
    """The cache is `~/.cache/edropout` on macOS too, where earlier downloads lie."""
    chosen = data_dir or os.environ.get("EDROPOUT_DATA_DIR") or Unix("edropout").user_cache_dir
    return Path(chosen).expanduser()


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
