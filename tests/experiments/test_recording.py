import contextlib
import json
import re
import shutil
from pathlib import Path

import jax
import pytest

from edropout import cli
from edropout.data import load_images, read_libsvm
from edropout.study import compare
from experiments import record_study as script
from experiments import recording
from experiments.record_study import own_name, record_study
from tests.data.samples import write_cifar100, write_mnist
from tests.study.made_up import Counted, plain

PUBLISHED = recording.RESULTS


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "RESULTS", tmp_path / "results")
    monkeypatch.setattr("edropout.study._figures.save_figures", lambda *_: [])
    monkeypatch.chdir(tmp_path)


def read(path):
    return json.loads(path.read_text())


def test_recording_carries_on_from_the_recorded_runs(tmp_path, monkeypatch):
    write_mnist(tmp_path / "data")
    flags = ["mnist", "--tuned", "--quick", "--data-dir", str(tmp_path / "data"), "--steps", "4"]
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


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_other_data_is_recorded_beside_the_published_study(tmp_path, monkeypatch):
    shutil.copytree(PUBLISHED / "cifar100", tmp_path / "results/cifar100")
    published = contents(tmp_path / "results/cifar100")
    write_cifar100(tmp_path / "data", train=16, test=8)
    flags = ["cifar100", "--tuned", "--data-dir", "data"]
    train_made_up(monkeypatch, plain, (0.1,))
    record_study("cifar100", flags)

    assert contents(tmp_path / "results/cifar100") == published
    (own,) = (tmp_path / "results").glob("cifar100-*")
    assert read(own / "summary.json")["arms"]["standard"]["seeds"] == [0, 1]
    assert not list(own.glob("*/evolutional"))  # none of the published runs
    assert own_name("cifar100", flags) == own.name


def test_the_recorded_data_carries_on_the_record_only_on_a_cpu(tmp_path, monkeypatch):
    write_mnist(tmp_path / "data")
    summary = {"settings": {"dataset": "mnist"}, "data": load_images("mnist", "data").provenance}
    recording.record("mnist/summary", summary)
    flags = ["mnist", "--data-dir=data"]
    assert own_name("mnist", flags) == "mnist"
    assert own_name("mnist", [*flags, "--dataset", "digits"]) != "mnist"

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert own_name("mnist", flags) == "mnist-tpu"
    recording.record("mnist-tpu/summary", summary)
    assert own_name("mnist", flags) == "mnist-tpu"
    assert own_name("mnist", [*flags, "--dataset", "digits"]).startswith("mnist-tpu-")


def test_a_linear_study_is_known_by_its_sets_on_any_machine(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    Path("data").mkdir()
    (file := Path("data/words.svm")).write_text("1 1:1\n-1 2:1\n" * 10)
    studies = [{"data": read_libsvm(file).provenance}]
    recording.record("linear/summary", {"settings": {}, "studies": studies})
    flags = ["linear", "--data-dir", "data"]
    assert own_name("linear", flags) == "linear"
    file.write_text("1 1:2\n-1 2:1\n" * 10)
    assert re.fullmatch("linear-[0-9a-f]{8}", own_name("linear", flags))


def train_made_up(monkeypatch, train, step_sizes):
    def reproduce(arguments):
        grid, out = {"learning_rate": step_sizes}, arguments[-1]
        compare(train, arms="standard", grid=grid, seeds=2, extend_grid=False, out=out, version=1)

    monkeypatch.setattr(script, "edropout", reproduce)


def record_made_up(monkeypatch, train, step_sizes):
    train_made_up(monkeypatch, train, step_sizes)
    monkeypatch.setattr(script, "own_name", lambda name, arguments: name)  # it has no data
    record_study("made-up", ["--tuned"])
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


def test_the_record_of_an_interrupted_study_rebuilds_its_report(monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        record_made_up(monkeypatch, interrupted_at(1), (0.01, 0.1))
    recorded = Path("results/made-up/summary.md").read_text()
    cli.main(["report", "results/made-up"])
    assert Path("results/made-up/summary.md").read_text() == recorded


def test_a_recorded_run_is_not_redone_where_it_was_only_begun(monkeypatch, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        record_made_up(monkeypatch, interrupted_at(1), (0.01, 0.1))
    (tmp_path / "other").mkdir()
    with contextlib.chdir(tmp_path / "other"):
        record_made_up(monkeypatch, plain, (0.01, 0.1))
    arm = record_made_up(monkeypatch, counted := Counted(), (0.01, 0.1))
    assert counted.trials == []
    assert (arm["seeds"], arm["unfinished"]) == ([0, 1], 0)


def test_recording_goes_on_after_the_pick_has_changed(monkeypatch):
    record_made_up(monkeypatch, plain, (0.001, 0.01))
    with pytest.raises(KeyboardInterrupt):
        record_made_up(monkeypatch, interrupted_at(0), (0.1,))
    arm = record_made_up(monkeypatch, counted := Counted(), (0.1,))
    assert [(trial.split, trial.seed) for trial in counted.trials] == [("test", 0), ("test", 1)]
    assert (arm["pick"]["learning_rate"], arm["seeds"]) == (0.1, [0, 1])
    cli.main(["report", "results/made-up"])
    rebuilt = read(Path("results/made-up/summary.json"))["arms"]["standard"]
    assert rebuilt["test_errors"] == arm["test_errors"]
