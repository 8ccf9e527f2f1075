import jax
import jax.numpy as jnp
import numpy as np
import pytest

from edropout import evolutional_dropout, optimal_probabilities, sample_counts, sample_mask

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
        (ValueError, "no features", lambda: evolutional_dropout(KEY, X[..., :0])),
        (ValueError, "no features", lambda: evolutional_dropout(KEY, 1.0)),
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
