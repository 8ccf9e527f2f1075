"""Writing files so that a crash never leaves half of one."""

import json
import os
import secrets
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content`, or leave it as it was."""
    # A random name keeps cluster jobs that share a folder out of each other's way.
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON (no NaN) atomically."""
    write_atomically(path, json.dumps(content, indent=1, allow_nan=False) + "\n")
