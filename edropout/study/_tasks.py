"""What the protocol needs from a kind of model: to run it, and to say how long that takes."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import jax

from edropout.data import ImageData, SparseData
from edropout.training._images import select_images
from edropout.training._linear import LinearSettings, fit_linear, split_rows, train_linear
from edropout.training._loop import CHECKPOINT_SECONDS, OnStep, train
from edropout.training._recipes import Settings
from edropout.training._trainer import Trainer

_TIMED_CALLS = 5


class Task(Protocol):
    """A kind of model on one data set."""

    @property
    def kind(self) -> str: ...
    @property
    def data(self) -> ImageData | SparseData: ...
    def settle(self, settings: Any) -> Any:
        """Check the settings against the data, and fix whatever depends on the device."""

    def run(self, settings: Any, out: Path, on_step: OnStep, *, wait: bool) -> Any: ...
    def estimate_seconds(self, settings: Any) -> tuple[float, float]: ...


@dataclass(frozen=True)
class NetworkTask:
    data: ImageData
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    kind = "network"

    def settle(self, settings: Settings) -> Settings:
        select_images(self.data, settings)
        return settings.on_this_device()

    def run(self, settings: Settings, out: Path, on_step: OnStep, *, wait: bool) -> Any:
        interval = self.checkpoint_seconds
        return train(
            settings, self.data, out, on_step=on_step, checkpoint_seconds=interval, wait=wait
        )

    def estimate_seconds(self, settings: Settings) -> tuple[float, float]:
        """Time a few steps. Return what compiling one arm takes, and what one run takes."""
        started = time.perf_counter()
        trainer = Trainer(settings, self.data)
        trainer.advance(1)
        jax.block_until_ready(trainer.score(0))
        compiled = time.perf_counter()
        for _ in range(_TIMED_CALLS):
            trainer.advance(trainer.step + trainer.steps_per_call)
        stepped = time.perf_counter()
        jax.block_until_ready(trainer.score(0))
        scoring = (time.perf_counter() - stepped) * len(trainer.scoring_starts)
        training = (stepped - compiled) / (trainer.step - 1) * settings.steps
        return compiled - started, training + scoring * min(settings.evaluations, settings.steps)


@dataclass(frozen=True)
class LinearTask:
    data: SparseData
    kind = "linear"

    def settle(self, settings: LinearSettings) -> LinearSettings:
        split_rows(settings, self.data)
        return settings

    def run(self, settings: LinearSettings, out: Path, on_step: OnStep, *, wait: bool) -> Any:
        return train_linear(settings, self.data, out, wait=wait)

    def estimate_seconds(self, settings: LinearSettings) -> tuple[float, float]:
        """Time one epoch. All arms share one compiled program, which this has then built."""
        epoch = replace(
            settings, epochs=1, evaluations=max(1, settings.evaluations // settings.epochs)
        )
        parts = split_rows(epoch, self.data)
        fit_linear(epoch, *parts)
        started = time.perf_counter()
        fit_linear(epoch, *parts)
        return 0.0, (time.perf_counter() - started) * settings.epochs
