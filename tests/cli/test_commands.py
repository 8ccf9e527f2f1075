"""The commands, called in this process."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from edropout import cli, linear
from edropout.cli import _workers
from edropout.cli._options import fitting_evaluations
from edropout.paper import RECIPES
from edropout.paper._cost import Cost
from edropout.paper._curves import papers_curves
from experiments.recording import RESULTS
from tests.data.samples import write_mnist


@pytest.fixture
def edropout(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)  # it is slow

    def run(command, fails=False):
        if not fails:
            cli.main(command.split())
            return " ".join(capsys.readouterr().out.split())
        with pytest.raises(SystemExit) as stop:
            cli.main(command.split())
        return stop.value.code

    return run


def read(path):
    return json.loads(path.read_text())


def write_sparse(path, rows, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, 12)) * np.geomspace(3, 0.1, 12)
    dump_svmlight_file(features, np.where(features[:, 0] > 0, 2, 1), str(path), zero_based=False)
    return features


def test_train_takes_flags_over_the_config(edropout, tmp_path):
    write_mnist(tmp_path / "data")
    (tmp_path / "run.toml").write_text("steps = 9\nbatch-size = 16\nevaluations = 3")
    said = edropout("train mnist --data-dir data --config run.toml --steps 4 --dropout standard")
    out = tmp_path / "runs/mnist-standard-seed0"
    result = read(out / "result.json")
    assert (result["steps"], result["settings"]["batch_size"]) == (4, 16)
    assert f"test error {result['test_error']:.2%}" in said
    assert "subset" in said
    assert "does not divide" not in said
    assert (out / "curves.png").exists()
    assert "after 4 steps" in edropout(f"report {out}")
    command = "train mnist --data-dir data --config run.toml --dropout standard --learning-rate 1e9"
    assert "learning_rate was 0.003" in edropout(command, fails=True)
    assert "diverged" in edropout(f"{command} --out other", fails=True)


def test_idle_devices_are_announced(edropout, monkeypatch):
    monkeypatch.setattr("edropout.cli._commands.train_network", lambda *_, **__: None)
    said = edropout("train mnist --dataset digits --batch-size 10")
    assert "10 does not divide among 4 devices, so this uses 2 of them" in said


def test_a_short_run_is_scored_less_often_unless_told_otherwise(tmp_path):
    def evaluations(**changes):
        settings = replace(RECIPES["cifar100"], **changes)
        return fitting_evaluations(settings, changes, tmp_path).get("evaluations")

    assert [evaluations(steps=steps) for steps in (40, 1000, 30_000)] == [5, 20, 40]
    assert evaluations() is evaluations(steps=40, evaluations=40) is None
    stored = {"format": 1, "kind": "network", "settings": {"evaluations": 40}, "data": {}}
    (tmp_path / "run.json").write_text(json.dumps(stored))
    assert evaluations(steps=40) == 40


def test_a_process_without_the_folder_scores_as_often_as_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr("edropout.cli._options.from_first", lambda read: 40)
    settings = replace(RECIPES["cifar100"], steps=40)
    assert fitting_evaluations(settings, {"steps": 40}, tmp_path) == {"evaluations": 40}


@pytest.mark.parametrize(
    ("cores", "memory", "jobs"), [(2, 16e9, 2), (64, 1e12, 10), (64, 16e9, 5), (8, 2e9, 1)]
)
def test_the_default_jobs_fit_the_cores_and_the_memory(monkeypatch, cores, memory, jobs):
    monkeypatch.setattr(_workers, "usable_cores", lambda: cores)
    monkeypatch.setattr(_workers, "memory_bytes", lambda: memory)
    assert _workers.jobs_for(10) == jobs


def test_linear(edropout, tmp_path):
    write_sparse(tmp_path / "toy.train", 300, 0)
    features = write_sparse(tmp_path / "toy.test", 100, 1)
    edropout("linear toy.train --test toy.test --epochs 2 --learning-rate 0.1 --out out")
    predicted = linear.load_model(tmp_path / "out").predict(features)
    error = np.mean(predicted != np.where(features[:, 0] > 0, 2, 1))
    assert read(tmp_path / "out/result.json")["test_error"] == pytest.approx(error)
    assert error < 0.2


def test_linear_takes_many_classes_and_an_intercept(edropout, tmp_path):
    x = np.random.default_rng(0).uniform(0, 3, size=(600, 1))
    labels = np.array([7, -1, 2])[x[:, 0].astype(int)]  # no line through zero divides these
    dump_svmlight_file(x, labels, str(tmp_path / "three"), zero_based=False)
    for flag, works in (("--intercept", True), ("--no-intercept", False)):
        edropout(f"linear three --dropout none --learning-rate 0.3 {flag} --out out{works}")
        assert (np.mean(linear.load_model(f"out{works}").predict(x) == labels) > 0.9) == works


def test_reproduce_linear_on_the_users_files(edropout, tmp_path):
    (tmp_path / "data").mkdir()
    write_sparse(tmp_path / "data/toy.train", 200, 0)
    command = (
        "reproduce linear --tuned --data-dir data --seeds 3 --epochs 1 --learning-rates 0.01,0.1"
    )
    command += (
        " --no-extend-grid --no-repeat-ties --arms none,standard,data-dependent,standard-matched"
    )
    assert "Runs to do: 20" in edropout(f"{command} --estimate")
    assert not (tmp_path / "runs").exists()
    assert "none, test" in edropout(command)
    assert "Add --tuned" in edropout("reproduce linear --out runs/linear", fails=True)
    (study,) = read(tmp_path / "runs/linear/summary.json")["studies"]
    assert [arm["seeds"] for arm in study["arms"].values()] == [[0, 1, 2]] * 4
    assert study["arms"]["standard-matched"]["curves"]["noise"]["mean"][0] == pytest.approx(
        study["arms"]["data-dependent"]["curves"]["noise"]["mean"][0], 0.05
    )
    tuning = read(tmp_path / "runs/linear/sets/toy/tuning/none/step-0.1/result.json")
    assert (tuning["test_error"], tuning["trained_on"], tuning["scored_on"]) == (None, 128, 32)


@pytest.mark.parametrize(
    ("flags", "through_make"), [("--tuned", "--tuned --quick"), ("", "--quick")]
)
def test_the_advice_on_a_long_study_shrinks_that_study(
    edropout, tmp_path, monkeypatch, flags, through_make
):
    monkeypatch.setattr("edropout.paper._reproduce.cost_of", lambda *_: Cost(0, 3600, 3600))
    (tmp_path / "data").mkdir()
    write_sparse(tmp_path / "data/toy.train", 200, 0)
    printed = edropout(f"reproduce linear --data-dir data --estimate {flags}")
    assert f'ARGS="{through_make}"' in printed


def test_report_on_the_folder_of_all_runs_lists_those_as_published_too(edropout, tmp_path):
    for study in ("cifar100", "as-published/mnist"):
        (tmp_path / "runs" / study).mkdir(parents=True)
        shutil.copy(RESULTS / study / "study.json", tmp_path / "runs" / study)
    assert "one of: runs/as-published/mnist, runs/cifar100." in edropout("report runs", fails=True)


def test_the_plain_command_runs_the_papers_study(edropout, tmp_path):
    (tmp_path / "data").mkdir()
    write_sparse(tmp_path / "data/realsim.train", 200, 0)
    said = edropout("reproduce linear --data-dir data --epochs 1 --seeds 1")
    assert "sample of the paper's or a stand-in" in said
    out = "runs/as-published/linear"
    assert (tmp_path / out / "sets/realsim/training_and_test.png").exists()
    assert "not the paper's study: epochs = 1" in edropout("report runs/as-published")
    assert "Omit --tuned" in edropout(f"reproduce linear --tuned --out {out}", fails=True)


def test_rcv1_trains_on_its_large_file_at_the_step_sizes_nearest_the_papers(
    edropout, tmp_path, monkeypatch
):
    (tmp_path / "data").mkdir()
    write_sparse(tmp_path / "data/rcv1_train.binary", 50, 0)
    write_sparse(tmp_path / "data/rcv1_test.binary", 200, 1)
    papers = papers_curves("rcv1", sparse=True)

    def fit(task, trial):  # at 0.005 and at 0.05, either method gives the paper's two curves
        size = task.settings_for(trial).learning_rate
        curve = papers["standard" if size == 0.005 else "data-dependent"]["train"]
        trial.facts.update(learning_rate=0.1, learning_rate_at_edge=True)
        for step in range(40_000, task.settings.steps + 1, 40_000):
            error = curve.at(step) / 100 + 0.02 * (size not in (0.005, 0.05))
            yield {"step": step, "train_error": error, f"{trial.split}_error": error}

    monkeypatch.setattr("edropout.training.LinearTask.__call__", fit)
    monkeypatch.setattr("edropout.paper._reproduce.cost_of", lambda *_: Cost(0, 0, 0))
    edropout("reproduce linear --data-dir data --seeds 1 --out out")
    (study,) = read(tmp_path / "out/summary.json")["studies"]
    assert (study["data"]["train_size"], study["settings"]["steps"]) == (200, 800_000)
    assert {name: arm["pick"]["learning_rate"] for name, arm in study["arms"].items()} == {
        "standard": "paper",
        "data-dependent": "paper",
        "standard-drawn": 0.005,
        "data-dependent-drawn": 0.05,
        "standard-control": 0.05,
        "data-dependent-control": 0.005,
    }


def test_a_researchers_own_dropout_trains_a_network_of_the_paper(edropout, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    write_mnist(tmp_path / "data")
    (tmp_path / "my_noise.py").write_text("def silence(key, x, rate):\n    return 0 * x")
    command = "reproduce mnist --data-dir data --arms my_noise:silence --seeds 1 --steps 2"
    said = edropout(f"{command} --batch-size 16 --dtype float32 --out out")
    assert "bfloat16" not in said
    (lines,) = tmp_path.glob("out/final/my_noise*/seed-0/metrics.jsonl")
    first = json.loads(lines.read_text().splitlines()[0])
    assert first["train_loss"] == pytest.approx(np.log(10), abs=1e-5)  # all its logits are zero


@pytest.mark.parametrize("is_fast", [False, True])
def test_a_device_that_is_slow_at_bfloat16_says_so(edropout, monkeypatch, is_fast):
    monkeypatch.setattr("edropout.cli._commands.train_network", lambda *_, **__: None)
    monkeypatch.setattr("edropout.cli._commands.has_fast_bfloat16", lambda device: is_fast)
    assert ("emulates" in edropout("train mnist --dataset digits --dtype bfloat16")) != is_fast


def test_runs_in_bfloat16_are_announced(edropout, monkeypatch):
    monkeypatch.setattr("edropout.training._settings.has_fast_bfloat16", lambda device: True)
    monkeypatch.setattr("edropout.paper._reproduce.cost_of", lambda *_: Cost(0, 0, 0))
    said = edropout("reproduce mnist --dataset digits --estimate")
    assert "These runs compute in bfloat16" in said


def test_the_papers_claims_go_to_other_data_only_when_asked(edropout, tmp_path):
    (tmp_path / "data").mkdir()
    write_sparse(tmp_path / "data/toy.train", 200, 0)
    command = "reproduce linear --tuned --data-dir data --seeds 3 --epochs 1 --learning-rates 0.1,1"
    command += " --arms standard,data-dependent --rates 0.1,0.3 --no-extend-grid --no-repeat-ties"
    assert "over 10%" not in edropout(command)
    assert '"over 10% better" for data-dependent' in edropout("report runs/linear --paper-claims")
    (study,) = read(tmp_path / "runs/linear/summary.json")["studies"]
    assert {point["rate"] for point in study["arms"]["standard"]["tuning"]} == {0.1, 0.3}


def test_the_demo_draws_a_split_for_each_seed(edropout, tmp_path, monkeypatch):
    small = {"_GRID": {"learning_rate": (0.1,), "rate": (0.3,)}, "_SEEDS": 3, "_STEPS": 40}
    for name, value in small.items():
        monkeypatch.setattr(f"edropout.paper._demo.{name}", value)
    assert edropout("demo --out out").count("Its test error") == 2
    assert all(
        study["metrics"]["test_share"] for study in read(tmp_path / "out/summary.json")["studies"]
    )
    assert (tmp_path / "out/gains.png").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train imagenet", "cifar100"),
        ("train mnist --rate 2", "rate must be"),
        ("train mnist --config missing.toml", "--config"),
        ("reproduce cifar100 --quick", "make demo"),
        ("reproduce mnist --seeds 2 --seed 1", "not both"),
        ("reproduce mnist --quick --dataset digits --batch-size 2000", "Lower --batch-size"),
        ("report .", "no study"),
        ("download imagenet", "real-sim"),
        ("download mnist", "make demo"),
        ("linear missing.txt", "missing.txt"),
    ],
)
def test_faults_get_one_message_and_leave_no_run(edropout, tmp_path, command, message):
    assert message in edropout(command, fails=True)
    assert not (tmp_path / "runs").exists()


def test_linear_jobs_run_on_the_cpu_of_a_gpu_machine_and_say_so(edropout, tmp_path, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    (tmp_path / "data").mkdir()
    write_sparse(tmp_path / "data/toy.train", 200, 0)
    said = edropout("reproduce linear --quick --data-dir data --arms standard --jobs 2")
    edropout("linear data/toy.train --epochs 1 --learning-rate 0.1 --out lone")
    (study,) = read(tmp_path / "runs/as-published/linear-quick/summary.json")["studies"]
    assert all(
        "core" in name
        for name in (*study["devices"], read(tmp_path / "lone/result.json")["device"])
    )
    assert " x cpu" not in said
    assert "--jobs divides CPU cores" in edropout("reproduce mnist --quick --jobs 2", fails=True)
