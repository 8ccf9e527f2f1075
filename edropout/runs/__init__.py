"""What every kind of run shares: typed settings, and a folder that survives interruption."""

from edropout.runs._checkpoints import CHECKPOINT_SECONDS, load_checkpoint, save_checkpoint
from edropout.runs._config import read_config
from edropout.runs._folder import FolderBusyError, RunFolder
from edropout.runs._lock import locked
from edropout.runs._manifest import FORMAT, claim_folder, differences_from, read_stored
from edropout.runs._settings import check_settings, defaults_of, setting, with_changes

__all__ = [
    "CHECKPOINT_SECONDS",
    "FORMAT",
    "FolderBusyError",
    "RunFolder",
    "check_settings",
    "claim_folder",
    "defaults_of",
    "differences_from",
    "load_checkpoint",
    "locked",
    "read_config",
    "read_stored",
    "save_checkpoint",
    "setting",
    "with_changes",
]
