"""From format 1 to format 2."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from edropout._arms import LINEAR_ARMS, NETWORK_ARMS
from edropout.runs._legacy._orbax import read_orbax
from edropout.runs._metrics import Line
from edropout.runs._task import Wording


def upgraded_study(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """It had one grid of step sizes, run once each, and knew its arms only by their folders."""
    settings, known = dict(stored["settings"]), NETWORK_ARMS | LINEAR_ARMS
    runs = {path.parents[1].name: path for path in sorted(folder.glob("*/*/*/run.json"))}
    arms = {name: "tuned" if arm.scheme else "none" for name, arm in known.items() if name in runs}
    for name in runs.keys() - known:
        arms[name] = json.loads(runs[name].read_bytes())["settings"]["rate"]
    design = {
        "arms": arms,
        "grid": {"learning_rate": settings.pop("learning_rates"), "rate": [settings["rate"]]},
        "claims": {"better": 0.0, "faster": 0.0},
        "baseline": "standard",
        "repeat_ties": False,
        "extend": [],
        "ties_to_smallest": True,
    }
    words: dict[str, Any] = {"title": Wording.title, "notes": [], "withheld": None}
    return stored | words | {"settings": settings, "design": design}


def check_unhashed_metrics(
    lines: Sequence[Line], settings: Mapping[str, Any], steps: float, *, diverged: bool
) -> None:
    """The settings say how many lines there are, and all lines have the same keys."""
    names = {name for line in lines for name in line} | {"train_loss", "noise"}
    for line in lines:
        if missing := names - line.keys():
            raise KeyError(min(missing))
    evaluated = [line["step"] for line in lines]
    count = min(settings["evaluations"], steps)
    if evaluated != sorted(set(evaluated)) or not (diverged or len(evaluated) == count):
        raise ValueError(f"it should have {count} lines in order of their steps")


def read_orbax_checkpoint(
    folder: Path, progress: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arrays, named as a trainer names them today, and the progress."""
    arrays = read_orbax(folder / "state")
    if "batch_stats" in arrays:
        statistics = arrays.pop("batch_stats")
        arrays["model_state"] = {"batch_stats": statistics} if statistics else {}
    if "velocity" in arrays:
        leaves = jax.tree.leaves(arrays.pop("velocity"))
        arrays["opt_state"] = {str(place): leaf for place, leaf in enumerate(leaves)}
    return arrays, {name: value for name, value in progress.items() if name != "sizes"}
