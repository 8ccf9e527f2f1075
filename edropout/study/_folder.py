"""Where a study keeps its runs, and which step size those runs pick."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edropout.runs import RunFolder, claim_folder, locked, read_stored

PLOTS = ("curves", "step_sizes", "evolution")
_OUTPUTS = (
    "summary.json",
    "summary.md",
    "tuning",
    "final",
    *(f"{name}.p[dn][fg]" for name in PLOTS),
)


@dataclass(frozen=True)
class StudyFolder:
    """`study.json`, and run folders under `tuning/ARM/` and `final/ARM/`.

    With `kind="collection"` it instead holds one study for each data set, under `sets/`.
    """

    path: Path

    def claim(self, content: dict[str, Any], defaults: dict[str, Any]) -> None:
        """Start the study or check that it is the same one. Many jobs may then share the folder."""
        with locked(self.path, wait=True):
            claim_folder(
                self.path / "study.json", content, (*_OUTPUTS, "sets", "run.json"), defaults
            )

    @property
    def started(self) -> bool:
        return (self.path / "study.json").exists()

    def manifest(self) -> dict[str, Any]:
        return read_stored(self.path / "study.json")

    def tuning_run(self, arm: str, learning_rate: float) -> RunFolder:
        return RunFolder(self.path / "tuning" / arm / f"step-{float(learning_rate)}")

    def final_run(self, arm: str, seed: int) -> RunFolder:
        return RunFolder(self.path / "final" / arm / f"seed-{seed}")

    def member(self, name: str) -> "StudyFolder":
        return StudyFolder(self.path / "sets" / name)

    def members(self) -> list["StudyFolder"]:
        return [StudyFolder(path.parent) for path in sorted(self.path.glob("sets/*/study.json"))]

    def arms(self) -> set[str]:
        return {
            path.parents[1].name
            for stage in ("tuning", "final")
            for path in self.path.glob(f"{stage}/*/*/run.json")
        }

    def final_runs(self, arm: str) -> list[RunFolder]:
        return [RunFolder(path.parent) for path in self.path.glob(f"final/{arm}/*/run.json")]

    def best_learning_rate(self, arm: str, grid: list[float]) -> float | None:
        """The one with the least validation error, the smaller on a tie; None until all ran."""
        if len(grid) == 1:
            return grid[0]
        errors = {}
        for learning_rate in sorted(grid):
            if (result := self.tuning_run(arm, learning_rate).result()) is None:
                return None
            errors[learning_rate] = math.inf if result["diverged"] else result["validation_error"]
        return min(errors, key=errors.__getitem__)
