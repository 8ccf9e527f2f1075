import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from edropout import evolutional_dropout
from edropout.nnx import EvolutionalDropout, layer_moments, replace_dropouts
from tests.oracles import batch

KEY, X = jax.random.key(0), jnp.asarray(batch(8, 16))
both_layers = pytest.mark.parametrize("layer", [nnx.Dropout, EvolutionalDropout])


class Model(nnx.Module):
    def __init__(self, layer, seed=0):
        rngs = nnx.Rngs(seed)
        self.linear = nnx.Linear(16, 16, rngs=rngs)
        self.first = layer(0.5, rngs=rngs)
        self.second = layer(0.3, rngs=rngs)

    def __call__(self, x):
        return self.second(self.linear(x)) + self.first(x)


def test_options_reach_the_function():
    x, where, moments = batch(4, 6, 3), batch(4, 1, 1) > 0, np.arange(6.0)
    options = {"scheme": "bernoulli", "feature_axes": 1, "smoothing": 0.2, "broadcast_dims": (2,)}
    y = EvolutionalDropout(0.3, **options)(x, rngs=KEY, where=where, moments=moments)
    expected = evolutional_dropout(KEY, x, 0.3, where=where, moments=moments, **options)
    np.testing.assert_array_equal(y, expected)


def test_keys_come_from_the_named_stream():
    layer = EvolutionalDropout(0.5, rng_collection="noise")
    expected = evolutional_dropout(nnx.Rngs(noise=1).noise(), X)
    np.testing.assert_array_equal(layer(X, rngs=nnx.Rngs(0, noise=1)), expected)
    np.testing.assert_array_equal(layer(X, rngs=nnx.Rngs(noise=1).noise), expected)


@both_layers
def test_same_errors_as_flax(layer):
    with pytest.raises(ValueError, match="no `rngs` argument"):
        layer(0.5)(X)
    with pytest.raises(ValueError, match="No `deterministic` argument"):
        layer(0.5, deterministic=None)(X)
    with pytest.raises(TypeError, match="rngs must be"):
        layer(0.5)(X, rngs=0)
    assert layer(0.0)(X) is X
    np.testing.assert_array_equal(layer(1.0)(X), 0)


def test_train_and_eval():
    layer = EvolutionalDropout(0.5, rngs=nnx.Rngs(0))
    layer.eval()
    assert layer(X) is X
    assert (layer(X, deterministic=False) == 0).any()
    layer.train()
    assert (layer(X) == 0).any()


@pytest.mark.skipif(not hasattr(nnx, "view"), reason="this Flax has no nnx.view")
def test_view():
    model = Model(EvolutionalDropout)
    assert nnx.view(model, deterministic=True).first(X) is X
    assert (model.first(X) == 0).any()


def test_masks_differ_between_steps_and_layers():
    rngs = nnx.Rngs(0)
    first, second = (EvolutionalDropout(0.5, rngs=rngs) for _ in range(2))
    step = nnx.jit(lambda layer: layer(X))
    assert len({np.asarray(step(layer)).tobytes() for layer in (first, first, second)}) == 3


def test_replacing_keeps_rate_keys_and_mode():
    flax_model, ours = Model(nnx.Dropout), Model(EvolutionalDropout)
    for model in (flax_model, ours):
        model(X)
        model.first.eval()
    assert replace_dropouts(flax_model) is flax_model
    assert type(flax_model.second) is EvolutionalDropout
    run = nnx.jit(lambda model: model(X))
    np.testing.assert_array_equal(run(flax_model), run(ours))


def test_replacing_leaves_subclasses_alone():
    class Custom(nnx.Dropout):
        pass

    with pytest.warns(UserWarning, match="nothing was replaced"):
        assert type(replace_dropouts(Model(Custom)).first) is Custom


def test_replacing_again_applies_the_new_keywords():
    model = replace_dropouts(Model(nnx.Dropout))
    assert replace_dropouts(model, scheme="bernoulli").first.scheme == "bernoulli"


def test_a_checkpoint_moves_between_the_two():
    saved, ours = Model(nnx.Dropout, seed=1), Model(EvolutionalDropout)
    nnx.update(ours, nnx.state(saved))
    np.testing.assert_array_equal(ours(X), Model(EvolutionalDropout, seed=1)(X))


@both_layers
def test_layer_moments_leave_the_model_untouched(layer):
    model = Model(layer)
    found = layer_moments(model, X)
    np.testing.assert_allclose(found["first"], (X**2).mean(0), 1e-5)
    np.testing.assert_allclose(found["second"], (model.linear(X) ** 2).mean(0), 1e-5)
    assert type(model.first) is layer
    np.testing.assert_array_equal(model(X), Model(layer)(X))


def test_layer_moments_under_scan():
    class Stack(nnx.Module):
        def __init__(self):
            self.blocks = nnx.vmap(lambda seed: Model(nnx.Dropout, seed))(jax.random.split(KEY, 3))

        def __call__(self, x):
            scan = nnx.scan(lambda x, block: block(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
            return scan(x, self.blocks)

    found = layer_moments(Stack(), X)["blocks/first"]
    assert found.shape == (3, 16)
    np.testing.assert_allclose(found[0], (X**2).mean(0), 1e-5)
