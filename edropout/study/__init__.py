"""Does it help your model? `compare` tunes each kind of dropout alike, and gives a verdict."""

from edropout.runs import Column, Identity, Metrics, Result, Task, Trial, Wording
from edropout.study._arguments import CLAIMS, check_seeds, make_design
from edropout.study._compare import compare
from edropout.study._comparison import Comparison, OnRun
from edropout.study._design import Design, Key
from edropout.study._execution import TrialError
from edropout.study._findings import Study
from edropout.study._folder import StudyFolder, claim_collection
from edropout.study._progress import Progress, duration
from edropout.study._report import (
    RULE,
    Report,
    write_collection,
    write_curves,
    write_gains,
    write_report,
)

__all__ = [
    "Column",
    "Identity",
    "Metrics",
    "Report",
    "Result",
    "Task",
    "Trial",
    "TrialError",
    "Wording",
    "compare",
]
