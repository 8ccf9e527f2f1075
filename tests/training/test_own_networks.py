"""A researcher's own table, own dropout and own edits."""

import functools
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from edropout import InputError, cli
from edropout.data import read_libsvm
from edropout.networks import TABLES, Table
from edropout.networks import _tables as rows
from edropout.runs import _code
from edropout.study import Comparison, make_design
from edropout.training import (
    LinearSettings,
    NetworkTask,
    Trainer,
    _network,
    _tasks,
    load_model,
    network_problem,
    train_linear,
    train_network,
)
from tests.training.tiny import TINY, images

DATA, LEARNER = images(), _network.network_learner.__wrapped__
TABLE = Table(28, (rows.Dense("conv1", 8), rows.Dropout(), rows.Dense("head")))


@pytest.fixture
def settings(monkeypatch):
    monkeypatch.setitem(TABLES, "mine", TABLE)
    monkeypatch.setattr("edropout.study._figures.save_figures", lambda *_: [])
    return replace(
        TINY, network="mine", steps=2, batch_size=7, evaluations=1, shift=0
    ).on_this_device()


def test_a_layers_decay_follows_from_its_type(settings):
    """Black images give no kernel a gradient, so that a step is all decay."""
    black = replace(DATA, train=DATA.train._replace(images=0 * DATA.train.images))
    trainer = Trainer(network_problem(replace(settings, decay_fc=2.0, decay_conv=30.0), black))
    before = trainer.snapshot()["params"]
    trainer.advance(1)
    for name in ("conv1", "head"):
        after = trainer.snapshot()["params"][name]["kernel"]
        np.testing.assert_allclose(after, (1 - 0.01 * 2) * before[name]["kernel"], 1e-6)


def silence(key, x, rate):
    return 0 * x


def study(settings, out, arms, seeds=(0,)):
    task = NetworkTask(settings, DATA, {"study": "mine", "quick": False})
    design, methods = make_design(arms, {"learning_rate": (0.01,), "rate": (0.25,)})
    return Comparison(task, design, methods, seeds, out).run(None, None, progress=False)


def test_a_function_is_an_arm(settings, tmp_path, capsys):
    report = study(settings, tmp_path, {"my.silence": silence})
    (line,) = report.arms["my.silence"].finals[0].metrics
    assert line["train_loss"] == pytest.approx(np.log(10), 1e-3)  # the head sees nothing
    assert line["test_loss"] != pytest.approx(np.log(10), 1e-3)  # but in scoring it does
    assert not {"noise", "probability_quantiles"} & line.keys()
    stored = json.loads((tmp_path / "final/my.silence/seed-0/run.json").read_text())["settings"]
    assert (stored["dropout"], stored["rate"]) == ("my.silence", 0.25)
    chances = load_model(tmp_path / "final/my.silence/seed-0").predict_proba(DATA.test.images)
    assert -np.log(chances[range(37), DATA.test.labels]).mean() == pytest.approx(
        line["test_loss"], 1e-5
    )
    cli.main(["report", str(tmp_path)])
    assert "my.silence" in capsys.readouterr().out


def test_an_edited_function_is_refused_and_an_absent_one_is_not_needed(settings, tmp_path):
    study(settings, tmp_path, {"my.silence": silence})
    with pytest.raises(InputError, match=r"a change in the training step\..*vouch"):
        study(settings, tmp_path, {"my.silence": lambda key, x, rate: x})
    assert len(study(settings, tmp_path, ["standard"]).study.results) == 2


def test_a_function_whose_edits_cannot_be_seen_is_refused(settings, tmp_path):
    def hidden(key, x, rate):
        return x * jax.pure_callback(np.abs, jax.ShapeDtypeStruct((), np.float32), rate)

    with pytest.raises(InputError, match="calls back into Python"):
        study(settings, tmp_path, {"hidden": hidden})


@pytest.fixture
def edit(monkeypatch):
    """Change the network, as a new process would find it after an edit in a clone."""

    def edit(**changes):
        table = replace(TABLE, rows=(replace(TABLE.rows[0], **changes), *TABLE.rows[1:]))
        monkeypatch.setitem(TABLES, "mine", table)
        monkeypatch.setattr(_network, "network_learner", functools.cache(LEARNER))

    return edit


def with_environment(monkeypatch, **changes):
    found = _code.describe_environment()
    monkeypatch.setattr(_code, "describe_environment", lambda: found | changes)


def test_an_edited_network_is_refused_until_someone_vouches(settings, tmp_path, edit, monkeypatch):
    run = tmp_path / "final/standard/seed-0"
    seconds = train_network(replace(settings, rate=0.25), DATA, run).facts["seconds"]
    assert (
        study(settings, tmp_path, ["standard"]).arms["standard"].finals[0].facts["seconds"]
        == seconds
    )
    edit(std=0.02)
    with_environment(monkeypatch, commit="edited")
    with pytest.raises(InputError, match="a change in the starting weights"):
        train_network(replace(settings, rate=0.25), DATA, run)
    with pytest.raises(InputError, match="a change in the starting weights") as refusal:
        study(settings, tmp_path, ["none"])
    subprocess.run(str(refusal.value).rpartition(": ")[2], shell=True, check=True)
    assert (
        study(settings, tmp_path, ["standard"]).arms["standard"].finals[0].facts["seconds"]
        == seconds
    )
    edit(std=0.03)
    with pytest.raises(InputError, match="a change in the starting weights"):
        study(settings, tmp_path, ["standard"])


@pytest.fixture
def fit(tmp_path):
    (tmp_path / "rows").write_text("".join(f"{i % 2} {1 + i % 2}:1\n" for i in range(20)))
    settings, data = LinearSettings(epochs=1, learning_rate=0.1), read_libsvm(tmp_path / "rows")
    return lambda: train_linear(settings, data, tmp_path / "run").metrics


@pytest.mark.parametrize("changes", [{"versions": {"edropout": "9"}}, {"device": "another"}])
def test_an_upgrade_resumes_and_an_edit_after_it_does_not(fit, tmp_path, monkeypatch, changes):
    clone = shutil.copytree(Path(_tasks.linear.__file__).parent, tmp_path / "linear")
    monkeypatch.setattr(_tasks.linear, "__file__", clone / "__init__.py")
    monkeypatch.setattr(_tasks, "_linear_source", _tasks._linear_source.__wrapped__)
    first = fit()
    (clone / "_masks.py").write_text("upgraded")
    with_environment(monkeypatch, **changes)
    assert fit() == first
    (clone / "_masks.py").write_text("edited")
    with pytest.raises(InputError, match="a change in the linear model"):
        fit()
