"""Saving a measurement with its command, commit and hardware."""

import sys
from pathlib import Path
from typing import Any

from edropout._environment import describe_environment
from edropout._files import write_json

RESULTS = Path(__file__).parent / "results"


def record(name: str, payload: dict[str, Any]) -> Path:
    """Write results/NAME.json and return its path."""
    command = " ".join(["python", *sys.orig_argv[1:]])
    path = RESULTS / f"{name}.json"
    write_json(path, {"format": 1, "command": command, **describe_environment(), **payload})
    return path
