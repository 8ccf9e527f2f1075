import numpy as np
import pytest
from scipy import stats

from edropout.study._statistics import (
    Interval,
    RunCurve,
    Saving,
    interval,
    nearly_final_error,
    on_common_steps,
    relative_gains,
    seeds_to_settle,
    step_saving,
    steps_to,
)
from edropout.study._verdicts import verdict_of_interval


def run(*errors, diverged=False):
    steps = range(10, 10 * len(errors) + 1, 10)
    return RunCurve(steps, errors, steps[-1], diverged)


def test_the_seeds_that_would_settle_it_match_scipy():
    gains = [0.05, -0.02, 0.04, 0.0, 0.03]

    def low(count):
        error = np.std(gains, ddof=1) / np.sqrt(count)
        return stats.t.interval(0.95, count - 1, np.mean(gains), error)[0]

    count = seeds_to_settle(gains, margin=0.01)
    assert low(count - 1) < 0 < low(count)
    assert seeds_to_settle(gains, margin=0.01, test_share=0.5) is None


def test_a_run_that_has_ended_still_counts_in_the_mean_curve():
    steps, rows = on_common_steps([([1, 3], np.array([8.0, 4])), ([1, 2, 3, 4], np.arange(4.0))])
    assert (steps, rows.tolist()) == ([1, 2, 3, 4], [[8, 6, 4, 4], [0, 1, 2, 3]])


def test_gain_matches_scipys_paired_test():
    own, baseline = np.array([0.41, 0.45, 0.40, 0.44]), np.array([0.50, 0.52, 0.51, 0.49])
    gain = interval(relative_gains(own, baseline))
    expected = np.array(stats.ttest_rel(baseline, own).confidence_interval()) / baseline.mean()
    assert gain.mean == pytest.approx(1 - own.mean() / baseline.mean())
    assert [gain.low, gain.high] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("errors", "step"),
    [
        ((9, 1, 9, 9, 9, 9), None),
        ((9, 9, 9, 9, 9, 1), None),
        ((1, 1, 9, 9, 9, 9), None),
        ((1, 9, 9, 9, 1, 1), 50),
        ((1, 9, 1, 1, 1, 1), 30),
        ((9, 1, 1, 1, 9, 1), 20),
    ],
)
def test_a_dip_reaches_nothing_and_a_spike_undoes_nothing(errors, step):
    assert steps_to(run(*errors), 5) == step


def test_steps_saved():
    baseline = run(0.9, 0.7, 0.6, 0.51, 0.5)
    assert nearly_final_error(baseline) == pytest.approx(0.52)
    fast = step_saving([(run(0.5, 0.4, 0.4, 0.4, 0.4), baseline)] * 2)
    assert (fast.mean, fast.low, fast.missed) == (0.75, 0.75, 0)
    assert fast.typical_steps == pytest.approx((10, 40))
    diverged = step_saving([(run(0.1, 0.1, diverged=True), baseline)])
    assert (diverged.missed, diverged.mean) == (1, pytest.approx(1 - 50 / 40))
    too_short = step_saving([(run(0.9, 0.6), baseline)])
    assert (too_short.missed, too_short.mean) == (1, pytest.approx(1 - 20 / 40))


@pytest.mark.parametrize(
    ("effect", "verdict"),
    [
        (Interval(0.1, 0.1, 0.1), "not supported"),
        (Saving(0.15, 0.11, 0.2, 0, (1, 1)), "supported"),
        (Saving(0.15, 0.11, 0.2, 1, (1, 1)), "unclear"),
        (Saving(-0.05, -0.1, 0.0, 5, (1, 1)), "not supported"),
    ],
)
def test_a_bound_can_refute_a_claim_but_not_support_it(effect, verdict):
    assert verdict_of_interval(effect, "faster", 0.1).verdict == verdict
