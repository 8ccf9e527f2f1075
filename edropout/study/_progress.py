"""Showing how far a study has come, on stderr.

The bar is one line that is written over, which terminals and notebooks both understand. It has no
thread of its own, so that an executor may still fork.
"""

import contextlib
import sys
import time
from collections.abc import Iterator

from rich.console import Console

_BAR_WIDTH = 20
_BAR_SECONDS, _LOG_SECONDS = 0.2, 30


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.{0 if seconds >= 10 else 1}f} seconds"


class Progress:
    """The runs done and the time left: a bar for a person, and a line now and then for a log.

    Args:
        shown: whether to show progress at all.
        announces: False if the caller has already said what there is to do.
        seconds_per_run: an estimate to use until a run has finished.
    """

    def __init__(
        self, *, shown: bool, announces: bool = True, seconds_per_run: float | None = None
    ) -> None:
        self.shown, self.announces, self._estimate = shown, announces, seconds_per_run
        console = Console(stderr=True)
        self._is_watched = console.is_terminal or console.is_jupyter
        self._done = self._left = self._drawn_width = 0
        self._started = self._last_finished = self._last_shown = time.monotonic()

    def announce(self, *, sure: int, repeats: int, may_extend: bool) -> None:
        if not (self.shown and self.announces and sure):
            return
        sentences = [f"{sure} run{'s' * (sure > 1)} to do."]
        if repeats:
            sentences.append(f"Tuning may add up to {repeats} to repeat near-ties.")
        if may_extend:
            sentences.append("A pick at an edge of the grid adds more.")
        say(" ".join(sentences))

    def expect(self, runs_left: int) -> None:
        self._left = runs_left
        self.tick()

    @contextlib.contextmanager
    def counting_a_run(self) -> Iterator[None]:
        """Count a finished run. Whatever is printed meanwhile appears above the bar."""
        self._done, self._left = self._done + 1, max(self._left - 1, 0)
        self._last_finished = time.monotonic()
        self._draw("")
        yield
        self.tick()

    def tick(self) -> None:
        if not (self.shown and self._left):
            return
        waited = time.monotonic() - self._last_shown
        if self._is_watched and (waited > _BAR_SECONDS or not self._drawn_width):
            filled = _BAR_WIDTH * self._done // (self._done + self._left)
            self._draw(f"[{'#' * filled:-<{_BAR_WIDTH}}] {self._status()}")
        elif not self._is_watched and waited > _LOG_SECONDS:
            say(self._status())
        else:
            return
        self._last_shown = time.monotonic()

    def __enter__(self) -> None:
        self._started = self._last_finished = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def _status(self) -> str:
        counts = f"{self._done} of {self._done + self._left} runs done"
        pace = (self._last_finished - self._started) / self._done if self._done else self._estimate
        if pace is None:
            return counts
        seconds = pace * self._left - (time.monotonic() - self._last_finished)
        return f"{counts}, about {duration(seconds)} left" if seconds > 0 else counts

    def _draw(self, line: str) -> None:
        if line or self._drawn_width:
            padded = line.ljust(self._drawn_width)
            print(f"\r{padded}", end="" if line else "\r", file=sys.stderr, flush=True)
            self._drawn_width = len(line)
