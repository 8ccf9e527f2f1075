import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

from edropout import optimal_probabilities, sample_mask, second_moments
from tests.oracles import assert_mean, batch


@pytest.mark.parametrize(
    ("axes", "others"), [(-1, (0, 1)), (1, (0, 2)), ((2, 0), 1), ((0, 1, 2), ())]
)
def test_moments_match_numpy(axes, others):
    x = batch(3, 4, 5)
    np.testing.assert_allclose(second_moments(x, feature_axes=axes), (x**2).mean(others), 1e-5)


@pytest.mark.parametrize("shape", [(3, 4, 1), (1, 4, 1), (3, 4, 5), (1, 1, 5)])
def test_padding_counts_for_nothing(shape):
    where = np.random.default_rng(1).random(shape) < 0.6
    full = np.broadcast_to(where, (3, 4, 5))
    x = np.where(full, batch(3, 4, 5), np.nan)
    expected = np.nansum(x**2, (0, 1)) / np.maximum(full.sum((0, 1)), 1)
    np.testing.assert_allclose(second_moments(x, where=where), expected, 1e-5)
    assert np.isfinite(jax.grad(lambda x: second_moments(x, where=where).sum())(x)).all()


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.uint8])
def test_sums_run_in_float32(dtype):
    moments = second_moments(jnp.full((5000, 2), 200, dtype))
    assert moments.dtype == jnp.float32
    np.testing.assert_allclose(moments, 40_000, 1e-4)


def test_proposition_2():
    x, k = batch(6, 5), 3
    probs = np.array([0.1, 0.3, 0.2, 0.15, 0.25])
    masks = np.asarray(sample_mask(jax.random.key(0), probs, k, (20_000, 6)))
    moments = (x**2).mean(0)
    closed_form = (moments / probs).sum() / k + (k - 1) / k * moments.sum()
    assert_mean(((x * masks) ** 2).sum(-1).mean(-1), closed_form)


@pytest.mark.parametrize("weights", [None, np.array([2.0, -0.5, 1.0, -3.0])])
def test_proposition_3_and_equation_3_are_the_minimisers(weights):
    moments = np.array([4.0, 1.0, 0.25, 9.0])
    costs = moments if weights is None else moments * weights**2
    best = optimize.minimize(lambda logits: (costs / special.softmax(logits)).sum(), np.zeros(4))
    probs = optimal_probabilities(moments, weights=weights)
    np.testing.assert_allclose(probs, special.softmax(best.x), 1e-3)
    np.testing.assert_allclose(probs, np.sqrt(costs) / np.sqrt(costs).sum(), 1e-6)


def test_smoothing_mixes_in_the_uniform_distribution():
    probs = optimal_probabilities([[9, 1], [0, 0]], smoothing=0.2)
    np.testing.assert_allclose(probs, [[0.65, 0.25], [0.05, 0.05]], 1e-6)


def test_all_zero_moments_give_equal_probabilities():
    np.testing.assert_array_equal(optimal_probabilities(jnp.zeros(4)), 0.25)


def test_float64_moments_survive_narrowing():
    probs = optimal_probabilities(np.array([9e200, 1e200, 1e-200]))
    np.testing.assert_allclose(probs[:2], [0.75, 0.25], 1e-6)
    assert probs[2] > 0


def test_no_gradient_flows_through_the_probabilities():
    def first(moments, weights):
        return optimal_probabilities(moments, weights=weights)[0]

    gradients = jax.grad(first, (0, 1))(jnp.array([1.0, 0.0, 2.0]), jnp.array([1.0, 2.0, 0.0]))
    np.testing.assert_array_equal(gradients, 0)


@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_bad_moments_raise_or_give_nan(bad):
    moments = jnp.array([1.0, bad, 2.0])
    with pytest.raises(ValueError, match="finite and non-negative"):
        optimal_probabilities(moments)
    with pytest.raises(ValueError, match="finite and non-negative"):
        jax.jit(lambda: optimal_probabilities(moments))()
    assert np.isnan(jax.jit(optimal_probabilities)(moments)).all()
    weighted = jax.jit(lambda moments: optimal_probabilities(moments, weights=jnp.ones(3)))
    assert np.isnan(weighted(moments)).all()
