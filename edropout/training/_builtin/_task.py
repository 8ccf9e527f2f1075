"""What the tasks of the package's own models have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from edropout._arms import Arm
from edropout._dropout import Dropout
from edropout.data import ImageData, SparseData
from edropout.runs import Identity, Task, Trial, defaults_of, with_changes

_Settings = TypeVar("_Settings", bound=Any)
_Data = TypeVar("_Data", ImageData, SparseData)

_SET_BY_EACH_TRIAL = ("dropout", "learning_rate", "seed")


class BuiltinTask(Task, Generic[_Settings, _Data]):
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
        return vars(self.settings_for(trial))

    def settings_for(self, trial: Trial) -> _Settings:
        assert isinstance(trial.dropout.method, Arm)
        changes = {**trial.settings, "dropout": trial.dropout.method.name, "seed": trial.seed}
        changes["rate"] = trial.dropout.rate if trial.dropout.has_rate else self.settings.rate
        if trial.split == "test":
            changes["validation"] = 0.0
        return with_changes(self.settings, changes)

    def lone_trial(self, folder: Path | None) -> Trial:
        """The trial that the settings describe by themselves."""
        settings = self.settings
        split = "validation" if settings.validation else "test"
        dropout = Dropout(self.arms[settings.dropout], settings.rate)
        return Trial(settings.dropout, settings.seed, {}, split, dropout, folder)
