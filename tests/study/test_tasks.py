"""What a task declares, and what a grid and an arm may set."""

import csv
import json

import pytest

from edropout import InputError
from edropout.study import Column, Metrics, Task, TrialError, Wording, compare
from edropout.study import write_report as report_on
from tests.study.made_up import GRID, Counted, falling, plain

pytestmark = pytest.mark.usefixtures("no_plots")
SMALL = {"arms": ("standard", "evolutional"), "seeds": 3, "version": 1}


class Forecast(Task):
    metrics = Metrics(
        "squared error", key="{split}_mse", columns=(Column("norm", "Norm", "Mine."),)
    )
    wording = Wording("Rain", ("It is daily.",), opening=("In Bergen.",))

    def __call__(self, trial):
        for line in plain(trial):
            yield {"step": line["step"], f"{trial.split}_mse": line["error"], "norm": 7, "noise": 7}


def test_a_report_explains_what_the_task_declares_and_nothing_else(tmp_path):
    text = str(compare(Forecast(), grid=GRID, out=tmp_path, **SMALL))
    assert text == str(report_on(tmp_path))
    assert text.startswith("Rain\n\nIn Bergen.")
    assert "Its test squared error is 0.201, against 0.301" in text
    assert all(part in text for part in ("Norm", "7.00", "Mine.", "It is daily."))
    assert "noise" not in text.lower()


def test_what_would_break_the_report_is_refused_where_it_is_declared():
    with pytest.raises(InputError, match="must list Column"):
        Metrics(columns=("loss",))
    with pytest.raises(InputError, match="must list sentences"):
        Wording(notes="It is daily.")


def test_a_class_that_forgot_to_subclass_is_told_so():
    class Forgetful:
        metrics = Metrics("loss")
        __call__ = staticmethod(plain)

    with pytest.raises(InputError, match="Subclass"):
        compare(Forgetful())


@pytest.mark.parametrize("fails_for", [("standard", "evolutional"), ("evolutional",)])
def test_a_value_that_raised_can_be_taken_out_of_the_grid(tmp_path, fails_for):
    def train(trial):
        return falling(1 / (trial.settings["width"] or trial.arm not in fails_for))

    with pytest.raises(TrialError, match="ZeroDivision"):
        compare(train, grid={"width": (0, 4, 8)}, out=tmp_path, **SMALL)
    report = compare(train, grid={"width": (4, 8)}, out=tmp_path, **SMALL)
    assert report.picks["evolutional"] == {"width": 8}
    assert report_on(tmp_path).study.design.grid == {"width": (4, 8)}


def test_finished_runs_outside_the_given_grid_are_mentioned(tmp_path):
    compare(plain, grid=GRID, out=tmp_path, **SMALL)
    report = compare(plain, grid={"learning_rate": (0.01, 1.0)}, out=tmp_path, **SMALL)
    assert report.picks["standard"] == {"learning_rate": 0.1}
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


def test_arms_of_unequal_length_each_have_their_own_cut(tmp_path):
    class Cut(Task):
        def metrics_of(self, trial):
            return Metrics(cut_step=trial.settings["steps"] - 20)

        def __call__(self, trial):
            """It gets to 0.5 at a fifth of its steps, and to 0.3 at the cut."""
            steps = trial.settings["steps"]
            for step in range(10, steps + 1, 10):
                error = 0.9 if 5 * step < steps else 0.5 if step <= steps - 20 else 0.3
                yield {"step": step, "error": error}

    lengths = {"standard": {"steps": 400}, "evolutional": {"steps": 100}}
    compare(Cut(), arm_settings=lengths, claims={"faster": 0.5}, out=tmp_path, **SMALL)
    report = report_on(tmp_path)
    assert report.rows()[1]["steps_saved"] == pytest.approx(1 - 20 / 80)
    lines = report.figures()["curves"].axes[0].lines
    assert sorted(line.get_xdata()[-1] for line in lines) == [80, 100, 380, 400]


def test_an_arm_is_not_faster_for_being_scored_more_often():
    def train(trial):
        steps = trial.settings["steps"]
        for step in range(steps // 20, steps + 1, steps // 20):
            yield {"step": step, "error": 0.1 + 0.5 * max(0, 1 - step / (30 + 5 * trial.seed))}

    lengths = {"standard": {"steps": 2000}, "evolutional": {"steps": 200}}
    report = compare(train, arm_settings=lengths, claims={"faster": 0}, **SMALL)
    found = report.arms["evolutional"].verdicts["faster"]
    assert (found.verdict, found.effect.low > 0) == ("unclear", True)
    assert "scored at the same steps" in found.reason


def test_an_arm_is_not_faster_for_an_earlier_cut():
    class Cut(Task):
        def metrics_of(self, trial):
            return Metrics(cut_step=trial.settings["steps"] - 30)

        def __call__(self, trial):
            steps = trial.settings["steps"]
            for step in range(10, steps + 1, 10):
                error = 0.3 if step > steps - 30 else 0.9 - step / 1000
                yield {"step": step, "error": error, "loss": trial.seed}

    lengths = {"standard": {"steps": 400}, "evolutional": {"steps": 100}}
    report = compare(Cut(), arm_settings=lengths, claims={"faster": 0.5}, **SMALL)
    found = report.arms["evolutional"].verdicts["faster"]
    assert (found.verdict, found.effect.low > 0.5) == ("unclear", True)
    assert "only after the cut" in found.reason


def test_seeds_that_stop_at_different_steps(tmp_path):
    def train(trial):
        pace = {"standard": (1, 1, 100), "evolutional": (4, 4, 50)}[trial.arm][trial.seed]
        for line in falling(0.1 * (1 + trial.seed), lines=6 + trial.seed):
            yield line | {"step": pace * line["step"], "arm": trial.arm}

    report = compare(train, claims={"faster": 0}, out=tmp_path, **SMALL)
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
