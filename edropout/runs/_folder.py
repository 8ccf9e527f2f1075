"""One run's folder, and the guards that keep other work out of any folder of ours."""

import contextlib
import hashlib
import json
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX, write_atomically, write_json
from edropout.runs._code import CODE_FILE, Code, Version, check_code, code_of
from edropout.runs._lock import locked
from edropout.runs._migrate import check_unhashed_metrics, upgraded_run
from edropout.runs._task import (
    LARGEST,
    Line,
    Request,
    Result,
    Task,
    Trial,
    follow,
    is_number,
    metrics_from_json,
    request_of,
)

FORMAT = 4
"""The version of everything in run and study folders."""

_OUTPUTS = ("metrics.jsonl", "result.json", "checkpoints", "model.npz", "curves.png", "curves.pdf")
_FAILURE = ".edropout.failed"
_NOT_FACTS = ("format", "kind", "settings", "data", "steps", "diverged", "metrics_sha256")
# The whole file is written each time, so a run of many lines is written by the clock.
_EAGER_LINES, _WRITE_SECONDS = 50, 5


class FolderBusyError(InputError):
    """Another process is running in the folder."""


def execute(task: Task, trial: Trial, version: Version = None, *, wait: bool = False) -> Result:
    """Run the trial, unless its folder already has a result.

    The folder is locked meanwhile, so a trial that is sent twice is done once. Without `wait`, a
    folder that is in use raises `FolderBusyError`.
    """
    request = request_of(task, trial)
    if trial.folder is None:
        return follow(request, task(trial), trial.facts)
    folder = RunFolder(trial.folder)
    with folder.claim(request, wait=wait):
        folder.admit(code_of(task, trial, version))
        with folder.noting_failure():
            return folder.result() or folder.record(request, task(trial), trial.facts)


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
        starts_again = ("run.json", "metrics.jsonl", CODE_FILE)
        names = (path.name for path in self.path.iterdir() if path.suffix != PARTIAL_SUFFIX)
        return any(not (name in starts_again or name.startswith(".edropout.")) for name in names)

    @property
    def is_in_use(self) -> bool:
        with locked(self.path, wait=False) as held:
            return not held

    def codes(self) -> list[Code]:
        """The code that did this run, and any that has been found or said to be the same."""
        if not (path := self.path / CODE_FILE).exists():
            return []
        with reading(path):
            return [Code(**each) for each in read_stored(path, ("codes",))["codes"]]

    def admit(self, code: Code) -> None:
        """Refuse the code if the work in the claimed folder is of another, and else record it."""
        if earlier := self.codes() if self.holds_work else []:
            check_code(self.path, earlier, code)
        self.keep_code(earlier, code)

    def keep_code(self, earlier: Sequence[Code], code: Code) -> None:
        if code not in earlier and (code.hashes or code.version is not None):
            codes = [asdict(each) for each in (*earlier, code)]
            write_json(self.path / CODE_FILE, {"format": FORMAT, "codes": codes})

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
        # An older release may have followed a run further than we do.
        too_large = any(abs(error) >= LARGEST for error in result.errors)
        return follow(request, result.metrics, facts) if too_large else result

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


def claim_folder(
    manifest: Path, content: dict[str, Any], outputs: Iterable[str], defaults: Mapping[str, Any]
) -> None:
    """Write the manifest of a new folder, or check that an old one was made for the same work.

    `content` has `settings` and `data`; `outputs` are the patterns of what the work will write.
    A setting that is newer than the folder counts as having had its value in `defaults`.
    """
    folder = manifest.parent
    content = json.loads(json.dumps(content))
    if not manifest.exists():
        refuse_to_overwrite(folder, outputs)
        write_json(manifest, {"format": FORMAT, **content})
        return
    stored = read_stored(manifest)
    with reading(manifest):
        differences = differences_from(stored, content, defaults)
    if differences:
        raise InputError(
            f"{folder} was started with other settings: {'; '.join(differences)}. "
            "Repeat the first command to resume it, or choose another --out."
        )


def refuse_to_overwrite(folder: Path, outputs: Iterable[str]) -> None:
    if taken := sorted(path.name for pattern in outputs for path in folder.glob(pattern)):
        raise InputError(
            f"{folder} already holds {', '.join(taken)}, which would be overwritten. "
            "Choose another --out, or move those away."
        )


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a missing key or an unusable value as damage to the file."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        remedy = "" if path.stem == "study" else f", or delete {path.parent} to run it again"
        raise InputError(f"{path} is damaged: {cause}. Restore it{remedy}.") from None


def read_stored(path: Path, keys: Iterable[str] = ("kind", "settings")) -> dict[str, Any]:
    """Read one of our JSON files, refusing a foreign one or a later format."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check the folder's name."
        ) from None
    except ValueError:
        content = None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(
            f"{path} is damaged or was not written by edropout. Restore it or use another folder."
        )
    if content["format"] > FORMAT:
        raise InputError(
            f"{path} has format {content['format']}; this version reads up to {FORMAT}. "
            "Upgrade edropout."
        )
    with reading(path):
        return {key: content[key] for key in keys} | content


def stored_setting(folder: Path, name: str) -> Any:
    """The value that a run or study in the folder was started with, or None."""
    return stored_part(folder, "settings").get(name)


def stored_part(folder: Path, part: str) -> dict[str, Any]:
    """The settings or the data that a run or study in the folder has recorded, if there is one."""
    for manifest in filter(Path.exists, (folder / "run.json", folder / "study.json")):
        with reading(manifest):
            return dict(read_stored(manifest).get(part, {}))
    return {}


def differences_from(
    stored: dict[str, Any], wanted: dict[str, Any], defaults: Mapping[str, Any]
) -> list[str]:
    """Say how a stored manifest differs from the wanted one."""
    before, now = {**defaults, **stored["settings"]}, wanted["settings"]
    if stored.get("kind") != wanted["kind"]:
        return [f"its kind was {stored.get('kind')}, now {wanted['kind']}"]
    found = [
        f"{name} was {before.get(name)!r}, now {value!r}"
        for name, value in now.items()
        if before.get(name) != value
    ]
    old, new = (content.get("data", {}).get("sha256", "") for content in (stored, wanted))
    if old != new:
        found.append(f"the data's hash was {old[:12]}, now {new[:12]}")
    return found
