"""What a folder remembers of the code that filled it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from edropout._arms import Arm
from edropout._dropout import DropoutFunction, Method
from edropout._errors import InputError
from edropout.runs import Task, approximately, changed_parts
from edropout.study._design import frozen

_ROWS, _RATE = 8192, 0.3
_SAMPLING_ERROR = 0.1  # so that a JAX with other random bits sees the same function


@dataclass(frozen=True)
class Fingerprint:
    """The parts of a task's `code` at one point of the grid, and the user's own `functions`."""

    settings: Mapping[str, Any]
    code: Mapping[str, Any]
    functions: Mapping[str, Any]
    version: str | int | None

    @property
    def sees_the_code(self) -> bool:
        """False if the task describes no part, or if one could not be run."""
        return bool(self.code) and None not in self.code.values()

    def changes_from(self, stored: "Fingerprint", arms_with_work: Collection[str]) -> list[str]:
        parts = changed_parts(stored.code, self.code) if stored.settings == self.settings else []
        changes = [f"{part} has changed" for part in parts]
        for arm in changed_parts(stored.functions, self.functions):
            if arm in arms_with_work:
                changes.append(f"the function of the arm {arm!r} has changed")
        if stored.version != self.version:
            changes.append(f"version was {stored.version!r}, now {self.version!r}")
        return changes

    def added_to(self, stored: "Fingerprint") -> "Fingerprint":
        """The first description of the code stays, so that small edits cannot add up unseen."""
        return replace(stored, functions={**stored.functions, **self.functions})


def fingerprint_from_json(stored: Mapping[str, Any]) -> Fingerprint:
    settings = {name: frozen(value) for name, value in stored["settings"].items()}
    return Fingerprint(settings, dict(stored["code"]), dict(stored["functions"]), stored["version"])


def take_fingerprint(
    task: Task,
    settings: Mapping[str, Any],
    methods: Mapping[str, Method],
    version: str | int | None,
) -> Fingerprint:
    parts = dict(task.fingerprint(settings))
    try:
        code = json.loads(json.dumps(parts, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The task's fingerprint cannot be stored ({error}). Keep to text, numbers and lists."
        ) from None
    functions = {
        arm: _describe(method) for arm, method in methods.items() if not isinstance(method, Arm)
    }
    return Fingerprint(settings, code, functions, version)


def _describe(function: DropoutFunction) -> Any:
    """The law of its noise on features of uneven size, or its name if it cannot take those."""
    scales = np.array([1, 2, 4, 8], np.float32)
    x = np.random.RandomState(0).uniform(0.5, 1.5, (_ROWS, 4)).astype(np.float32) * scales
    try:
        y = np.asarray(function(jax.random.key(0), jax.numpy.asarray(x), _RATE), np.float64)
        ratios = y / x
    except Exception:
        return getattr(function, "__qualname__", type(function).__qualname__)
    law = ratios.mean(0), ratios.std(0), 1 + 4 * (y == 0).mean(0)
    return [approximately(each.round(6), _SAMPLING_ERROR) for each in law]
