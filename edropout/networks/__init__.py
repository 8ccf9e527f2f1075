"""The paper's networks (Tables 1-6 of its supplement) as one Flax module."""

import sys

from edropout.networks import _tables
from edropout.networks._cpu import keep_freed_memory
from edropout.networks._network import Network
from edropout.networks._tables import TABLES, Conv, Dense, Local, Table

__all__ = ["TABLES", "Network", "Table", "keep_freed_memory"]

# Where the stored pickle of a network looks for its table.
sys.modules[f"{__name__}._rows"] = _tables
