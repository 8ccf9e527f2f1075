"""Saving a measurement with its command, commit and hardware."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from PIL import Image

from edropout._environment import describe_environment
from edropout._files import write_json

RESULTS = Path(__file__).parent / "results"


def record(name: str, payload: dict[str, Any]) -> Path:
    """Write results/NAME.json and return its path."""
    command = " ".join(["python", *sys.orig_argv[1:]])
    path = RESULTS / f"{name}.json"
    write_json(path, {"format": 1, "command": command, **describe_environment(), **payload})
    return path


def record_report(name: str, study: Path) -> None:
    """Copy a study's report to results/NAME/. The curves' numbers stay behind, for their size."""
    summary = json.loads((study / "summary.json").read_text())
    for part in summary.get("studies", [summary]):
        for arm in part["arms"].values():
            del arm["curves"]
    shutil.rmtree(RESULTS / name, ignore_errors=True)
    for path in (study / "summary.md", *study.glob("*.png"), *study.glob("sets/*/*.png")):
        copy = RESULTS / name / path.relative_to(study)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".png":
            with Image.open(path) as image:
                image.convert("RGB").quantize(128).save(copy, optimize=True)
        else:
            shutil.copy(path, copy)
    record(f"{name}/summary", summary)
