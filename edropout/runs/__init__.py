"""What every kind of run shares: typed settings, and a folder that survives interruption."""

from edropout.runs._folder import FolderBusyError, RunFolder
from edropout.runs._manifest import FORMAT, claim_folder, read_stored
from edropout.runs._settings import check_settings, read_config, setting, with_changes

__all__ = [
    "FORMAT",
    "FolderBusyError",
    "RunFolder",
    "check_settings",
    "claim_folder",
    "read_config",
    "read_stored",
    "setting",
    "with_changes",
]
