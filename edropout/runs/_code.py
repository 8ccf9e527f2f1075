"""Which code did a run. It is reused only if we know the code is the same, or the user says so."""

import functools
import importlib.metadata
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import jax

from edropout._environment import describe_environment, usable_cores
from edropout._errors import InputError
from edropout.runs._task import Task, Trial

Version = str | int | None

DATA_PART = "the data"
"""The name of that part among a task's `program_hashes`."""

CODE_FILE = "code-hashes.json"
_OURS = "edropout"  # the version of our own tasks, which an upgrade leaves as it is
_COMMIT = "edropout's commit"
_PREPROCESSING_LIBRARIES = ("scipy", "scikit-learn", "pandas")
_CORES = "the number of cores"  # it sets the order of a matrix product's sums


class OtherExperimentError(InputError):
    """A folder holds runs that may not be of this code and these settings."""


class OurTask(Task):
    """A task of this package. We vouch for its runs wherever the hashes cannot tell."""


@dataclass(frozen=True)
class Code:
    """The user's name for the code, the task's `program_hashes`, and what else those depend on."""

    version: Version
    hashes: Mapping[str, str] | None = None
    environment: Mapping[str, Any] = field(default_factory=dict)


def code_of(task: Task, trial: Trial, version: Version) -> Code:
    hashes = task.program_hashes(replace(trial, folder=None))
    if not hashes:
        return Code(version, hashes)
    if isinstance(task, OurTask):  # an edit changes the commit too, so that is no excuse
        return Code(_OURS, dict(hashes), _environment() | {_COMMIT: None})
    return Code(version, dict(hashes), _environment())


def check_code(folder: Path, earlier: Sequence[Code], now: Code) -> None:
    """Refuse to let the work of the `earlier` code pass for that of the code `now`."""
    versions = [each.version for each in earlier if each.version is not None]
    if other := [each for each in versions if now.version not in (None, each)]:
        refuse_experiment(folder, [f"version was {other[0]!r}, now {now.version!r}"])
    seen = [each for each in earlier if each.hashes]
    if now.hashes == {} or any(each.hashes == now.hashes for each in seen):
        return
    # An upgrade may change a hash, but only an edit can leave a program with none.
    if edited := [each for each in seen if not now.hashes or not _excuses(each, now)]:
        vouching = (
            " If the change alters no result, vouch for it by deleting the stored hashes: "
            f"find {shlex.quote(str(folder.absolute()))} -name {CODE_FILE} -delete"
        )
        refuse_experiment(folder, [_change(edited[-1], now)], vouching * (now.version == _OURS))
    if now.version is not None:
        return
    if now.hashes is None:
        why = "edropout cannot see into a function, task or callback of your own"
    elif seen:
        before, after = seen[-1].environment, now.environment
        causes = "; ".join(
            f"{name} was {before.get(name)}, now {after.get(name)}"
            for name in _excuses(seen[-1], now)
        )
        why = f"{_change(seen[-1], now)}, perhaps only because {causes}"
    else:
        why = "they were stored without an exact hash of it"
    ask_for_version(folder, why, [*versions, None][0])


def check_alike(folder: Path, version: Version, runs: Sequence[tuple[Any, list[Code]]]) -> None:
    """Refuse runs that no one code can have done. Each comes with its arm and settings."""
    versions = [Code(version, {}), *(code for _, codes in runs for code in codes)]
    if named := [code for code in versions if code.version is not None]:
        check_code(folder, named, Code(named[0].version, {}))
    firsts: dict[Any, list[Code]] = {}
    for settings, codes in runs:
        # Seeds with the same data share their program.
        if codes and (data := (codes[-1].hashes or {}).get(DATA_PART)):
            check_code(folder, firsts.setdefault((settings, data), codes), codes[-1])


def ask_for_version(folder: Path, why: str, stored: Version) -> NoReturn:
    raise OtherExperimentError(
        f"{folder} holds runs that may come from other code: {why}. If your code has not changed, "
        f"add version={'v1' if stored is None else stored!r} to compare. Otherwise choose another "
        "folder."
    )


def refuse_experiment(folder: Path, changes: Sequence[str], more: str = "") -> NoReturn:
    raise OtherExperimentError(
        f"{folder} holds another experiment: {'; '.join(changes)}. "
        f"Undo that to resume it, or choose another folder.{more}"
    )


def _excuses(before: Code, now: Code) -> list[str]:
    """The changes of the environment that could account for those of the hashes."""
    causes = _unequal(before.environment, now.environment)
    if _unequal(before.hashes or {}, now.hashes or {}) == [DATA_PART]:
        return causes
    return [name for name in causes if name not in (*_PREPROCESSING_LIBRARIES, _CORES)]


def _change(before: Code, now: Code) -> str:
    return f"there is a change in {' and '.join(_unequal(before.hashes or {}, now.hashes or {}))}"


def _unequal(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [name for name in {**before, **now} if before.get(name) != now.get(name)]


def _environment() -> dict[str, Any]:
    found = describe_environment()
    return {
        **found["versions"],
        **{name: _installed_version(name) for name in _PREPROCESSING_LIBRARIES},
        _COMMIT: found["commit"],
        "the machine": re.sub(r", \d+ cores?$", "", found["device"]),
        _CORES: usable_cores(),
        "the number of devices": jax.device_count(),
    }


@functools.cache
def _installed_version(name: str) -> str | None:
    return next((each.version for each in importlib.metadata.distributions(name=name)), None)
