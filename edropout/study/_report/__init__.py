"""A study's findings as sentences, tables, figures and files."""

from edropout.study._report._cells import claim_label, error_text, estimate_text, saving_text
from edropout.study._report._formats import as_markdown, as_plain_text
from edropout.study._report._notes import RULE_WITHOUT_TUNING, notes
from edropout.study._report._output import write_collection, write_curves, write_gains, write_report
from edropout.study._report._report import Look, Report
from edropout.study._report._text import Section, Table, table_of

__all__: list[str] = []
