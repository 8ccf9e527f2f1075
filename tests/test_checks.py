import jax
import jax.numpy as jnp
import numpy as np
import pytest

from edropout import (
    evolutional_dropout,
    optimal_probabilities,
    sample_counts,
    sample_mask,
    second_moments,
    theory,
    update_moments,
)

KEY, X, P = jax.random.key(0), np.ones((4, 3, 8), np.float32), np.ones(8)
HUGE = np.broadcast_to(np.float32(1), (2**24 + 1,))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, r"\[0, 1\]", lambda: evolutional_dropout(KEY, X, 50)),
        (ValueError, r"\[0, 1\]", lambda: evolutional_dropout(KEY, X, np.nan)),
        (ValueError, "smoothing", lambda: evolutional_dropout(KEY, X, smoothing=-1)),
        (TypeError, "number", lambda: evolutional_dropout(KEY, X, "0.5")),
        (TypeError, "odds", lambda: jax.jit(evolutional_dropout)(KEY, X, 0.5)),
        (TypeError, "static_argnames", lambda: jax.jit(sample_mask)(KEY, P, 4)),
        (ValueError, "'bernoulli' or", lambda: evolutional_dropout(KEY, X, scheme="poisson")),
        (TypeError, "astype", lambda: evolutional_dropout(KEY, X.astype(int))),
        (ValueError, "no features", lambda: second_moments(X[..., :0])),
        (ValueError, "momentum", lambda: update_moments(P, X, 99)),
        (ValueError, "same feature_axes", lambda: update_moments(P[:3], X)),
        (ValueError, "no features", lambda: evolutional_dropout(KEY, X, feature_axes=())),
        (TypeError, "swapped", lambda: evolutional_dropout(X, KEY)),
        (TypeError, "swapped", lambda: sample_mask(P, KEY, 4)),
        (TypeError, "jax.random.key", lambda: sample_mask(0, P, 4)),
        (ValueError, "order of the arguments", lambda: sample_mask(KEY, 4, P)),
        (ValueError, "vmap", lambda: sample_mask(jax.random.split(KEY), P, 4)),
        (ValueError, "does not have", lambda: evolutional_dropout(KEY, X, feature_axes=3)),
        (ValueError, "twice", lambda: evolutional_dropout(KEY, X, feature_axes=(2, -1))),
        (ValueError, "same feature_axes", lambda: evolutional_dropout(KEY, X, moments=P[:3])),
        (ValueError, "None", lambda: evolutional_dropout(KEY, X, where=X[..., 0] > 0)),
        (TypeError, "boolean", lambda: evolutional_dropout(KEY, X, where=X)),
        (
            ValueError,
            "only some",
            lambda: evolutional_dropout(KEY, X, feature_axes=(1, 2), broadcast_dims=(1,)),
        ),
        (ValueError, "one weight", lambda: optimal_probabilities(P, weights=P[:3])),
        (ValueError, "finite", lambda: optimal_probabilities(P, weights=P * np.nan)),
        (ValueError, "whole number", lambda: sample_counts(KEY, P, 0.5)),
        (ValueError, "above 0", lambda: sample_counts(KEY, P, 0)),
        (ValueError, r"2\^24", lambda: sample_counts(KEY, P, 2**24 + 1)),
        (ValueError, r"2\^24", lambda: sample_counts(KEY, HUGE, 1)),
        (ValueError, r"2\^24", lambda: evolutional_dropout(KEY, HUGE)),
        (ValueError, "negative size", lambda: sample_counts(KEY, P, 1, (-1,))),
        (TypeError, "sample_counts", lambda: sample_mask(KEY, P, 1, dtype=jnp.int32)),
    ],
)
def test_errors_say_what_to_do(error, message, call):
    with pytest.raises(error, match=message):
        call()


BIG = np.array([2**32 + 1, 4])


@pytest.mark.parametrize(
    "call",
    [
        optimal_probabilities,
        lambda n: optimal_probabilities(P[:2], weights=-n),
        lambda n: optimal_probabilities(n.tolist(), weights=[jnp.ones(()), n[0]]),
        lambda n: second_moments(n[None]),
        lambda n: update_moments(n, n[None]),
        lambda n: sample_mask(KEY, n, 1, (9,), scheme="odds"),
        lambda n: evolutional_dropout(KEY, X[0, :, :2], moments=n, scheme="odds"),
        lambda n: theory.noise(n, 0.5),
        theory.evenness,
        lambda n: theory.expected_squared_norm(n, n, n[0]),
        lambda n: theory.mask_covariance(n, n[::-1], 1),
        lambda n: theory.tight_regularizer_bound(n, [[1, 1]], P[:2], 1),
        lambda n: theory.regret_bound(n[0], 1, n[None]),
        lambda n: theory.step_size(1, 1, n),
    ],
)
def test_large_integers_count_as_the_same_floats_do(call):
    np.testing.assert_allclose(call(BIG), call(BIG.astype(float)), 1e-5)


def test_integers_at_the_ends_of_their_types():
    np.testing.assert_allclose(second_moments(np.array([[2**32, 1]])), [2.0**64, 1])
    np.testing.assert_allclose(optimal_probabilities([9 * 2**70, 2**70]), [0.75, 0.25], 1e-6)
    for array in (np.array, jnp.array):
        weighted = optimal_probabilities([1, 1], weights=array([-128, 64], np.int8))
        np.testing.assert_allclose(weighted, [2 / 3, 1 / 3], 1e-6)


@pytest.mark.parametrize("scheme", ["odds", "bernoulli"])
def test_a_rate_given_as_k_warns_the_caller(scheme):
    with pytest.warns(UserWarning, match="If it is a dropout rate") as caught:
        sample_mask(KEY, P, 0.5, scheme=scheme)
    assert caught[0].filename == __file__
