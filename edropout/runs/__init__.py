"""What every kind of run shares: tasks, trials, results, and folders that survive a crash.

These names serve the packages above this one. `edropout.study` exports the supported ones.
"""

from edropout.runs._checkpoints import CHECKPOINT_SECONDS, load_checkpoint, save_checkpoint
from edropout.runs._config import read_config
from edropout.runs._execute import execute, request_of
from edropout.runs._fingerprint import approximately, changed_parts
from edropout.runs._folder import FolderBusyError, RunFolder
from edropout.runs._legacy import upgraded_study
from edropout.runs._lock import locked
from edropout.runs._manifest import (
    FORMAT,
    claim_folder,
    differences_from,
    read_stored,
    reading,
    stored_data,
    stored_setting,
)
from edropout.runs._metrics import (
    NOISE,
    PROBABILITIES,
    SILENT,
    Column,
    Line,
    Metrics,
    metrics_from_json,
)
from edropout.runs._result import Request, Result, is_number
from edropout.runs._settings import check_settings, defaults_of, setting, with_changes
from edropout.runs._task import Identity, Task, Trial, Wording, as_task

__all__: list[str] = []
