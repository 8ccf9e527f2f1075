"""Process-wide settings, which suit a command but which a library must leave alone."""

import contextlib
import io
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import jax

from edropout._environment import usable_cores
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
    # XLA divides a program's loops among the cores as it compiles, but its cache forgets how many.
    cache /= f"{usable_cores()}-cores"
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
    if os.access(cache, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def join_cluster(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Start `jax.distributed`, which finds what is not given from Slurm, MPI or a TPU pod."""
    # With jax 0.12, processes that start from cached programs hang in their first step.
    jax.config.update("jax_enable_compilation_cache", False)
    # jax 0.12 matches programs by an id that depends on the call stack, which differs in the first.
    jax.config.update("jax_traceback_in_locations_limit", 0)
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


_MESSAGE = b"\nStopping, after saving what can be resumed. Press Ctrl-C again to stop sooner.\n"


def acknowledge_interrupts() -> None:
    """Listen in a thread, because a handler runs only when JAX returns, perhaps a minute later."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)

    def listen() -> None:
        while os.read(reader, 1) != bytes([signal.SIGINT]):
            pass
        time.sleep(0.05)  # just after it signals, a terminal discards pending output
        os.write(2, _MESSAGE)

    threading.Thread(target=listen, daemon=True).start()


# JAX raises a plain RuntimeError. The TPU's library gives one of these two reasons.
_BUSY = re.compile(
    r"Unable to initialize backend 'tpu'.*?(already in use|resource busy)", re.DOTALL
)


def exit_if_the_tpu_is_busy(error: RuntimeError) -> None:
    """Replace JAX's own advice, which would silently move the training to the CPU."""
    if not _BUSY.match(str(error)):
        return
    holder = re.search(r"pid (\d+)", str(error))
    sys.exit(
        f"Error: {f'Process {holder[1]}' if holder else 'Another process'} holds the TPU, and only "
        "one process can use it. In a notebook, that is the kernel once a cell has used JAX. "
        "Restart the session and run this command first, or call edropout.cli.main([...]) in a "
        "cell with the command's arguments. To use the CPU, set JAX_PLATFORMS=cpu."
    )
