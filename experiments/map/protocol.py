"""How every task of the map is studied."""

from pathlib import Path
from typing import Any

from edropout import study

SEEDS = 10
ARMS = ("none", "standard", "evolutional", "evolutional-odds", "gaussian")
GRID = {"learning_rate": (0.01, 0.03, 0.1), "rate": (0.1, 0.3, 0.5, 0.7)}


def compare_on(task: study.Task, out: Path, **changes: Any) -> dict[str, Any]:
    """Return the task's sizes and, for each arm, its row of the report and its test errors.

    The `changes` replace arguments of `compare`.
    """
    arguments: dict[str, Any] = {"arms": ARMS, "grid": GRID, "seeds": SEEDS} | changes
    report = study.compare(task, out=out, progress=False, **arguments)
    facts = next(iter(report.arms["standard"].finals.values())).facts
    return {
        "metric": task.metrics.name,
        "rows": {"train": facts["trained_on"], "test": facts["scored_on"]},
        "test_share": task.metrics.test_share,
        "runs": len(report.study.results),
        "arms": {
            row["arm"]: row | {"errors": list(report.arms[row["arm"]].errors.values())}
            for row in report.rows()
            if row["arm"] in arguments["arms"]
        },
    }
