"""What every kind of run shares: typed settings, and a folder that survives interruption."""

from edropout.runs._folder import FolderBusyError, RunFolder
from edropout.runs._manifest import FORMAT, claim_folder, differences_from, locked, read_stored
from edropout.runs._settings import check_settings, defaults_of, read_config, setting, with_changes

__all__ = [
    "FORMAT",
    "FolderBusyError",
    "RunFolder",
    "check_settings",
    "claim_folder",
    "defaults_of",
    "differences_from",
    "locked",
    "read_config",
    "read_stored",
    "setting",
    "with_changes",
]
