"""Each arm's masks against the layer's probabilities, closed forms and simulation."""

import jax
import numpy as np
import pytest
from scipy import optimize, sparse

import edropout
from edropout._arms import LINEAR_ARMS, Arm
from edropout._core import SCHEMES
from edropout.linear._examples import Examples, TrainingSet
from edropout.linear._masks import plan_masks

SCALES = np.array([8.0, 3.0, 1.0, 0.5, 0.5, 0.3, 0.2, 0.1])
DATA = TrainingSet(Examples(sparse.csr_array([SCALES, -SCALES]), np.arange(2), np.ones(2), 2))


@pytest.mark.parametrize("arm", LINEAR_ARMS)
@pytest.mark.parametrize(("features", "smoothing"), [(8, 0.0), (12, 0.3)])
def test_masks_are_unbiased_and_as_noisy_as_stated(arm, features, smoothing):
    masks = plan_masks(LINEAR_ARMS[arm], DATA, features, 0.5, smoothing)
    rows = sparse.csr_array(np.tile(SCALES, (100_000, 1)))
    masked = masks.apply(np.random.default_rng(0), rows, masks.means_at(rows)).reshape(rows.shape)
    standard_error = masked.std(axis=0) / np.sqrt(len(masked))
    assert (abs(masked.mean(axis=0) - SCALES) <= 4.5 * standard_error + 1e-9).all()
    assert (masked**2).sum(axis=1).mean() / (SCALES**2).sum() == pytest.approx(masks.noise, 0.02)


@pytest.mark.parametrize("smoothing", [0.0, 0.4])
def test_probabilities_are_those_of_the_layer(smoothing):
    masks = plan_masks(LINEAR_ARMS["data-dependent"], DATA, 10, 0.5, smoothing)
    probs = edropout.optimal_probabilities(np.pad(SCALES**2, (0, 2)), smoothing=smoothing)
    assert masks.draws == 5
    np.testing.assert_allclose(masks.means / 5, probs[:8], rtol=1e-5)


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.5, 0.95])
def test_keep_probabilities_spend_the_budget(rate):
    masks = plan_masks(LINEAR_ARMS["data-dependent-bernoulli"], DATA, 8, rate, 0.0)
    scale = optimize.brentq(lambda s: np.minimum(1, s * SCALES).sum() - 8 * (1 - rate), 0, 100)
    np.testing.assert_allclose(masks.means, np.minimum(1, scale * SCALES), rtol=1e-8)


@pytest.mark.parametrize("rate", [1e-9, 0.1, 0.5, 0.95])
@pytest.mark.parametrize("features", [8, 12])
def test_the_odds_arm_has_its_closed_form(rate, features):
    masks = plan_masks(LINEAR_ARMS["data-dependent-odds"], DATA, features, rate, 0.0)
    odds = rate / (1 - rate)
    evenness = SCALES.sum() ** 2 / (features * (SCALES**2).sum())
    np.testing.assert_allclose(masks.means, SCALES / (SCALES + SCALES.sum() / features * odds))
    assert masks.draws == pytest.approx(features / odds)
    assert masks.noise == pytest.approx(1 + evenness * odds)


def test_the_odds_arm_keeps_features_independently():
    masks = plan_masks(LINEAR_ARMS["data-dependent-odds"], DATA, 8, 0.3, 0.0)
    rows = sparse.csr_array(np.ones((100_000, 8)))
    masked = masks.apply(np.random.default_rng(0), rows, masks.means_at(rows)).reshape(rows.shape)
    variances = SCALES.mean() * 0.3 / 0.7 / SCALES
    np.testing.assert_allclose(masked.var(axis=0), variances, rtol=0.05)
    np.testing.assert_allclose(np.corrcoef(masked.T), np.eye(8), atol=0.015)


def test_fully_smoothed_odds_are_standard_dropout():
    np.testing.assert_allclose(
        plan_masks(LINEAR_ARMS["data-dependent-odds"], DATA, 8, 0.2, 1.0).means, 0.8
    )


def test_a_budget_beyond_the_live_features_keeps_them_all():
    masks = plan_masks(LINEAR_ARMS["data-dependent-bernoulli"], DATA, 20, 0.5, 0.0)
    assert (masks.means == 1).all()


def test_standard_dropout_keeps_every_feature_alike():
    masks = plan_masks(LINEAR_ARMS["standard"], DATA, 11, 0.2, 0.0)
    np.testing.assert_allclose(masks.means, 0.8)
    assert masks.noise == pytest.approx(1.25)


def test_a_scheme_that_only_the_core_has_is_refused_with_the_edit_to_make(monkeypatch):
    monkeypatch.setitem(SCHEMES, "new", SCHEMES["odds"])
    monkeypatch.setitem(LINEAR_ARMS, "new", Arm("new", "new", weighted=True))
    with pytest.raises(NotImplementedError, match=r"'new' to _LAWS in linear/_masks\.py"):
        edropout.linear.fit(jax.random.key(0), np.eye(2), [0, 1], dropout="new")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_is_as_noisy_as_the_cores(scheme):
    masks = plan_masks(Arm("any", scheme, weighted=True), DATA, 8, 0.5, 0.0)
    np.testing.assert_allclose(
        masks.noise, edropout.theory.noise(SCALES**2, 0.5, scheme=scheme), 1e-5
    )
