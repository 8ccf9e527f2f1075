"""The published CIFAR-100 verdict follows from the recorded runs."""

import json
import shutil

import pytest
from scipy import stats

from edropout import cli
from experiments.recording import RESULTS

STUDY = RESULTS / "cifar100"


def final_errors(arm):
    paths = sorted(STUDY.glob(f"final/{arm}/*/result.json"))
    return [json.loads(path.read_text())["test_error"] for path in paths]


def test_the_recorded_runs_rebuild_the_summary(tmp_path):
    shutil.copytree(STUDY, tmp_path / "copy", ignore=shutil.ignore_patterns("summary.*"))
    cli.main(["report", str(tmp_path / "copy")])
    for name in ("summary.md", "summary.csv"):
        assert (tmp_path / "copy" / name).read_text() == (STUDY / name).read_text()


def test_the_gain_is_that_of_a_paired_t_test():
    standard, evolutional = final_errors("standard"), final_errors("evolutional")
    low, high = stats.ttest_rel(standard, evolutional).confidence_interval() / stats.tmean(standard)
    gain = json.loads((STUDY / "summary.json").read_text())["arms"]["evolutional"]["gain"]
    assert (gain["low"], gain["high"]) == pytest.approx((low, high))
