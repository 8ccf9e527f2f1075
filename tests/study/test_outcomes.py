"""The answer that a report gives, and what it shows meanwhile."""

import math
import re
import threading
import time

import pytest

from edropout.study import Metrics, Task, Wording, _execution, compare, judge, write_report
from experiments.error_rates import noisy_tuning, share_supported
from tests.study.made_up import GRID, falling, plain

TWO = ("standard", "gaussian")


def with_gains(gains, test_share=0.0):
    class Known(Task):
        metrics = Metrics(test_share=test_share)

        def __call__(self, trial):
            gain = gains[trial.seed % len(gains)] if trial.arm != "standard" else 0
            yield {"step": 1, "error": 0.2 * (1 - gain), "loss": trial.seed}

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


@pytest.mark.parametrize(
    ("claim", "threshold", "verdict"),
    [
        ("better", 0.09, "supported"),
        ("better", 0.11, "unclear"),
        ("better", 0.13, "not supported"),
        ("comparable", 0.13, "supported"),
        ("comparable", 0.11, "unclear"),
        ("comparable", 0.09, "not supported"),
    ],
)
def test_a_stated_claim_is_judged_by_the_interval(claim, threshold, verdict):
    """The gain is 10.8%, with an interval of 9.4 to 12.2%."""
    report = compare(with_gains((0.1, 0.12)), arms=TWO, claims={claim: threshold})
    assert report.verdicts == {"gaussian": {claim: verdict}}
    assert f"for gaussian: {verdict} (the 95% interval, +9.4% to +12.2%," in str(report)


def test_any_arm_can_be_judged_against_any_other_by_any_metric():
    def train(trial):
        error = {"none": 0.4, "standard": 0.3, "gaussian": 0.2}[trial.arm]
        yield {"step": 1, "error": error, "fit": 1 - error, "loss": trial.seed}

    study = compare(train, arms=("none", *TWO)).study
    found = judge(study, "gaussian", "none", "better", 0.4)
    assert (found.verdict, found.effect.mean, found.seeds) == ("supported", pytest.approx(0.5), 5)
    by_fit = judge(study, "gaussian", "none", "better", 0, metric="fit")
    assert (by_fit.verdict, by_fit.effect.mean) == ("not supported", pytest.approx(-1 / 3))
    assert judge(study, "gaussian", "none", "better", 0, metric="other").verdict == "unclear"
    assert judge(study, "uniform", "none", "better", 0).reason == "uniform is not among the arms"


def test_layers_keep_their_own_rates_unless_the_grid_has_one():
    task = with_gains((0.1, 0.12))
    task.has_own_rates, task.wording, rates = True, Wording(opening=("Two layers.",)), set()

    def study(**options):
        rates.clear()
        return compare(task, arms=TWO, on_run=lambda t, _: rates.add(t.dropout.rate), **options)

    report = study()
    assert rates == {None}
    assert "Two layers.\n\nUse gaussian at the model's own rates." in str(report)
    assert re.search(r"gaussian +better .* own", str(report))
    study(grid={"rate": (0.2,)})
    assert rates == {0.2}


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
    assert "check that the model uses the given dropout" in str(report)


def test_a_loop_that_ignores_its_seed_has_no_outcome():
    def train(trial):
        yield {"step": 1, "error": 0.2 + (trial.arm == "gaussian"), "at": time.time()}

    report = compare(train, arms=TWO, claims={"better": 0})
    assert (report.rows()[1]["outcome"], report.rows()[1]["gain_low"]) == ("unclear", None)
    assert report.verdicts == {"gaussian": {"better": "unclear"}}
    assert "4 of its seeds are copies, so check that the training uses trial.seed" in str(report)


def test_copies_of_a_run_do_not_narrow_the_interval():
    def train(trial):
        yield {"step": 1, "error": 0.2 - (trial.arm != "standard") * (trial.seed % 3) ** 2 / 100}

    three, thirty = (compare(train, arms=TWO, seeds=seeds) for seeds in (3, 30))
    assert thirty.arms["gaussian"].outcome == three.arms["gaussian"].outcome
    assert thirty.rows()[1]["outcome"] == "unclear"
    assert "gain rests on the 3 seeds" in str(thirty)


def with_errors(arm, errors):
    def train(trial):
        error = errors[trial.seed] if trial.arm == arm else 0.2 + trial.seed / 100
        yield {"step": 1, "error": error, "train_loss": error}

    return train


@pytest.mark.parametrize(
    ("errors", "outcome"),
    [
        ((1e5, 1e11, 1e17), "worse"),
        ((3, 20, 150), "worse"),
        ((0.1, 0.1, 1e9), "worse"),
        ((1e90, 1e95, 1e99), "worse"),
        ((1e200, 1e203, 1.7e308), "worse"),
        ((0.1, 0.1, 10**400), "worse"),
        ((0.1, 0.1, 0.9), "unclear"),
    ],
)
@pytest.mark.usefixtures("no_plots")
def test_an_arm_that_blew_up_is_worse(tmp_path, errors, outcome):
    report = compare(with_errors("gaussian", errors), arms=TWO, seeds=3, out=tmp_path)
    assert report.rows()[1]["outcome"] == outcome
    assert max(map(len, str(report).split())) < 20


def test_a_baseline_that_blew_up_is_never_advised():
    answers = compare(with_errors("standard", (1e5, 1e11, 1e17)), arms=TWO, seeds=3).section.answers
    assert answers[0] == "This study cannot say which dropout to use."
    assert "standard blew up" in answers[1]


@pytest.mark.usefixtures("no_plots")
def test_a_huge_error_that_an_older_release_stored_counts_as_diverged(tmp_path, monkeypatch):
    with monkeypatch.context() as then:
        then.setattr("edropout.runs._task.LARGEST", math.inf)
        then.setattr("edropout.study._compare.write_report", lambda *_, **__: None)
        compare(with_errors("gaussian", [1e200]), arms=TWO, seeds=1, out=tmp_path)
    assert write_report(tmp_path).rows()[1]["diverged"] == 1


def test_repeats_and_checks_keep_noisy_tuning_from_false_wins():
    assert share_supported(noisy_tuning(1, 1), 30) <= 2 / 30
    assert share_supported(noisy_tuning(1, 1, repeat_ties=False), 30) >= 5 / 30


def test_a_log_gets_the_plan_and_a_line_now_and_then(capsys, monkeypatch):
    monkeypatch.setattr(_execution, "_LOG_SECONDS", 0)
    compare(plain, arms=TWO, grid=GRID, seeds=3)
    out, err = capsys.readouterr()
    assert (out, "\r" in err) == ("", False)
    assert err.startswith("12 runs to do. Tuning may add up to 12 ")
    assert "Runs: 11 of 12" in err
    compare(plain, progress=False)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_bar_and_no_thread(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(_execution, "_REDRAW_SECONDS", 0)
    threads, before = set(), threading.active_count()
    compare(plain, arms=TWO, seeds=5, on_run=lambda *_: threads.add(threading.active_count()))
    assert re.search(r"\r.*Runs.* 5/10", capsys.readouterr().err)
    assert max(threads) <= before
