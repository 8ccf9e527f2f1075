import numpy as np
import pytest
from scipy import stats

from edropout.study._statistics import Outcome, judge, relative_gain, step_saving


def outcome(*errors):
    metrics = [{"step": 10 * (i + 1), "test_error": error} for i, error in enumerate(errors)]
    return Outcome(errors[-1], False, 10 * len(errors), 0.5, metrics)


def test_gain_matches_scipys_paired_test():
    own, baseline = np.array([0.41, 0.45, 0.40, 0.44]), np.array([0.50, 0.52, 0.51, 0.49])
    gain = relative_gain([(outcome(a), outcome(b)) for a, b in zip(own, baseline, strict=True)])
    expected = np.array(stats.ttest_rel(baseline, own).confidence_interval()) / baseline.mean()
    assert gain["mean"] == pytest.approx(1 - own.mean() / baseline.mean())
    assert [gain["low"], gain["high"]] == pytest.approx(expected)


def test_steps_to_the_baselines_error():
    baseline = outcome(0.9, 0.7, 0.6, 0.5)
    fast = step_saving([(outcome(0.5, 0.4, 0.4, 0.4), baseline)] * 2, "error")
    assert fast == pytest.approx(
        {"mean": 0.75, "low": 0.75, "high": 0.75, "reached": 2, "steps": 10, "seconds": 5}
    )
    slow = [(outcome(0.9, 0.8, 0.7, 0.6), baseline)]
    assert step_saving(slow, "error")["reached"] == step_saving(slow, "error")["mean"] == 0
    assert step_saving(slow, "midway_error")["mean"] == pytest.approx(-0.5)


@pytest.mark.parametrize(
    ("estimate", "pairs", "verdict"),
    [
        ({"low": 0.11, "high": 0.2}, 5, "supported"),
        ({"low": 0.01, "high": 0.09}, 5, "not supported"),
        ({"low": 0.05, "high": 0.3}, 5, "too little evidence"),
        ({"low": 0.11, "high": 0.2}, 2, "too little evidence"),
        ({"low": 0.11, "high": 0.2, "reached": 4}, 5, "too little evidence"),
        ({"low": -0.1, "high": 0.0, "reached": 0}, 5, "not supported"),
    ],
)
def test_the_rule(estimate, pairs, verdict):
    assert judge(estimate, 0.1, pairs)[0] == verdict
