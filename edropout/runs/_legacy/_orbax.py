"""Reading the Orbax checkpoints of format 1, wherever they lie.

Orbax itself cannot: under a folder such as `run[v2]` it never indexed what it had written. The
arrays are whole in the writer's own TensorStore database, which is read here from a copy in
memory, so that no library sees the path.
"""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flax import traverse_util

_DATABASE = "ocdbt.process_0"


def read_orbax(state: Path) -> dict[str, Any]:
    """Return the nested arrays. Damage raises `FileNotFoundError`, `ValueError` or `KeyError`."""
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
