"""Noticing that a download would take too long."""

import math
from time import monotonic

WINDOW_SECONDS = 15.0
_SLOW_WINDOWS = 2  # in a row, so that one stall does not count


class SlowDownloadError(Exception):
    """A download was put aside, with its part kept. It would have needed `seconds` more."""

    def __init__(self, name: str, bytes_per_second: float, seconds: float) -> None:
        left = f"{seconds / 3600:.1f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
        super().__init__(f"At {bytes_per_second / 1e3:,.1f} kB/s, {name} needs {left} more.")
        self.seconds = seconds


class Pace:
    """The recent speed of one file's transfer, across cuts and new tries."""

    def __init__(self, name: str, patience: float = math.inf) -> None:
        self._name, self._patience = name, patience
        self._window_start, self._window_bytes, self._slow_windows = monotonic(), 0, 0

    def note(self, arrived: int, missing: int) -> None:
        """Count bytes, and raise if those still missing would outlast the patience."""
        self._window_bytes += arrived
        if (elapsed := monotonic() - self._window_start) < WINDOW_SECONDS:
            return
        speed = self._window_bytes / elapsed
        self._window_start, self._window_bytes = monotonic(), 0
        self._slow_windows = self._slow_windows + 1 if missing / speed > self._patience else 0
        if self._slow_windows >= _SLOW_WINDOWS:
            raise SlowDownloadError(self._name, speed, missing / speed)
