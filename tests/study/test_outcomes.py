"""The answer that a report gives, and what it shows meanwhile."""

import re

import pytest

from edropout.study import Metrics, Task, _progress, compare
from tests.study.made_up import GRID, falling, plain

TWO = ("standard", "gaussian")


def with_gains(gains, test_share=0.0):
    class Known(Task):
        metrics = Metrics(test_share=test_share)

        def __call__(self, trial):
            gain = gains[trial.seed % len(gains)] if trial.arm != "standard" else 0
            yield {"step": 1, "error": 0.2 * (1 - gain)}

    return Known()


@pytest.mark.parametrize(
    ("gains", "outcome", "first"),
    [
        ((0.1, 0.12), "better", "Use gaussian at rate 0.5."),
        ((-0.1, -0.12), "worse", "Use standard at rate 0.5."),
        ((0.004, -0.004), "no difference", "Use standard at rate 0.5."),
        ((0.004, 0.005), "no difference", "Use standard at rate 0.5."),
        ((0.1, -0.06), "unclear", "Use standard at rate 0.5 for now."),
    ],
)
def test_the_outcome_and_the_first_sentence(gains, outcome, first):
    report = compare(with_gains(gains), arms=TWO)
    assert [row["outcome"] for row in report.rows()] == [None, outcome]
    assert report.section.answers[0] == f"{first} No other rate was tried."


def test_advice_on_a_tuned_rate_has_no_caveat():
    options = {"grid": {"rate": (0.1, 0.5)}, "extend_grid": False, "repeat_ties": False}
    report = compare(with_gains((0.004, -0.004)), arms=TWO, **options)
    assert re.fullmatch(r"Use standard at rate 0\.[15]\.", report.section.answers[0])


def test_the_margin_is_the_users():
    report = compare(with_gains((0.02, 0.03)), arms=TWO, margin=0.05)
    assert report.rows()[1]["outcome"] == "no difference"
    assert report.verdicts["gaussian"]["better"] == "supported"


def test_leaving_dropout_out_can_be_the_advice():
    report = compare(with_gains((0.1, 0.12)), arms=("standard", "none"))
    assert report.section.answers[0] == "Use no dropout."


def test_the_seeds_that_it_asks_for_do_settle_it():
    task = with_gains((0.1, -0.04))
    report = compare(task, arms=TWO, seeds=4)
    more = report.rows()[1]["more_seeds"]
    assert f"About {more} more seeds would settle it" in str(report)
    assert compare(task, arms=TWO, seeds=4 + more).rows()[1]["outcome"] == "better"


def test_seeds_cannot_average_out_the_luck_of_the_data():
    report = compare(with_gains((0.1, -0.04), test_share=0.4), arms=TWO, seeds=4)
    assert "share the luck of one data set. More seeds cannot settle it" in str(report)


def test_a_model_that_ignores_its_dropout_is_no_tie():
    report = compare(lambda trial: falling(0.3 + trial.seed / 100), arms=TWO)
    assert report.rows()[1]["outcome"] == "unclear"


def test_a_log_gets_the_plan_and_a_line_now_and_then(capsys, monkeypatch):
    monkeypatch.setattr(_progress, "_LOG_SECONDS", 0)
    compare(plain, arms=TWO, grid=GRID, seeds=3)
    out, err = capsys.readouterr()
    assert (out, "\r" in err) == ("", False)
    assert err.startswith("12 runs to do. Tuning may add up to 12 ")
    assert "11 of 12 runs done" in err
    compare(plain, progress=False)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_one_bar(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(_progress.time, "monotonic", iter(range(10**6)).__next__)
    compare(plain, arms=TWO, seeds=5)
    err = capsys.readouterr().err
    assert err.count("\n") == 1
    assert re.search(r"\r\[#{10}-{10}\] 5 of 10 runs done, about \d+ seconds left", err)
