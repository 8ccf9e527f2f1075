"""How often the verdicts are wrong, on simulated curves. docs/studies.md states these rates."""

import math

import numpy as np
import pytest

from edropout.study import compare

ARMS = ("standard", "evolutional")
STEPS = np.arange(1, 21) * 50
STUDIES = 200


def share_supported(claim, claimed, simulate, studies=STUDIES, **options):
    def supported(rng):
        def train(trial):
            errors = simulate(trial, rng)
            return (
                {"step": s, "error": e}
                for s, e in zip(STEPS.tolist()[-len(errors) :], errors, strict=True)
            )

        report = compare(train, arms=ARMS, claims={claim: claimed}, progress=False, **options)
        return report.verdicts["evolutional"][claim] == "supported"

    return np.mean([supported(np.random.default_rng(seed)) for seed in range(studies)])


def noisy_tuning(curvature, validation_noise, gain=0.0):
    """Runs differ by 0.2 points on the test set; a threefold step costs `curvature` points."""

    def simulate(trial, rng):
        penalty = curvature * math.log(trial.settings["learning_rate"] / 0.013, 3) ** 2
        spread = validation_noise if trial.split == "validation" else 0.2
        error = (10 + penalty) * (1 - gain * (trial.arm == "evolutional"))
        return [(error + spread * rng.normal()) / 100]

    return simulate


GRID = {"learning_rate": (0.001, 0.003, 0.01, 0.03, 0.1)}


@pytest.mark.parametrize(("curvature", "noise"), [(0.1, 0.4), (0.3, 0.4), (0.6, 0.6), (1.0, 1.0)])
def test_equal_arms_seldom_win(curvature, noise):
    assert share_supported("better", 0, noisy_tuning(curvature, noise), grid=GRID) <= 0.02


def test_tuning_on_one_seed_is_what_gives_false_wins():
    assert share_supported("better", 0, noisy_tuning(1.0, 1.0), grid=GRID, repeat_ties=False) > 0.1


def test_a_real_gain_is_found():
    assert share_supported("better", 0, noisy_tuning(0.3, 0.4, 0.1), 100, grid=GRID) >= 0.9


def descent(speed_up, noise=0.005):
    def simulate(trial, rng):
        pace = (speed_up if trial.arm == "evolutional" else 1) * math.exp(0.1 * rng.normal())
        floor = 0.2 + 0.005 * rng.normal()
        return (floor + 0.7 * np.exp(-pace * STEPS / 250) + noise * rng.normal(size=20)).tolist()

    return simulate


@pytest.mark.parametrize("noise", [0.005, 0.015])
def test_a_fivefold_speed_up_is_supported(noise):
    assert share_supported("faster", 0.5, descent(5, noise), 100) >= 0.8


def test_equal_speeds_seldom_win():
    assert share_supported("faster", 0, descent(1)) <= 0.025
