"""What every kind of run shares: tasks, trials, results, and folders that survive a crash.

These names serve the packages above this one. `edropout.study` exports the supported ones.
"""

from edropout.runs._checkpoints import CHECKPOINT_SECONDS, load_checkpoint, save_checkpoint
from edropout.runs._code import (
    DATA_PART,
    Code,
    OtherExperimentError,
    OurTask,
    Version,
    ask_for_version,
    check_alike,
    check_code,
    code_of,
    refuse_experiment,
)
from edropout.runs._folder import (
    FORMAT,
    FolderBusyError,
    RunFolder,
    claim_folder,
    differences_from,
    execute,
    read_stored,
    reading,
    refuse_to_overwrite,
    stored_part,
    stored_setting,
)
from edropout.runs._lock import attending, is_attended, locked
from edropout.runs._migrate import upgraded_study
from edropout.runs._settings import check_settings, defaults_of, read_config, setting, with_changes
from edropout.runs._task import (
    NOISE,
    PROBABILITIES,
    SILENT,
    Column,
    Identity,
    Line,
    Metrics,
    Request,
    Result,
    Task,
    Trial,
    Wording,
    as_task,
    is_number,
    metrics_from_json,
    request_of,
)

__all__: list[str] = []
