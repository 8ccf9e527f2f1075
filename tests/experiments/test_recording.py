import json
from pathlib import Path

import pytest

from edropout import cli
from edropout.study import _plots, compare
from experiments import record_study as script
from experiments import recording
from experiments.record_study import record_study
from tests.data.samples import write_mnist
from tests.study.made_up import Counted, plain


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "RESULTS", tmp_path / "results")
    monkeypatch.chdir(tmp_path)


def read(path):
    return json.loads(path.read_text())


def test_recording_carries_on_from_the_recorded_runs(tmp_path, monkeypatch):
    write_mnist(tmp_path / "data")
    flags = ["mnist", "--quick", "--data-dir", str(tmp_path / "data"), "--steps", "4"]
    flags += ["--batch-size", "16", "--evaluations", "3", "--optimizer", "adam"]
    first = tmp_path / "results/small/final/standard/seed-0/result.json"
    stamps = []
    for machine, seeds in (("one", "1"), ("other", "2")):
        (tmp_path / machine).mkdir()
        monkeypatch.chdir(tmp_path / machine)
        record_study("small", [*flags, "--arms", "standard", "--seeds", seeds])
        stamps.append(read(first)["seconds"])
    assert stamps[0] == stamps[1]
    assert read(first)["settings"]["optimizer"] == "adam"
    assert not list((tmp_path / "results").rglob("checkpoints"))

    recorded = (tmp_path / "results/small/summary.md").read_text()
    cli.main(["report", str(tmp_path / "results/small")])
    assert (tmp_path / "results/small/summary.md").read_text() == recorded
    assert read(tmp_path / "results/small/summary.json")["arms"]["standard"]["seeds"] == [0, 1]


def record_made_up(monkeypatch, train, step_sizes):
    def reproduce(arguments):
        grid, out = {"learning_rate": step_sizes}, arguments[-1]
        compare(train, arms="standard", grid=grid, seeds=2, extend_grid=False, out=out)

    monkeypatch.setattr(_plots, "plot_study", lambda report, folder: [])
    monkeypatch.setattr(script, "edropout", reproduce)
    record_study("made-up", [])
    return read(recording.RESULTS / "made-up/summary.json")["arms"]["standard"]


def interrupted_at(seed):
    def train(trial):
        if (trial.split, trial.seed) == ("test", seed):
            raise KeyboardInterrupt
        return plain(trial)

    return train


def test_an_interrupted_study_is_recorded_and_the_users_own_is_left_alone(monkeypatch):
    Path("runs/made-up").mkdir(parents=True)
    Path("runs/made-up/study.json").write_text("mine")
    with pytest.raises(KeyboardInterrupt):
        record_made_up(monkeypatch, interrupted_at(1), (0.01, 0.1))
    assert read(recording.RESULTS / "made-up/summary.json")["arms"]["standard"]["seeds"] == [0]
    assert [path.read_text() for path in Path("runs/made-up").iterdir()] == ["mine"]


def test_recording_goes_on_after_the_pick_has_changed(monkeypatch):
    record_made_up(monkeypatch, plain, (0.001, 0.01))
    with pytest.raises(KeyboardInterrupt):
        record_made_up(monkeypatch, interrupted_at(0), (0.1,))
    arm = record_made_up(monkeypatch, counted := Counted(), (0.1,))
    assert [(trial.split, trial.seed) for trial in counted.trials] == [("test", 0), ("test", 1)]
    assert (arm["learning_rate"], arm["seeds"]) == (0.1, [0, 1])
    cli.main(["report", "results/made-up"])
    rebuilt = read(Path("results/made-up/summary.json"))["arms"]["standard"]
    assert rebuilt["test_errors"] == arm["test_errors"]
