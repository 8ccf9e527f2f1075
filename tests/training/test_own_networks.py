"""A researcher's own table and own dropout, trained as the paper's are."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edropout import cli
from edropout.networks import TABLES, Table
from edropout.networks import _tables as rows
from edropout.study import Comparison, make_design
from edropout.training import NetworkTask, Trainer, network_problem
from tests.training.tiny import TINY, images

DATA = images()
TABLE = Table(28, (rows.Dense("conv1", 8), rows.Dropout(), rows.Dense("head")))


@pytest.fixture
def settings(monkeypatch):
    monkeypatch.setitem(TABLES, "mine", TABLE)
    monkeypatch.setattr("edropout.study._figures.save_figures", lambda *_: [])
    return replace(TINY, network="mine", steps=2, evaluations=1, shift=0, dtype="float32")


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
    cli.main(["report", str(tmp_path)])
    assert "my.silence" in capsys.readouterr().out
