"""A run's checkpoints: Orbax arrays and a small JSON file, which appear together or not at all."""

import contextlib
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from edropout._errors import InputError
from edropout._files import write_json
from edropout.runs._manifest import FORMAT, read_stored

CHECKPOINT_SECONDS = 60.0


def save_checkpoint(
    run: Path, arrays: dict[str, Any], progress: dict[str, Any], *, final: bool
) -> None:
    """Write a checkpoint, and only then remove earlier ones.

    Until the end one stays as a spare, because a cloud drive may upload only half of the latest.
    """
    folder = run.resolve() / "checkpoints"
    partial = folder / "partial"
    earlier = _complete(run)
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        with _checkpointer() as checkpointer:
            checkpointer.save(partial / "state", arrays)
        sizes = _file_sizes(partial / "state")
        write_json(partial / "progress.json", {"format": FORMAT, "sizes": sizes, **progress})
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        shutil.rmtree(partial, ignore_errors=True)
        cause = str(error).partition(" [")[0].rpartition(": ")[2]
        raise InputError(
            f"Cannot write a checkpoint in {folder}: {cause}. If the disk is full, free some "
            "space. The same command resumes from the last checkpoint."
        ) from error
    partial.rename(folder / str(int(earlier[-1].name) + 1 if earlier else 1))
    for old in earlier if final else earlier[:-1]:
        shutil.rmtree(old)


def load_checkpoint(run: Path) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Return the latest readable arrays and progress, or None if there is no checkpoint."""
    if not (complete := _complete(run)):
        return None
    for latest in reversed(complete[1:]):
        with contextlib.suppress(InputError):
            return _read(latest, run)
    return _read(complete[0], run)


def _read(latest: Path, run: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    progress = read_stored(latest / "progress.json", ("metrics",))
    damaged = InputError(
        f"The checkpoint {latest} is damaged. Restore it, or delete {run} to train again."
    )
    # Checked first, because a failed read leaves Orbax's threads printing errors of their own.
    if not progress.pop("sizes", {}).items() <= _file_sizes(latest / "state").items():
        raise damaged
    try:
        with _checkpointer() as checkpointer:
            arrays = checkpointer.restore(latest / "state")
    except (OSError, ValueError, KeyError) as error:
        raise damaged from error
    return jax.tree.map(np.asarray, arrays), progress


def _file_sizes(folder: Path) -> dict[str, int]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def _complete(run: Path) -> list[Path]:
    numbered = [path for path in run.resolve().glob("checkpoints/*") if path.name.isdecimal()]
    return sorted(numbered, key=lambda path: int(path.name))


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # takes seconds, and the first step need not wait for it

    # The state is replicated, so one process handles it alone and waits for no other.
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
