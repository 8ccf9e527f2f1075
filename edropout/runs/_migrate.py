"""Older formats. Each function turns what was stored into today's form, or checks it.

Format 2 added designs, hashes of the metrics, and checkpoints without Orbax.
Format 3 stores what a run's metrics mean, which was left to its `kind`.
Format 4 keeps exact hashes of the code with each run, and only the claims that someone stated.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jax
from flax import traverse_util

from edropout._arms import LINEAR_ARMS, NETWORK_ARMS
from edropout.runs._task import NOISE, PROBABILITIES, SILENT, Line, Metrics, Wording

_UNSTATED_CLAIMS = {"better": 0.0, "faster": 0.0}
_DATABASE = "ocdbt.process_0"


def upgraded_run(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of a `run.json` of any format."""
    if stored["format"] > 2:
        return stored
    kind, settings = stored["kind"], stored["settings"]
    if kind == "custom":
        split = settings["split"]
    else:
        split = "validation" if settings["validation"] else "test"
    return stored | {"split": split, "metrics": asdict(_metrics_of(kind, settings))}


def upgraded_study(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The content of a `study.json` of any format."""
    if stored["format"] <= 1:
        stored = _study_from_1(stored, folder)
    if stored["format"] <= 2:
        stored = _study_from_2(stored)
    return _study_from_3(stored) if stored["format"] <= 3 else stored


def _study_from_1(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """It had one grid of step sizes, run once each, and knew its arms only by their folders."""
    settings, known = dict(stored["settings"]), NETWORK_ARMS | LINEAR_ARMS
    runs = {path.parents[1].name: path for path in sorted(folder.glob("*/*/*/run.json"))}
    arms = {name: "tuned" if arm.scheme else "none" for name, arm in known.items() if name in runs}
    for name in runs.keys() - known:
        arms[name] = json.loads(runs[name].read_bytes())["settings"]["rate"]
    design = {
        "arms": arms,
        "grid": {"learning_rate": settings.pop("learning_rates"), "rate": [settings["rate"]]},
        "claims": {},
        "baseline": "standard",
        "repeat_ties": False,
        "extend": [],
        "ties_to_smallest": True,
    }
    words: dict[str, Any] = {"title": Wording.title, "notes": [], "withheld": None}
    return stored | words | {"settings": settings, "design": design}


def _study_from_2(stored: dict[str, Any]) -> dict[str, Any]:
    metrics = _metrics_of(stored["kind"].removesuffix(" study"), stored["settings"])
    design = stored["design"] | {"methods": {}, "arm_settings": {}, "margin": 0.01, "inherited": {}}
    return stored | {"metrics": asdict(metrics), "design": design, "fingerprint": None}


def _study_from_3(stored: dict[str, Any]) -> dict[str, Any]:
    """Its fingerprint was a guess, so only the user's version is kept."""
    design, fingerprint = stored["design"] | {"own_rates": False}, stored["fingerprint"]
    if design["claims"] == _UNSTATED_CLAIMS:
        design["claims"] = {}
    version = fingerprint["version"] if fingerprint else None
    return stored | {"design": design, "opening": [], "version": version}


def _metrics_of(kind: str, settings: Mapping[str, Any]) -> Metrics:
    if kind == "custom":
        return Metrics()
    if kind == "linear":
        return Metrics(percent=True, key="{split}_error", columns=(NOISE,))
    is_cut = settings.get("schedule", "cut") == "cut" and 0 < settings["cut_at"] < 1
    return Metrics(
        percent=True,
        key="{split}_error",
        cut_step=round(settings["cut_at"] * settings["steps"]) if is_cut else None,
        columns=(PROBABILITIES, NOISE, SILENT),
    )


def check_unhashed_metrics(
    lines: Sequence[Line], settings: Mapping[str, Any], steps: float, *, diverged: bool
) -> None:
    """In format 1 the settings say how many lines there are, and all lines have the same keys."""
    names = {name for line in lines for name in line} | {"train_loss", "noise"}
    for line in lines:
        if missing := names - line.keys():
            raise KeyError(min(missing))
    evaluated = [line["step"] for line in lines]
    count = min(settings["evaluations"], steps)
    if evaluated != sorted(set(evaluated)) or not (diverged or len(evaluated) == count):
        raise ValueError(f"it should have {count} lines in order of their steps")


def upgraded_arrays(arrays: Any) -> Any:
    """Until format 4, an arm in a Linen module kept its state one level down."""
    if not isinstance(arrays, dict):
        return arrays
    others = {key: upgraded_arrays(each) for key, each in arrays.items() if key != "edropout_arm"}
    return others | arrays.get("edropout_arm", {})


def read_orbax_checkpoint(
    folder: Path, progress: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return format 1's arrays, named as a trainer names them today, and the progress."""
    arrays = _read_orbax(folder / "state")
    if "batch_stats" in arrays:
        statistics = arrays.pop("batch_stats")
        arrays["model_state"] = {"batch_stats": statistics} if statistics else {}
    if "velocity" in arrays:
        leaves = jax.tree.leaves(arrays.pop("velocity"))
        arrays["opt_state"] = {str(place): leaf for place, leaf in enumerate(leaves)}
    return arrays, {name: value for name, value in progress.items() if name != "sizes"}


def _read_orbax(state: Path) -> dict[str, Any]:
    """Return the nested arrays. Damage raises `FileNotFoundError`, `ValueError` or `KeyError`.

    Orbax itself cannot read them everywhere: under a folder such as `run[v2]` it never indexed what
    it had written. They are whole in the writer's own TensorStore database, which is read from a
    copy in memory, so that no library sees the path.
    """
    import tensorstore as ts

    database, version = _locate(state)
    context = ts.Context()
    memory = ts.KvStore.open("memory://", context=context).result()
    for path in database.rglob("*"):
        if path.is_file():
            memory[os.fsencode(path.relative_to(database))] = path.read_bytes()

    leaves: dict[tuple[str, ...], Any] = {}
    for entry in json.loads((state / "_METADATA").read_bytes())["tree_metadata"].values():
        keys = tuple(part["key"] for part in entry["key_metadata"])
        if entry["value_metadata"]["skip_deserialize"]:
            leaves[keys] = {}
            continue
        store = {"driver": "ocdbt", "base": "memory://", "path": ".".join(keys), **version}
        spec = {"driver": "zarr", "kvstore": store, "fill_missing_data_reads": False}
        leaves[keys] = ts.open(spec, read=True, context=context).result().read().result()
    return traverse_util.unflatten_dict(leaves)


def _locate(state: Path) -> tuple[Path, dict[str, str]]:
    """The checkpoint's database, and which version of it to read if not the last."""
    checkpoints = str(state.resolve().parents[1])
    if (state / _DATABASE).exists() or "\\" not in checkpoints:
        return state / _DATABASE, {}
    # Orbax took a backslash for a slash, and added each of the run's checkpoints to one database.
    stray = Path(checkpoints.replace("\\", "/"), "partial/state.orbax-checkpoint-tmp", _DATABASE)
    written = json.loads((state / "_CHECKPOINT_METADATA").read_bytes())["commit_timestamp_nsecs"]
    return stray, {"version": f"{datetime.fromtimestamp(written / 1e9, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}
