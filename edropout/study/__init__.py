"""Does it help your model? `compare` tunes each kind of dropout alike, and gives a verdict."""

from edropout.runs import Trial
from edropout.study._analysis import Study
from edropout.study._compare import OnRun, compare, runs_left
from edropout.study._design import CLAIMS, Design, Key, check_seeds
from edropout.study._execution import TrialError
from edropout.study._folder import claim_collection
from edropout.study._output import write_collection, write_curves, write_gains, write_report
from edropout.study._report import Report
from edropout.study._text import RULE

# The supported interface is in docs/studies.md. The other names serve the packages above this one.
__all__ = [
    "CLAIMS",
    "RULE",
    "Design",
    "Key",
    "OnRun",
    "Report",
    "Study",
    "Trial",
    "TrialError",
    "check_seeds",
    "claim_collection",
    "compare",
    "runs_left",
    "write_collection",
    "write_curves",
    "write_gains",
    "write_report",
]
