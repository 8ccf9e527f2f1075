import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import errors

from edropout import evolutional_dropout, second_moments
from edropout.linen import EvolutionalDropout, layer_moments
from tests.oracles import batch

KEY, X = jax.random.key(0), jnp.asarray(batch(8, 16))
both_layers = pytest.mark.parametrize("layer", [nn.Dropout, EvolutionalDropout])


class Block(nn.Module):
    layer: type = EvolutionalDropout

    @nn.compact
    def __call__(self, x, _=None):
        y = self.layer(0.5, deterministic=False, name="drop")(x)
        return x, y


def test_options_reach_the_function():
    x, where, moments = batch(4, 6, 3), batch(4, 1, 1) > 0, np.arange(6.0)
    options = {"scheme": "bernoulli", "feature_axes": 1, "smoothing": 0.2, "broadcast_dims": (2,)}
    y = EvolutionalDropout(0.3, **options).apply({}, x, False, KEY, where=where, moments=moments)
    expected = evolutional_dropout(KEY, x, 0.3, where=where, moments=moments, **options)
    np.testing.assert_array_equal(y, expected)


@both_layers
def test_needs_no_key_when_it_draws_nothing(layer):
    assert layer(0.5, (), True).apply({}, X) is X
    assert layer(0.0).apply({}, X, deterministic=False) is X
    np.testing.assert_array_equal(layer(1.0).apply({}, X, deterministic=False), 0)


@both_layers
def test_same_errors_as_flax(layer):
    with pytest.raises(errors.InvalidRngError, match="dropout"):
        layer(0.5, deterministic=False).apply({}, X)
    with pytest.raises(ValueError, match="must be passed"):
        layer(0.5).apply({}, X)
    with pytest.raises(ValueError, match="constructor and at call time"):
        layer(0.5, deterministic=True).apply({}, X, deterministic=True)


def test_rng_collection_and_fresh_masks():
    layer = EvolutionalDropout(0.5, deterministic=False, rng_collection="noise")
    first, second = layer.apply({}, rngs={"noise": KEY}, method=lambda self: (self(X), self(X)))
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(first, layer.apply({}, X, rngs={"noise": KEY}))


def test_holds_no_state_and_ignores_axis_name_during_init():
    layer = EvolutionalDropout(0.5, deterministic=False, axis_name="data")
    assert isinstance(layer, nn.Dropout)
    assert layer.init({"dropout": KEY}, X) == {}
    pooled = jax.vmap(lambda x: layer.apply({}, x, rng=KEY), axis_name="data")(X.reshape(2, 4, 16))
    expected = evolutional_dropout(KEY, X[:4], moments=second_moments(X))
    np.testing.assert_allclose(pooled[0], expected, 1e-5)


def test_scan_and_remat_draw_a_mask_for_each_layer():
    def run(block, x):
        stack = nn.scan(block, split_rngs={"dropout": True}, length=2)()
        return stack.apply({}, x, None, rngs={"dropout": KEY})[1]

    y = run(Block, X)
    assert not np.array_equal(y[0], y[1])
    gradient = jax.grad(lambda x: run(nn.remat(Block), x).sum())(X)
    np.testing.assert_allclose(gradient * X, y.sum(0), 1e-5)


def test_traced_rate():
    def run(rate):
        return EvolutionalDropout(rate, scheme="bernoulli").apply({}, X, False, KEY)

    np.testing.assert_allclose(jax.jit(run)(0.25), run(0.25), 1e-6)


@both_layers
def test_layer_moments(layer):
    found = layer_moments(Block(layer), {}, X, rngs={"dropout": KEY})
    assert list(found) == ["drop"]
    np.testing.assert_allclose(found["drop"], (np.asarray(X) ** 2).mean(0), 1e-5)


def test_layer_moments_under_scan():
    def moments(**axes):
        stack = nn.scan(Block, variable_axes=axes, split_rngs={"dropout": True}, length=3)()
        return layer_moments(stack, {}, X, None, rngs={"dropout": KEY})

    assert moments(intermediates=0)["drop"].shape == (3, 16)
    with pytest.raises(ValueError, match="variable_axes"):
        moments()
