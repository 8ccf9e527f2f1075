import numpy as np
import pytest
from scipy import stats

from edropout.runs import Request, Result
from edropout.study._statistics import (
    Interval,
    Saving,
    judge,
    midway_error,
    nearly_final_error,
    relative_gain,
    step_saving,
    steps_to,
)


def run(*errors, diverged=False):
    metrics = [{"step": 10 * (i + 1), "error": error} for i, error in enumerate(errors)]
    request = Request("custom", {}, {})
    return Result(request, metrics, 10 * len(errors), diverged, {"seconds_per_step": 0.5})


def test_gain_matches_scipys_paired_test():
    own, baseline = np.array([0.41, 0.45, 0.40, 0.44]), np.array([0.50, 0.52, 0.51, 0.49])
    gain = relative_gain(list(zip(own, baseline, strict=True)))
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
    fast = step_saving([(run(0.5, 0.4, 0.4, 0.4, 0.4), baseline)] * 2, nearly_final_error)
    assert fast == Saving(0.75, 0.75, 0.75, reached=2, steps=10, seconds=5)
    slow = step_saving([(run(0.9, 0.8, 0.7, 0.6, 0.6), baseline)], midway_error)
    assert slow.mean == pytest.approx(1 - 40 / 30)
    early_end = step_saving([(run(0.1, 0.1, diverged=True), baseline)], nearly_final_error)
    assert (early_end.reached, early_end.mean) == (0, pytest.approx(1 - 50 / 40))


@pytest.mark.parametrize(
    ("estimate", "verdict"),
    [
        (Interval(0.15, 0.11, 0.2), "supported"),
        (Interval(0.05, 0.01, 0.09), "not supported"),
        (Interval(0.1, 0.1, 0.1), "not supported"),
        (Interval(0.15, 0.05, 0.3), "too little evidence"),
        (Saving(0.15, 0.11, 0.2, 4, 1, 1), "too little evidence"),
        (Saving(-0.05, -0.1, 0.0, 0, None, None), "not supported"),
    ],
)
def test_the_rule(estimate, verdict):
    assert judge(estimate, 0.1, 5).verdict == verdict
