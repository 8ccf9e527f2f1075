"""Run a study, and keep its summary and plots under results/NAME.

Usage: python -m experiments.record_study NAME STUDY [flags of `edropout reproduce`]
NAME is letters, digits and hyphens.
"""

import re
import sys
from pathlib import Path

from edropout.cli import main as edropout
from edropout.cli._process import prepare_process
from experiments.recording import record_report

if __name__ == "__main__":
    if len(sys.argv) < 3 or not re.fullmatch(r"\w[\w-]*", sys.argv[1]):
        sys.exit(__doc__)
    name, *arguments = sys.argv[1:]
    out = Path("runs", name)
    prepare_process()
    edropout(["reproduce", *arguments, "--out", str(out)])
    record_report(name, out)
