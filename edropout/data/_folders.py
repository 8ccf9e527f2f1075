"""The folders that data is read from and downloaded to."""

import difflib
import os
import sys
from pathlib import Path

from edropout._errors import InputError


def cache_dir() -> Path:
    """Where downloads go when no folder is given."""
    if chosen := os.environ.get("EDROPOUT_DATA_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "edropout"


def folder_or_cache(data_dir: Path | None) -> Path:
    return cache_dir() if data_dir is None else Path(data_dir).expanduser()


def existing_folder(data_dir: Path) -> Path:
    """Refuse a mistyped folder, which would otherwise start a download into a new one."""
    folder = Path(data_dir).expanduser()
    if os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a forbidden parent)
        if not os.access(folder, os.R_OK | os.X_OK):
            raise InputError(f"You have no permission to read the data folder {folder}.")
        return folder
    if os.path.exists(folder):  # noqa: PTH110
        raise InputError(f"{folder} is a file. Give its folder as --data-dir: {folder.parent}")
    raise InputError(
        f"The data folder {folder} does not exist.{_suggestion(folder)} To create and fill it, run "
        f"`edropout download DATASET --data-dir {folder}`; to use the cache, leave --data-dir out."
    )


def tell(message: str) -> None:
    """Say where data comes from when that is not what the user would assume."""
    print(message, file=sys.stderr)


def _suggestion(folder: Path) -> str:
    try:
        siblings = [path.name for path in folder.parent.iterdir() if path.is_dir()]
    except OSError:
        return ""
    close = difflib.get_close_matches(folder.name, siblings, n=1)
    return f" Did you mean {folder.with_name(close[0])}?" if close else ""
