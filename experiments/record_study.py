"""Run a study, and keep its summary and plots under results/NAME.

Usage: python -m experiments.record_study NAME STUDY [flags of `edropout reproduce`]
NAME is letters, digits and hyphens. Without --tuned, it goes under results/as-published, and
the table of claims there is rewritten.

It trains under runs/recorded/NAME. It also records the finished runs, even when it is
interrupted, and the next command carries on from those. The tuned linear study records no runs.

Runs on other hardware or data do not belong in that record, so they get one of their own. A GPU or
TPU adds -gpu or -tpu to NAME. Data that differs from the recorded study's adds a short hash.
"""

import argparse
import hashlib
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax

from edropout import data
from edropout._errors import InputError
from edropout.cli import main as edropout
from edropout.cli import prepare_process
from edropout.paper import RULE_FOLDER, report_on, write_claims
from experiments import recording

_HASH_DIGITS = 8


def record_study(name: str, arguments: list[str]) -> None:
    as_published = "--tuned" not in arguments
    name = f"as-published/{name}" if as_published else name
    if (own := own_name(name, arguments)) != name:
        print(f"This device or data gets a record of its own, results/{own}.")
    # Not runs/NAME, where the user's own study may have other settings.
    out = Path("runs", "recorded", own)
    recording.copy_finished_runs(recording.RESULTS / own, out)
    before, ended = set(recording.finished_runs(out)), False
    # Our records of a CPU are float32, also where it would choose bfloat16.
    is_network = arguments[:1] != ["linear"] and jax.default_backend() == "cpu"
    precision = ["--dtype", "float32"] * is_network
    try:
        edropout(["reproduce", *precision, *arguments, "--out", str(out)])
        ended = "--estimate" not in arguments
    finally:
        if not (out / "study.json").exists():  # at most the paper's rule has begun
            recording.copy_finished_runs(out, recording.RESULTS / own)
        elif ended or set(recording.finished_runs(out)) != before:
            # The tuned linear study has thousands of runs, and repeating them takes minutes.
            with_runs = as_published or not (out / "sets").exists()
            # A report on `out` would speak of begun runs, which the record does not hold.
            with tempfile.TemporaryDirectory() as finished:
                recording.copy_finished_runs(out, Path(finished))
                for rule in Path(finished).glob(f"**/{RULE_FOLDER}/study.json"):
                    report_on(rule.parent)  # for its plot
                report_on(Path(finished))
                recording.record_report(own, Path(finished), with_runs=with_runs)
            if as_published:
                write_claims(recording.RESULTS / "as-published")


def own_name(name: str, arguments: list[str]) -> str:
    """The name to record under. The same device and data always get the same one."""
    trains_on_the_cpu = arguments[:1] == ["linear"] or jax.default_backend() == "cpu"
    if not trains_on_the_cpu:
        name = f"{name}-{jax.default_backend()}"
    summary = recording.recorded(f"{name}/summary")
    if summary is None:
        return name
    recorded = {study["data"]["sha256"] for study in summary.get("studies", [summary])}
    at_hand = _hashes_of_the_data(summary, arguments)
    # An interrupted linear study has recorded only some of its sets.
    if recorded <= set(at_hand):
        return name
    return f"{name}-{hashlib.sha256(''.join(at_hand).encode()).hexdigest()[:_HASH_DIGITS]}"


def _hashes_of_the_data(summary: dict[str, Any], arguments: list[str]) -> list[str]:
    """Read the data that these arguments give to the recorded study."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--dataset", default=summary["settings"].get("dataset"))
    options, _ = parser.parse_known_args(arguments)
    if "studies" in summary:
        sets = data.find_sparse_sets(options.data_dir).values()
        return [data.read_libsvm(*files).provenance["sha256"] for files in sets]
    return [data.load_images(options.dataset, options.data_dir).provenance["sha256"]]


if __name__ == "__main__":
    if len(sys.argv) < 3 or not re.fullmatch(r"\w[\w-]*", sys.argv[1]):
        sys.exit(__doc__)
    prepare_process()
    try:
        record_study(sys.argv[1], sys.argv[2:])
    except InputError as error:
        sys.exit(f"Error: {error}")
