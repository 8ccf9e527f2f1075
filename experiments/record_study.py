"""Run a study, and keep its summary and plots under results/NAME.

Usage: python -m experiments.record_study NAME STUDY [flags of `edropout reproduce`]
NAME is letters, digits and hyphens.

It trains under runs/recorded/NAME. A study of networks also records its finished runs, even when
it is interrupted, and carries on from those that are recorded.
"""

import re
import sys
from pathlib import Path

from edropout.cli import main as edropout
from edropout.cli import prepare_process
from edropout.paper import report_on
from experiments import recording


def record_study(name: str, arguments: list[str]) -> None:
    # Not runs/NAME, where the user's own study may have other settings.
    out = Path("runs", "recorded", name)
    recording.copy_finished_runs(recording.RESULTS / name, out)
    before, ended = set(recording.finished_runs(out)), False
    try:
        edropout(["reproduce", *arguments, "--out", str(out)])
        ended = "--estimate" not in arguments
    finally:
        if ended or set(recording.finished_runs(out)) != before:
            report_on(out)
            # A linear study has thousands of runs, and repeating them takes minutes.
            recording.record_report(name, out, with_runs=not (out / "sets").exists())


if __name__ == "__main__":
    if len(sys.argv) < 3 or not re.fullmatch(r"\w[\w-]*", sys.argv[1]):
        sys.exit(__doc__)
    prepare_process()
    record_study(sys.argv[1], sys.argv[2:])
