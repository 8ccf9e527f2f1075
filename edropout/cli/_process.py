"""Process-wide settings, which suit a command but which a library must leave alone."""

import contextlib
import io
import os
import sys
from pathlib import Path

import jax

from edropout._errors import InputError
from edropout.networks import keep_freed_memory


def prepare_process() -> None:
    """Tune the allocator, and keep compiled programs for the next command."""
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a folder's name need not be valid text
        sys.stdout.reconfigure(errors="backslashreplace")
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "edropout-compiled"
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
    if os.access(cache, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def join_cluster(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Start `jax.distributed`, which finds what is not given from Slurm, MPI or a TPU pod."""
    # With jax 0.12, processes that start from cached programs hang in their first step.
    jax.config.update("jax_enable_compilation_cache", False)
    given = None not in (coordinator, processes, process_id)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if given else None,
        )
    except ValueError as error:
        raise InputError(
            f"Cannot join the other processes: {error} Give --coordinator HOST:PORT, --processes "
            "and --process-id."
        ) from None
    if jax.default_backend() == "cpu" and jax.__version_info__ >= (0, 12):
        print(
            "Warning: on CPUs, several processes hang in their first step with jax 0.12.1. "
            "If this run shows no progress, install jax 0.10, or use one process.",
            file=sys.stderr,
        )
