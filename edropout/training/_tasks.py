"""The package's own models as tasks: the paper's networks and the linear model."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import jax
import numpy as np

from edropout import linear
from edropout._arms import LINEAR_ARMS, NETWORK_ARMS, Arm, ArmDropout
from edropout._environment import describe_environment
from edropout._errors import InputError
from edropout.data import ImageData, SparseData, load_images, split_indices
from edropout.runs import (
    CHECKPOINT_SECONDS,
    DATA_PART,
    NOISE,
    PROBABILITIES,
    SILENT,
    Identity,
    Line,
    Metrics,
    OurTask,
    Result,
    RunFolder,
    Trial,
    code_of,
    defaults_of,
    execute,
    request_of,
    stored_part,
    stored_setting,
    with_changes,
)
from edropout.training._layout import from_first
from edropout.training._loop import OnStep, run
from edropout.training._network import network_hashes, network_problem
from edropout.training._settings import LinearSettings, Settings
from edropout.training._trainer import Trainer

_Settings = TypeVar("_Settings", bound=Any)
_Data = TypeVar("_Data", ImageData, SparseData)
_Rows = tuple[Any, np.ndarray]

_SET_BY_EACH_TRIAL = ("dropout", "learning_rate", "seed")


class BuiltinTask(OurTask, Generic[_Settings, _Data]):
    """Its runs store complete settings, so a study's run and a lone one are interchangeable.

    `labels` join the identity's settings, and name the study that it is for.
    """

    kind: ClassVar[str]
    arms: ClassVar[Mapping[str, Arm]]

    def __init__(
        self, settings: _Settings, data: _Data, labels: Mapping[str, Any] | None = None
    ) -> None:
        self.settings = settings
        self.data: _Data = data
        shared = {k: v for k, v in vars(settings).items() if k not in _SET_BY_EACH_TRIAL}
        self.identity = Identity(
            {**(labels or {}), **shared}, data.provenance, self.kind, defaults_of(settings)
        )

    def settings_of(self, trial: Trial) -> Mapping[str, Any]:
        settings = vars(self.settings_for(trial))
        return settings | {"dropout": trial.arm} if callable(settings["dropout"]) else settings

    def settings_for(self, trial: Trial) -> _Settings:
        arm = method.name if isinstance(method := trial.dropout.method, Arm) else method
        changes = {**trial.settings, "dropout": arm, "seed": trial.seed}
        changes["rate"] = trial.dropout.rate if trial.dropout.has_rate else self.settings.rate
        if trial.split == "test":
            changes["validation"] = 0.0
        return with_changes(self.settings, changes)

    def lone_trial(self, folder: Path | None) -> Trial:
        """The trial that the settings describe by themselves."""
        settings = self.settings
        split = "validation" if settings.validation else "test"
        dropout = ArmDropout(self.arms[settings.dropout], settings.rate)
        return Trial(settings.dropout, settings.seed, {}, split, dropout, folder)


Watch = Callable[[str, int], contextlib.AbstractContextManager[OnStep]]
"""Given a run's label and steps, shows its progress."""


def _ignore(step: int, line: Line | None) -> None:
    pass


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
        self.watch, self.checkpoint_seconds = watch, checkpoint_seconds
        self.metrics = _network_metrics(settings)
        self._hashes: dict[Settings, Mapping[str, str]] = {}

    def metrics_of(self, trial: Trial) -> Metrics:
        return _network_metrics(self.settings_for(trial))

    def __call__(self, trial: Trial) -> Iterator[Line]:
        problem = network_problem(self.settings_for(trial), self.data)
        watch = self.watch or (lambda *_: contextlib.nullcontext(_ignore))
        with watch(str(trial), problem.steps) as on_step:
            yield from run(
                Trainer(problem),
                trial.folder,
                trial.facts,
                on_step=on_step,
                checkpoint_seconds=self.checkpoint_seconds,
            )

    def program_hashes(self, trial: Trial) -> Mapping[str, str]:
        settings = replace(self.settings_for(trial), seed=0, learning_rate=1.0)
        if settings not in self._hashes:
            self._hashes[settings] = network_hashes(settings, self.data)
        return self._hashes[settings]


def _network_metrics(settings: Settings) -> Metrics:
    is_cut = settings.schedule == "cut" and 0 < settings.cut_at < 1
    return Metrics(
        percent=True,
        key="{split}_error",
        cut_step=round(settings.cut_at * settings.steps) if is_cut else None,
        columns=(PROBABILITIES, NOISE, SILENT),
    )


def images_for(settings: Settings, data_dir: Path | None, out: Path) -> ImageData:
    """Load the settings' data. Work that `out` already holds gets the copy that it began on."""
    began_on = from_first(lambda: stored_part(out, "data"))
    return load_images(settings.dataset, data_dir, resuming=began_on)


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
    task = NetworkTask(settings, data, checkpoint_seconds=checkpoint_seconds)
    task.watch = lambda *_: contextlib.nullcontext(on_step)
    trial, folder = task.lone_trial(out), RunFolder(out)
    if jax.process_count() > 1 or not folder.started:
        network_problem(settings, data)  # first, so that unusable settings leave no folder behind

    def is_finished() -> bool:
        with folder.claim(request_of(task, trial)):
            folder.admit(code_of(task, trial, None))
            return folder.result() is not None

    # The other processes must learn of a refusal, or they would wait for the first for ever.
    finished = from_first(is_finished)
    if jax.process_index() == 0:
        return execute(task, trial)
    if not finished:
        execute(task, task.lone_trial(None))
    return None


class LinearTask(BuiltinTask[LinearSettings, SparseData]):
    """Logistic regression on sparse rows. A fit is too short to resume, and starts again."""

    kind, arms = "linear", LINEAR_ARMS
    metrics = Metrics(percent=True, key="{split}_error", columns=(NOISE,))

    def __call__(self, trial: Trial) -> Iterator[Line]:
        settings = self.settings_for(trial)
        return run_linear(settings, *split_rows(settings, self.data), trial.folder, trial.facts)

    def program_hashes(self, trial: Trial) -> Mapping[str, str]:
        parts = {"the linear model": _linear_source(), "the arm": repr(trial.dropout.method)}
        return parts | {DATA_PART: self.data.provenance["sha256"]}


@functools.cache  # the code that is running was loaded once
def _linear_source() -> str:
    """A hash of the source, because NumPy leaves no program to trace."""
    files = sorted(Path(linear.__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def train_linear(settings: LinearSettings, data: SparseData, out: Path) -> Result:
    """Fit unless the folder is finished, and return the result."""
    split_rows(settings, data)  # first, so that a bad split leaves no folder
    task = LinearTask(settings, data)
    return execute(task, task.lone_trial(out))


def run_linear(
    settings: LinearSettings, train: _Rows, scored: _Rows, out: Path | None, facts: dict[str, Any]
) -> Iterator[Line]:
    """Fit on the two parts that `split_rows` gives, yield the metrics, and fill `facts`."""
    options = {k: v for k, v in vars(settings).items() if k not in ("seed", "validation")}
    fitted = linear.fit(jax.random.key(settings.seed), *train, test=scored, **options)
    if out and not fitted.diverged:
        fitted.average.save(out / "model.npz")
    last = fitted.curve[-1] if fitted.curve else {"step": 0, "seconds": 0.0}
    facts.update(
        trained_on=len(train[1]),
        scored_on=len(scored[1]),
        learning_rate=fitted.learning_rate,
        learning_rate_at_edge=fitted.learning_rate_at_edge,
        features=fitted.features,
        draws=fitted.draws,
        seconds_per_step=last["seconds"] / max(last["step"], 1),
        **describe_environment(on_cpu=True),
    )
    name = "validation" if settings.validation else "test"
    for point in fitted.curve:
        # Times stay out of the metrics, so that a repeated run gives the same file.
        line = {key.replace("test", name): point[key] for key in point if key != "seconds"}
        yield line | {NOISE.key: fitted.noise}
    if fitted.diverged:
        yield {"step": last["step"] + 1, f"{name}_error": math.nan}


def split_rows(settings: LinearSettings, data: SparseData) -> tuple[_Rows, _Rows]:
    """Return (rows, labels) to train on, and to score on."""
    rows, labels = data.train.features, data.train.labels
    if not settings.validation:
        return (rows, labels), (data.test.features, data.test.labels)
    kept, held_out = split_indices(len(labels), settings.validation)
    if np.unique(labels[kept]).size < 2:
        raise InputError(
            f"Holding out {held_out.size} of {data.name}'s {len(labels)} training rows leaves "
            "fewer than two classes. Lower --validation."
        )
    return (rows[kept], labels[kept]), (rows[held_out], labels[held_out])
