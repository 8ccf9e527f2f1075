"""Acknowledging Ctrl-C at once."""

import os
import signal
import threading

_MESSAGE = b"\nStopping, after saving what can be resumed. Press Ctrl-C again to stop sooner.\n"


def acknowledge_interrupts() -> None:
    """Python runs a handler only when JAX returns, which can take a minute. A thread need not wait."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)

    def listen() -> None:
        while os.read(reader, 1) != bytes([signal.SIGINT]):
            pass
        os.write(2, _MESSAGE)

    threading.Thread(target=listen, daemon=True).start()
