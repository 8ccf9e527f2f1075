"""Does it help your model? `compare` tunes each kind of dropout alike, and gives an outcome."""

from edropout.runs import Column, Identity, Metrics, Result, Task, Trial, Wording
from edropout.study._compare import Comparison, OnRun, compare
from edropout.study._design import Design, Key, Study, check_seeds, make_design
from edropout.study._execution import TrialError, duration, meter
from edropout.study._figures import (
    Pen,
    cuts_of,
    draw_bands,
    evolution_figure,
    label_axes,
    mark_cuts,
    new_figure,
)
from edropout.study._folder import StudyFolder, claim_collection
from edropout.study._formats import Link, Section, as_markdown, as_plain_text, table_of
from edropout.study._report import (
    Report,
    verdict_as_json,
    write_collection,
    write_curves,
    write_gains,
    write_report,
)
from edropout.study._statistics import half_width
from edropout.study._text import RULE, SPEED, effect_text, notes
from edropout.study._verdicts import (
    MIN_SEEDS,
    ArmReport,
    Verdict,
    judge,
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
