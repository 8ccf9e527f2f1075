import jax
import jax.numpy as jnp
import numpy as np
import pytest

from edropout import evolutional_dropout
from edropout.theory import equivalent_rate, evenness, noise
from tests.oracles import SCHEMES, assert_mean

MOMENTS = np.array([25.0, 4, 1, 1, 0.25, 0.1, 0])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("smoothing", [0.0, 0.3])
def test_noise_matches_simulation(scheme, smoothing):
    x = np.tile(np.sqrt(MOMENTS), (100_000, 1))
    y = evolutional_dropout(jax.random.key(0), x, 0.6, scheme=scheme, smoothing=smoothing)
    predicted = float(noise(MOMENTS, 0.6, scheme=scheme, smoothing=smoothing))
    assert_mean((y**2).sum(1) / MOMENTS.sum(), predicted)


@pytest.mark.parametrize("moments", [np.ones(10), np.zeros(10)])
def test_equal_moments_have_closed_forms(moments):
    assert noise(moments, 0.5) == pytest.approx(1 + 9 / 5)
    assert equivalent_rate(moments, 0.3, scheme="bernoulli") == pytest.approx(0.3, 1e-5)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_ends_of_the_range(scheme):
    assert [equivalent_rate(MOMENTS, rate, scheme=scheme) for rate in (0, 1)] == [0, 1]


def test_the_noise_of_odds_follows_from_the_evenness():
    even = np.sqrt(MOMENTS).sum() ** 2 / (MOMENTS.size * MOMENTS.sum())
    assert evenness(MOMENTS) == pytest.approx(even, 1e-5)
    assert noise(MOMENTS, 0.1, scheme="odds") == pytest.approx(1 + even / 9, 1e-5)
    assert [evenness(moments) for moments in ([3, 3], [0, 0], [0, 1e30])] == [1, 1, 0.5]


@pytest.mark.parametrize("scheme", ["bernoulli", "odds"])
def test_independent_draws_are_never_noisier_than_standard_dropout(scheme):
    rates = jnp.linspace(0, 0.9, 10)
    matched = jax.vmap(lambda rate: equivalent_rate(MOMENTS, rate, scheme=scheme))(rates)
    assert ((matched >= 0) & (matched <= rates)).all()
    assert matched[-1] > 0.5
