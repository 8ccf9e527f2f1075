"""What a task declares, and the guards that keep experiments apart."""

import csv
import functools
import json

import pytest

import edropout
from edropout import InputError
from edropout.study import Column, Identity, Metrics, Task, TrialError, Wording, compare
from edropout.study import write_report as report_on
from tests.study.made_up import GRID, Counted, falling, plain

pytestmark = pytest.mark.usefixtures("no_plots")
SMALL = {"arms": ("standard", "evolutional"), "seeds": 3}


class Forecast(Task):
    metrics = Metrics(
        "squared error", key="{split}_mse", columns=(Column("norm", "Norm", "Mine."),)
    )
    wording = Wording("Rain", ("It is daily.",))

    def __init__(self, horizon=(1, 7), code="a"):
        self.identity, self.code = Identity({"horizon": horizon}, {"sha256": "abc"}), code

    def __call__(self, trial):
        for line in plain(trial):
            yield {"step": line["step"], f"{trial.split}_mse": line["error"], "norm": 7, "noise": 7}

    def fingerprint(self, settings):
        return {"the model": self.code}


def test_a_report_explains_what_the_task_declares_and_nothing_else(tmp_path):
    text = str(compare(Forecast(), grid=GRID, out=tmp_path, **SMALL))
    assert text == str(report_on(tmp_path))
    assert text.startswith("Rain")
    assert "Its test squared error is 0.201, against 0.301" in text
    assert all(part in text for part in ("Norm", "7.00", "Mine.", "It is daily."))
    assert "noise" not in text.lower()


def test_a_class_that_forgot_to_subclass_is_told_so():
    class Forgetful:
        metrics = Metrics("loss")
        __call__ = staticmethod(plain)

    with pytest.raises(InputError, match="Subclass"):
        compare(Forgetful())


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (Forecast(horizon=2), {}, r"horizon was \[1, 7\], now 2"),
        (Forecast(code="b"), {}, "the model has changed"),
        (Forecast(), {"version": "v2"}, "version was None, now 'v2'"),
        (Forecast(), {"arms": {"standard": "uniform"}}, "'standard' was standard, now uniform"),
        (Forecast(), {"arm_settings": {"standard": {"depth": 2}}}, "had the settings {}"),
    ],
)
def test_another_experiment_is_refused_and_changes_nothing(tmp_path, task, options, message):
    for _ in range(2):
        compare(Forecast(), out=tmp_path, **SMALL)
    before = (tmp_path / "study.json").read_bytes()
    with pytest.raises(InputError, match=message):
        compare(task, out=tmp_path, **SMALL | options)
    assert (tmp_path / "study.json").read_bytes() == before


def test_code_may_be_mended_until_it_has_done_some_work(tmp_path):
    class Broken(Forecast):
        def __call__(self, trial):
            raise KeyError("typo")

    with pytest.raises(TrialError):
        compare(Broken(code="typo"), out=tmp_path, **SMALL)
    assert compare(Forecast(), out=tmp_path, **SMALL).rows()[1]["outcome"] == "better"


def test_an_arms_function_is_known_by_its_noise_and_not_by_its_name_or_bits(tmp_path):
    def study(function):
        return compare(plain, arms={"mine": function}, seeds=1, out=tmp_path)

    odds = functools.partial(edropout.evolutional_dropout, scheme="odds")
    study(odds)
    study(lambda key, x, rate: odds(key, x[::-1], rate)[::-1])
    with pytest.raises(InputError, match="the function of the arm 'mine' has changed"):
        study(functools.partial(odds, scheme="bernoulli"))


def test_reuse_is_said_when_the_code_cannot_be_checked(tmp_path, capsys):
    def said(folder, **options):
        for _ in range(2):
            capsys.readouterr()
            compare(plain, out=tmp_path / folder, progress=False, **SMALL | options)
        return capsys.readouterr().err

    assert said("unnamed").startswith("Reusing 6 finished runs")
    assert said("named", version="v1") == ""


@pytest.mark.parametrize("fails_for", [("standard", "evolutional"), ("evolutional",)])
def test_a_value_that_raised_can_be_taken_out_of_the_grid(tmp_path, fails_for):
    def train(trial):
        return falling(1 / (trial.settings["width"] or trial.arm not in fails_for))

    with pytest.raises(TrialError, match="ZeroDivision"):
        compare(train, grid={"width": (0, 4, 8)}, out=tmp_path, **SMALL)
    report = compare(train, grid={"width": (4, 8)}, out=tmp_path, **SMALL)
    assert report.picks["evolutional"] == {"width": 8}
    assert report_on(tmp_path).study.design.grid == {"width": (4, 8)}


def test_finished_runs_outside_the_given_grid_are_mentioned(tmp_path, capsys):
    compare(plain, grid=GRID, out=tmp_path, **SMALL)
    report = compare(plain, grid={"learning_rate": (0.01, 1.0)}, out=tmp_path, **SMALL)
    assert report.picks["standard"] == {"learning_rate": 0.1}
    assert "learning_rate 0.1, which still count" in capsys.readouterr().err
    assert "earlier runs with learning_rate 0.1 count too" in str(report)


def test_an_arm_has_settings_of_its_own(tmp_path):
    train, own = Counted(), {"standard": {"learning_rate": 0.01, "rate": 0.2, "depth": 3}}
    report = compare(train, grid=GRID, arm_settings=own, out=tmp_path, **SMALL)
    trials = [trial for trial in train.trials if trial.arm == "standard"]
    assert [(t.split, t.dropout.rate, t.settings["depth"]) for t in trials] == [
        ("test", 0.2, 3)
    ] * 3
    assert report.picks == report_on(tmp_path).picks
    assert report.picks["standard"] == {"learning_rate": 0.01, "depth": 3}
    assert report.picks["evolutional"] == {"learning_rate": 0.1}


def test_seeds_that_stop_at_different_steps(tmp_path):
    def train(trial):
        pace = {"standard": (1, 1, 100), "evolutional": (4, 4, 50)}[trial.arm][trial.seed]
        for line in falling(0.1 * (1 + trial.seed), lines=6 + trial.seed):
            yield line | {"step": pace * line["step"], "arm": trial.arm}

    report = compare(train, out=tmp_path, **SMALL)
    arm = json.loads((tmp_path / "summary.json").read_text())["arms"]["standard"]
    assert arm["curves"]["test_error"]["mean"][-1] == pytest.approx(arm["mean_error"], 1e-3)
    (speed,) = (table for table in report.section.tables if table.caption == "Speed")
    row = dict(zip(speed.header, speed.rows[0], strict=True))
    # The ratios are 4, 4 and 1/2, whose geometric mean is 2.
    assert float(row["Steps"]) / float(row["Steps of standard"]) == pytest.approx(2, 0.01)
    assert row["Steps saved, %"].startswith("-100 ")


@pytest.mark.parametrize("name", ["a\r=1+1", "\r=1+1", "a\n@b", "\t-2"])
def test_a_name_stays_one_cell_of_text(tmp_path, name):
    compare(plain, arms={name: "standard"}, seeds=1, out=tmp_path)
    with (tmp_path / "summary.csv").open(newline="") as file:
        _, (cell, *_) = csv.reader(file)
    assert cell.isprintable()
    assert cell.lstrip()[0] not in "=+-@"
