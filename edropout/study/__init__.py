"""Does it help your model? `compare` tunes each kind of dropout alike, and gives a verdict."""

from edropout.runs import Column, Identity, Metrics, Result, Task, Trial, Wording
from edropout.study._arguments import CLAIMS, check_seeds, make_design
from edropout.study._compare import compare
from edropout.study._comparison import Comparison, OnRun
from edropout.study._design import Design, Key
from edropout.study._execution import TrialError
from edropout.study._findings import NOT_SUPPORTED, SUPPORTED, UNDECIDED, ArmReport, Study, Verdict
from edropout.study._folder import StudyFolder, claim_collection
from edropout.study._progress import Progress, duration
from edropout.study._report import (
    RULE_WITHOUT_TUNING,
    Look,
    Report,
    Section,
    Table,
    as_markdown,
    as_plain_text,
    claim_label,
    error_text,
    estimate_text,
    notes,
    saving_text,
    table_of,
    write_collection,
    write_curves,
    write_gains,
    write_report,
)
from edropout.study._rivals import against, gain_in_least_error, judged_by, saving_to_own_least
from edropout.study._statistics import half_width
from edropout.study._verdicts import MIN_SEEDS, why_no_verdict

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
