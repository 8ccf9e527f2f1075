"""One run's folder."""

import contextlib
import hashlib
import json
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX, write_atomically, write_json
from edropout.runs._legacy import check_unhashed_metrics, upgraded_run
from edropout.runs._lock import locked
from edropout.runs._manifest import FORMAT, claim_folder, read_stored, reading
from edropout.runs._metrics import Line, metrics_from_json
from edropout.runs._result import Request, Result, follow, is_number

_OUTPUTS = ("metrics.jsonl", "result.json", "checkpoints", "model.npz", "curves.png", "curves.pdf")
_FAILURE = ".edropout.failed"
_NOT_FACTS = ("format", "kind", "settings", "data", "steps", "diverged", "metrics_sha256")
# The whole file is written each time, so a run of many lines is written by the clock.
_EAGER_LINES, _WRITE_SECONDS = 50, 5


class FolderBusyError(InputError):
    """Another process is running in the folder."""


@dataclass(frozen=True)
class RunFolder:
    """`run.json` says what was asked for, and `result.json` appears when it is done."""

    path: Path

    @contextlib.contextmanager
    def claim(self, request: Request, *, wait: bool = False) -> Iterator[None]:
        """Take the folder for this run, refusing it if it is busy or holds other work."""
        with locked(self.path, wait=wait) as held:
            if not held:
                raise FolderBusyError(
                    f"Another run is using {self.path}. Wait for it, or choose another --out."
                )
            outputs = (*_OUTPUTS, "study.json")
            claim_folder(self.path / "run.json", request.as_json(), outputs, request.defaults)
            for name in _OUTPUTS:
                for leftover in self.path.glob(f".{name}.*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            yield

    @contextlib.contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Mark the claimed folder if the run raises. An interruption is no failure."""
        (self.path / _FAILURE).unlink(missing_ok=True)
        try:
            yield
        except Exception:
            with contextlib.suppress(OSError):  # the disk may be the cause
                (self.path / _FAILURE).touch()
            raise

    def record(self, request: Request, lines: Iterable[Line], facts: dict[str, Any]) -> Result:
        """Follow a run in the claimed folder, writing its metrics and at last its result."""
        written = time.monotonic()

        def keep(metrics: list[Line]) -> None:
            nonlocal written
            if len(metrics) <= _EAGER_LINES or time.monotonic() - written > _WRITE_SECONDS:
                write_atomically(self.path / "metrics.jsonl", _as_text(metrics))
                written = time.monotonic()

        result = follow(request, lines, facts, keep)
        write_atomically(self.path / "metrics.jsonl", _as_text(result.metrics))
        outcome = {
            "format": FORMAT,
            "steps": result.steps,
            "diverged": result.diverged,
            request.metrics.key_for("test"): None,  # it stays so in a tuning run
            "metrics_sha256": _hash(result.metrics),
        }
        outcome[request.error_key] = None if result.diverged else result.error
        other_facts = {name: fact for name, fact in result.facts.items() if name not in outcome}
        write_json(self.path / "result.json", outcome | other_facts | request.identity_as_json())
        return result

    @property
    def started(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def failed(self) -> bool:
        return (self.path / _FAILURE).exists()

    @property
    def holds_work(self) -> bool:
        """Whether there is a result, or anything that the run could resume from."""
        starts_again = ("run.json", "metrics.jsonl")
        return any(
            not (path.name in starts_again or path.name.startswith(".edropout."))
            for path in self.path.iterdir()
        )

    def request(self) -> Request:
        path = self.path / "run.json"
        stored = read_stored(path, ("kind", "settings", "data"))
        with reading(path):
            stored = upgraded_run(stored)
            settings, metrics = dict(stored["settings"]), metrics_from_json(stored["metrics"])
            if missing := {"dropout", "seed"} - settings.keys():
                raise KeyError(min(missing))
            return Request(stored["kind"], settings, dict(stored["data"]), stored["split"], metrics)

    def result(self) -> Result | None:
        """The result, checked against the metrics, or None if the run is unfinished."""
        path = self.path / "result.json"
        if not path.exists():
            return None
        stored, request = read_stored(path, ()), self.request()
        with reading(path):
            if not request.settings.items() <= dict(stored["settings"]).items():
                raise ValueError("its settings are not those of run.json")
            # A run that an older release began ends with the settings added since.
            request = replace(request, settings=stored["settings"])
            facts = {name: value for name, value in stored.items() if name not in _NOT_FACTS}
            steps, diverged, error = stored["steps"], stored["diverged"], facts[request.error_key]
            if not (is_number(steps) and (diverged is True or is_number(error))):
                raise ValueError("its steps or its error is no number")
            expected = stored["metrics_sha256"] if stored["format"] > 1 else None
        result = Result(request, self.metrics(), steps, diverged, facts)
        with reading(self.path / "metrics.jsonl"):
            if not diverged and (not result.metrics or result.metrics[-1]["step"] != steps):
                raise ValueError(f"it does not end at step {steps}, as result.json says")
            if not diverged and result.error != error:
                raise ValueError(f"its last error is not result.json's {error}")
            if expected is None:
                check_unhashed_metrics(result.metrics, request.settings, steps, diverged=diverged)
            elif _hash(result.metrics) != expected:
                raise ValueError("lines were lost or changed")
        return result

    def metrics(self) -> list[Line]:
        path = self.path / "metrics.jsonl"
        if not path.exists():
            return []
        key = self.request().error_key
        with reading(path):
            lines = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
            if not all(math.isfinite(line["step"] + line[key]) for line in lines):
                raise ValueError(f"a step or {key} is not finite")
        return lines


def _as_text(metrics: list[Line]) -> str:
    return "".join(json.dumps(line, allow_nan=False) + "\n" for line in metrics)


def _hash(metrics: list[Line]) -> str:
    """Of the values, so that other line endings do no harm."""
    return hashlib.sha256(_as_text(metrics).encode()).hexdigest()
