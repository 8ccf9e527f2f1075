"""Folders written by released formats must keep opening. Never regenerate tests/stored/."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edropout import linear
from edropout.runs import RunFolder
from edropout.study._report import write_report
from edropout.training import load_model
from edropout.training._loop import train
from edropout.training._recipes import RECIPES
from tests.training.tiny import images


@pytest.fixture
def format_1(tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / "stored/format-1", tmp_path / "copy"))


def test_a_network_run(format_1):
    run = RunFolder(format_1 / "network")
    ramps = (np.arange(4 * 32 * 32 * 3) * 7 % 251).astype(np.uint8).reshape(4, 32, 32, 3)
    expected = json.loads((format_1 / "network-probabilities.json").read_text())
    np.testing.assert_allclose(load_model(run.path).predict_proba(ramps), expected, 1e-3)

    stored = run.result()
    settings = replace(RECIPES["batchnorm"], **stored["settings"])
    assert train(settings, replace(images(), provenance=stored["data"]), run.path) == stored


def test_a_linear_study(format_1):
    study = format_1 / "linear/sets/toy"
    stored = json.loads((study / "summary.json").read_text())
    write_report(format_1 / "linear")
    rewritten = json.loads((study / "summary.json").read_text())
    for name, arm in stored["arms"].items():
        assert rewritten["arms"][name]["test_errors"] == arm["test_errors"]
    model = linear.load_model(study / "final/data-dependent/seed-0/model.npz")
    assert model.predict(np.array([[1.0, 0, 0], [-1, 0, 0]])).tolist() == [2, 1]
