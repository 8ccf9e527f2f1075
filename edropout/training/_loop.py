"""A network run from start, or from its last checkpoint, to its result."""

import contextlib
import dataclasses
import json
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from edropout._errors import InputError
from edropout.data import ImageData
from edropout.runs import CHECKPOINT_SECONDS, RunFolder, load_checkpoint, save_checkpoint
from edropout.training._recipes import Settings
from edropout.training._trainer import Trainer

OnStep = Callable[[int, dict[str, Any] | None], None]
"""Called at the start and after every advance, with the step and the latest line of metrics."""


@dataclasses.dataclass
class _Progress:
    """What a checkpoint holds beside the arrays."""

    classes: int
    channel_means: list[float]
    metrics: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    seconds: float = 0.0
    timed_steps: int = 0
    timed_seconds: float = 0.0


def train(
    settings: Settings,
    data: ImageData,
    out: Path,
    *,
    on_step: OnStep = lambda step, metrics: None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    wait: bool = False,
) -> dict[str, Any] | None:
    """Run or resume, and return the result. Processes other than the first return None."""
    settings = settings.on_this_device()
    folder = RunFolder(out)
    is_writer = jax.process_index() == 0
    # Built first if need be, so that unusable settings leave no folder behind.
    trainer = None if jax.process_count() == 1 and folder.started else Trainer(settings, data)
    with contextlib.ExitStack() as stack:
        result = checkpoint = refusal = None
        if is_writer:
            try:
                stack.enter_context(folder.claim("network", settings, data.provenance, wait=wait))
                result = folder.result()
                checkpoint = None if result else load_checkpoint(out)
            except InputError as error:
                refusal = error
        refused, finished = _from_writer([refusal is not None, result is not None])
        if refused:
            raise refusal or InputError(f"The first process could not use {out}; see its message.")
        if finished:
            return result

        trainer = trainer or Trainer(settings, data)
        progress = _resume(trainer, checkpoint, data.classes)
        session = _Session(trainer, progress, folder if is_writer else None, checkpoint_seconds)
        outcome = session.run(on_step)
        return folder.finish(outcome) if is_writer else None


def _resume(
    trainer: Trainer, checkpoint: tuple[dict[str, Any], dict[str, Any]] | None, classes: int
) -> _Progress:
    stored = _from_writer(checkpoint and checkpoint[1])
    if stored is None:
        return _Progress(classes, trainer.images.channel_means.tolist())
    # A final checkpoint has no velocity, and needs none.
    snapshot = trainer.snapshot() | (checkpoint[0] if checkpoint else {})
    if jax.process_count() > 1:
        snapshot = multihost_utils.broadcast_one_to_all(snapshot)
    trainer.restore(snapshot)
    return _Progress(**{name: value for name, value in stored.items() if name != "format"})


class _Session:
    """The part of a run that one process lives through. Only the writer has a `folder`."""

    def __init__(
        self, trainer: Trainer, progress: _Progress, folder: RunFolder | None, interval: float
    ) -> None:
        self.trainer, self.progress, self.folder = trainer, progress, folder
        self.interval = interval
        self.saved_at = time.monotonic()

    def run(self, on_step: OnStep) -> dict[str, Any]:
        trainer, progress, steps = self.trainer, self.progress, self.trainer.settings.steps
        self._write_metrics()
        on_step(trainer.step, None)
        compiled, diverged_at = False, 0
        with _deferred_interrupts() as interrupted:
            while trainer.step < steps and not diverged_at:
                due = _next_evaluation(trainer.step, trainer.settings)
                first, started = trainer.step, time.perf_counter()
                diverged_at = trainer.advance(due)
                if compiled:
                    progress.timed_steps += trainer.step - first
                    progress.timed_seconds += time.perf_counter() - started
                compiled = True
                if trainer.step == due and not diverged_at and not self._evaluate():
                    diverged_at = due
                on_step(trainer.step, progress.metrics[-1] if progress.metrics else None)
                if not diverged_at and trainer.step < steps:
                    if interrupted.is_set() or time.monotonic() - self.saved_at >= self.interval:
                        self._save(final=False)
                    if interrupted.is_set():
                        raise KeyboardInterrupt
            if not diverged_at:
                self._save(final=True)
        if interrupted.is_set():
            raise KeyboardInterrupt
        return self._outcome(diverged_at)

    def _evaluate(self) -> bool:
        metrics = self.progress.metrics
        line = self.trainer.evaluate(metrics[-1]["step"] if metrics else 0)
        if line is not None:
            metrics.append(line)
            self._write_metrics()
        return line is not None

    def _write_metrics(self) -> None:
        if self.folder:
            self.folder.write_metrics(self.progress.metrics)

    def _save(self, *, final: bool) -> None:
        self.progress.seconds += time.monotonic() - self.saved_at
        if self.folder:
            arrays = self.trainer.snapshot()
            if final:
                del arrays["velocity"]
            save_checkpoint(self.folder.path, arrays, vars(self.progress), final=final)
        self.saved_at = time.monotonic()

    def _outcome(self, diverged_at: int) -> dict[str, Any]:
        progress, images = self.progress, self.trainer.images
        error = f"{images.scored_name}_error"
        return {
            "steps": diverged_at or self.trainer.step,
            "diverged": bool(diverged_at),
            "test_error": None,
            error: None if diverged_at else progress.metrics[-1][error],
            "trained_on": len(images.train.labels),
            "scored_on": len(images.scored.labels),
            "seconds": progress.seconds + time.monotonic() - self.saved_at,
            "seconds_per_step": progress.timed_seconds / max(progress.timed_steps, 1),
        }


def _next_evaluation(step: int, settings: Settings) -> int:
    """The next of `evaluations` evenly spread steps, the last of which ends the run."""
    count = min(settings.evaluations, settings.steps)
    return -(-(step * count // settings.steps + 1) * settings.steps // count)


@contextlib.contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Turn a first Ctrl-C or SIGTERM into a flag, so that the run can stop at a checkpoint."""
    interrupted = threading.Event()

    def note(*_: Any) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _from_writer(value: Any) -> Any:
    """Give every process the first one's JSON-ready value."""
    if jax.process_count() == 1:
        return value
    encoded = np.frombuffer(json.dumps(value).encode(), np.uint8).astype(np.int32)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(encoded.size)))
    shared = multihost_utils.broadcast_one_to_all(np.resize(encoded, size))
    return json.loads(np.asarray(shared, np.uint8).tobytes())
