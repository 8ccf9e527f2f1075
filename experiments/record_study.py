"""Run a study, and keep its summary and plots under results/NAME.

Usage: python -m experiments.record_study NAME STUDY [flags of `edropout reproduce`]
NAME is letters, digits and hyphens.

A study of networks keeps its runs there too, and carries on from those that are recorded.
"""

import re
import sys
from pathlib import Path

from edropout.cli import main as edropout
from edropout.cli import prepare_process
from experiments import recording


def record_study(name: str, arguments: list[str]) -> None:
    out, recorded = Path("runs", name), recording.RESULTS / name
    recording.copy_finished_runs(recorded, out)
    edropout(["reproduce", *arguments, "--out", str(out)])
    if "--estimate" not in arguments:
        # A linear study has thousands of runs, and repeating them takes minutes.
        recording.record_report(name, out, with_runs=not (out / "sets").exists())


if __name__ == "__main__":
    if len(sys.argv) < 3 or not re.fullmatch(r"\w[\w-]*", sys.argv[1]):
        sys.exit(__doc__)
    prepare_process()
    record_study(sys.argv[1], sys.argv[2:])
