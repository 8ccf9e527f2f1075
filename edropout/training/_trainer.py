"""A network on the devices: its compiled programs, its data and its state."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from edropout import theory
from edropout._arms import NETWORK_ARMS
from edropout._core import optimal_probabilities
from edropout._errors import InputError
from edropout.data import ImageData
from edropout.training._images import select_images
from edropout.training._layout import LAYOUTS
from edropout.training._recipes import Settings
from edropout.training._step import Inputs, Learner, State

QUANTILES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)

# An accelerator needs many steps in one call to stay busy. On a CPU, convolutions inside a
# compiled loop run many times slower, so there each step is a call.
_STEPS_PER_ACCELERATOR_CALL = 200
_SCORED_PER_DEVICE = {True: 128, False: 1024}


class _Programs(NamedTuple):
    initial_state: Any
    shuffle: Any
    step: Any
    steps: Any
    score: Any


@functools.lru_cache(maxsize=16)
def _compile(learner: Learner) -> _Programs:
    compile = learner.layout.compile
    return _Programs(
        compile(learner.initial_state),
        compile(learner.shuffle),
        compile(learner.step, donate=(0,)),
        compile(learner.steps, donate=(0,)),
        compile(learner.score),
    )


class Trainer:
    """Trains step by step, and knows nothing of files."""

    def __init__(
        self, settings: Settings, data: ImageData, devices: Sequence[Any] | None = None
    ) -> None:
        self.settings = settings = settings.on_this_device()
        self.layout = LAYOUTS[settings.parallel](tuple(devices or jax.devices()))
        count = len(self.layout.devices)
        if settings.batch_size % count:
            raise InputError(
                f"A batch of {settings.batch_size} does not divide among {count} devices. "
                f"Use --batch-size {math.ceil(settings.batch_size / count) * count}."
            )
        on_cpu = self.layout.devices[0].platform == "cpu"
        self.steps_per_call = 1 if on_cpu else _STEPS_PER_ACCELERATOR_CALL
        self.images = images = select_images(data, settings)
        self._scored_at_once = count * min(
            _SCORED_PER_DEVICE[on_cpu], math.ceil(len(images.scored.labels) / count)
        )

        # Runs that differ only in these share their programs.
        general = replace(settings, seed=0, learning_rate=1.0, steps=1, cut_at=1.0, validation=0.0)
        self.learner = Learner(general, data.classes, self.layout)
        self._programs = _compile(self.learner)
        constants = (
            images.channel_means,
            np.int32(settings.seed),
            np.float32(settings.learning_rate),
            np.int32(round(settings.cut_at * settings.steps)),
        )
        self.inputs, self._scored = (
            Inputs(*self.layout.to_devices((*split, *constants)))
            for split in (images.train, images.scored)
        )
        self.state: State = self._programs.initial_state(self.inputs)
        self.step = 0
        self._epoch = -1

    def snapshot(self) -> dict[str, Any]:
        """The state, as NumPy arrays."""
        return self.layout.to_host(self.state._asdict())

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.state = State(**self.layout.to_devices(snapshot))
        self.step = int(snapshot["step"])

    def advance(self, until: int) -> int:
        """Take at least one step toward `until`. Return the first step that diverged, or 0."""
        per_epoch = len(self.images.train.labels) // self.settings.batch_size
        epoch, position = divmod(self.step, per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._batches = self._programs.shuffle(self.inputs, self._number(epoch))
        count = min(until - self.step, per_epoch - position, self.steps_per_call)
        arguments = (self.state, self.inputs, self._batches)
        if self.steps_per_call == 1:
            self.state = self._programs.step(*arguments)
        else:
            self.state = self._programs.steps(*arguments, self._number(count))
        self.step += count
        return int(self.layout.to_host(self.state.diverged_at))

    def evaluate(self, last_evaluated: int) -> dict[str, Any] | None:
        """Return a line of metrics and start a new training average; None if it is not finite."""
        count, name = len(self.images.scored.labels), self.images.scored_name
        sums = self.layout.to_host([self.score(start) for start in self.scoring_starts])
        (loss, error), moments = (
            np.sum(part, 0, float) / count for part in zip(*sums, strict=True)
        )
        if not (np.isfinite(loss) and np.isfinite(moments).all()):
            return None
        totals = self.layout.to_host(self.state.totals).astype(float) / (self.step - last_evaluated)
        self.state = self.state._replace(totals=self.layout.to_devices(np.zeros(2, np.float32)))
        return {
            "step": self.step,
            "train_loss": float(totals[0]),
            "train_error": float(totals[1]),
            f"{name}_loss": float(loss),
            f"{name}_error": float(error),
            **_describe_dropout(self.settings, moments),
        }

    @property
    def scoring_starts(self) -> range:
        return range(0, len(self.images.scored.labels), self._scored_at_once)

    def score(self, start: int) -> Any:
        """Start scoring one batch of the held-out images."""
        indices = np.arange(start, start + self._scored_at_once, dtype=np.int32)
        return self._programs.score(self.state, self._scored, self.layout.to_devices(indices))

    def _number(self, value: int) -> Any:
        return self.layout.to_devices(np.int32(value))


def _describe_dropout(settings: Settings, moments: np.ndarray) -> dict[str, Any]:
    """The arm's noise, the share of silent units, and quantiles of `d p_i`, given the moments."""
    arm = NETWORK_ARMS[settings.dropout]
    smoothing = arm.smoothing_for(settings.smoothing)
    noise = 1.0
    if arm.scheme is not None:
        noise = float(theory.noise(moments, settings.rate, scheme=arm.scheme, smoothing=smoothing))
    shares = np.asarray(optimal_probabilities(moments, smoothing=smoothing), float) * moments.size
    return {
        "noise": round(noise, 4),
        "silent": float(np.mean(moments == 0)),
        "probability_quantiles": np.quantile(shares, QUANTILES).round(4).tolist(),
    }
