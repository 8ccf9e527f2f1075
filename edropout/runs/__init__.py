"""What every kind of run shares: typed settings and results, and folders that survive a crash."""

from edropout.runs._checkpoints import CHECKPOINT_SECONDS, load_checkpoint, save_checkpoint
from edropout.runs._config import read_config
from edropout.runs._folder import FolderBusyError, RunFolder
from edropout.runs._lock import locked
from edropout.runs._manifest import (
    FORMAT,
    claim_folder,
    differences_from,
    read_stored,
    reading,
    stored_setting,
)
from edropout.runs._result import Line, Request, Result, follow, is_number
from edropout.runs._settings import check_settings, defaults_of, setting, with_changes
from edropout.runs._trial import About, Trial

__all__ = [
    "CHECKPOINT_SECONDS",
    "FORMAT",
    "About",
    "FolderBusyError",
    "Line",
    "Request",
    "Result",
    "RunFolder",
    "Trial",
    "check_settings",
    "claim_folder",
    "defaults_of",
    "differences_from",
    "follow",
    "is_number",
    "load_checkpoint",
    "locked",
    "read_config",
    "read_stored",
    "reading",
    "save_checkpoint",
    "setting",
    "stored_setting",
    "with_changes",
]
