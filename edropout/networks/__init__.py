"""The paper's networks (Tables 1-6 of its supplement) as one Flax module."""

from edropout.networks._cpu import keep_freed_memory
from edropout.networks._network import Network
from edropout.networks._rows import Table
from edropout.networks._tables import TABLES

__all__ = ["TABLES", "Network", "Table", "keep_freed_memory"]
