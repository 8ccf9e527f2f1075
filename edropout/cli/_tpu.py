"""Advice for when another process holds the TPU."""

import re
import sys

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
