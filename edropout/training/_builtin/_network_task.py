"""The paper's networks as a task."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from edropout._arms import NETWORK_ARMS
from edropout._errors import InputError
from edropout.data import ImageData, load_images, misread_reason
from edropout.runs import (
    CHECKPOINT_SECONDS,
    NOISE,
    PROBABILITIES,
    SILENT,
    Line,
    Metrics,
    Result,
    RunFolder,
    Trial,
    execute,
    request_of,
    stored_data,
    stored_setting,
)
from edropout.training._builtin._network import network_problem
from edropout.training._builtin._settings import Settings
from edropout.training._builtin._task import BuiltinTask
from edropout.training._loop import OnStep, run
from edropout.training._processes import from_first
from edropout.training._trainer import Trainer

Watch = Callable[[str, int], contextlib.AbstractContextManager[OnStep]]
"""Given a run's label and steps, shows its progress."""


def _ignore(step: int, line: Line | None) -> None:
    pass


def _reporting_to(on_step: OnStep, label: str, steps: int) -> Any:
    return contextlib.nullcontext(on_step)


class NetworkTask(BuiltinTask[Settings, ImageData]):
    """A network on images. An interrupted run resumes from its last checkpoint."""

    kind, arms = "network", NETWORK_ARMS

    def __init__(
        self,
        settings: Settings,
        data: ImageData,
        labels: Mapping[str, Any] | None = None,
        *,
        watch: Watch | None = None,
        checkpoint_seconds: float = CHECKPOINT_SECONDS,
    ) -> None:
        super().__init__(settings, data, labels)
        self.watch = watch or functools.partial(_reporting_to, _ignore)
        self.checkpoint_seconds = checkpoint_seconds
        is_cut = settings.schedule == "cut" and 0 < settings.cut_at < 1
        self.metrics = Metrics(
            percent=True,
            key="{split}_error",
            cut_step=round(settings.cut_at * settings.steps) if is_cut else None,
            columns=(PROBABILITIES, NOISE, SILENT),
        )

    def __call__(self, trial: Trial) -> Iterator[Line]:
        problem = network_problem(self.settings_for(trial), self.data, dropout=trial.dropout)
        with self.watch(str(trial), problem.steps) as on_step:
            yield from run(
                Trainer(problem),
                trial.folder,
                trial.facts,
                on_step=on_step,
                checkpoint_seconds=self.checkpoint_seconds,
            )


def images_for(settings: Settings, data_dir: Path | None, out: Path) -> ImageData:
    """Load the settings' data. Work that `out` already holds gets the copy that it began on."""
    recorded = from_first(lambda: stored_data(out))
    data = load_images(settings.dataset, data_dir, resuming=recorded)
    if recorded and (reason := misread_reason(recorded, data)):
        raise InputError(f"{out} cannot be resumed. {reason}")
    return data


def train_network(
    settings: Settings,
    data: ImageData,
    out: Path,
    *,
    on_step: OnStep = _ignore,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> Result | None:
    """Run or resume one network. Processes other than the first return None."""
    settings = settings.on_this_device(from_first(lambda: stored_setting(out, "dtype")))
    watch = functools.partial(_reporting_to, on_step)
    task = NetworkTask(settings, data, watch=watch, checkpoint_seconds=checkpoint_seconds)
    trial, folder = task.lone_trial(out), RunFolder(out)
    if jax.process_count() > 1 or not folder.started:
        network_problem(settings, data)  # first, so that unusable settings leave no folder behind

    def is_finished() -> bool:
        with folder.claim(request_of(task, trial)):
            return folder.result() is not None

    # The other processes must learn of a refusal, or they would wait for the first for ever.
    finished = from_first(is_finished)
    if jax.process_index() == 0:
        return execute(task, trial)
    if not finished:
        execute(task, task.lone_trial(None))
    return None
