"""A study's findings as sentences, tables, figures and files."""

from edropout.study._report._notes import RULE
from edropout.study._report._output import write_collection, write_curves, write_gains, write_report
from edropout.study._report._report import Report

__all__ = ["RULE", "Report", "write_collection", "write_curves", "write_gains", "write_report"]
