"""One run's folder."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edropout._environment import describe_environment
from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX, write_atomically, write_json
from edropout.runs._lock import locked
from edropout.runs._manifest import FORMAT, claim_folder, read_stored
from edropout.runs._settings import defaults_of

_OUTPUTS = ("metrics.jsonl", "result.json", "checkpoints", "model.npz", "curves.png", "curves.pdf")


class FolderBusyError(InputError):
    """Another process is running in the folder."""


@dataclass(frozen=True)
class RunFolder:
    """`run.json` says what was asked for, and `result.json` appears when it is done."""

    path: Path

    @contextlib.contextmanager
    def claim(
        self, kind: str, settings: Any, data: dict[str, Any], *, wait: bool = False
    ) -> Iterator[None]:
        """Take the folder for this run, refusing it if it is busy or holds other work."""
        with locked(self.path, wait=wait) as held:
            if not held:
                raise FolderBusyError(
                    f"Another run is using {self.path}. Wait for it, or choose another --out."
                )
            content = {"kind": kind, "settings": vars(settings), "data": data}
            claim_folder(
                self.path / "run.json", content, (*_OUTPUTS, "study.json"), defaults_of(settings)
            )
            for name in _OUTPUTS:
                for leftover in self.path.glob(f".{name}.*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            yield

    @property
    def started(self) -> bool:
        return (self.path / "run.json").exists()

    def manifest(self) -> dict[str, Any]:
        return read_stored(self.path / "run.json", ("kind", "settings", "data"))

    def result(self) -> dict[str, Any] | None:
        """The result, or None if the run is unfinished."""
        path = self.path / "result.json"
        return read_stored(path, ("settings", "data", "diverged")) if path.exists() else None

    def metrics(self) -> list[dict[str, Any]]:
        path = self.path / "metrics.jsonl"
        if not path.exists():
            return []
        try:
            return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        except ValueError as error:
            raise InputError(
                f"{path} is damaged ({error}). Restore it, or delete {self.path} to run it again."
            ) from None

    def write_metrics(self, lines: list[dict[str, Any]]) -> None:
        """Replace the whole file, so that no interruption can tear or double a line."""
        text = "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines)
        write_atomically(self.path / "metrics.jsonl", text)

    def finish(self, outcome: dict[str, Any]) -> dict[str, Any]:
        """Write and return the result: `outcome`, the manifest and the environment."""
        result = {"format": FORMAT, **outcome, **self.manifest(), **describe_environment()}
        write_json(self.path / "result.json", result)
        return result
