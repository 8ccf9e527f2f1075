"""Acknowledging Ctrl-C at once."""

import os
import signal
import threading
import time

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
