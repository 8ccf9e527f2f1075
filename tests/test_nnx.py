import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from edropout import evolutional_dropout
from edropout.nnx import Dropout, EvolutionalDropout, layer_moments, replace_dropouts, set_rate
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


class Stack(nnx.Module):
    def __init__(self):
        self.blocks = nnx.vmap(lambda seed: Model(nnx.Dropout, seed))(jax.random.split(KEY, 3))

    def __call__(self, x):
        scan = nnx.scan(lambda x, block: block(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        return scan(x, self.blocks)


def test_layer_moments_under_scan():
    found = layer_moments(Stack(), X)["blocks/first"]
    assert found.shape == (3, 16)
    np.testing.assert_allclose(found[0], (X**2).mean(0), 1e-5)


SQUARES = (np.asarray(X) ** 2).mean(0)


class Twice(nnx.Module):
    def __init__(self, width, layer=nnx.Dropout):
        self.drop, self.width = layer(0.5), width

    def __call__(self, x):
        return self.drop(x, rngs=KEY), self.drop(3 * x[:, : self.width], rngs=KEY)


@both_layers
def test_one_layer_at_two_widths(layer):
    model = Twice(4, layer)
    found = layer_moments(model, X)
    assert set(found) == {"drop:16", "drop:4"}
    np.testing.assert_allclose(found["drop:16"], SQUARES, 1e-5)
    np.testing.assert_allclose(found["drop:4"], 9 * SQUARES[:4], 1e-5)
    replace_dropouts(model, scheme="odds", moments=found)
    x = X[:, ::-1]
    expected = evolutional_dropout(KEY, 3 * x[:, :4], moments=found["drop:4"], scheme="odds")
    np.testing.assert_allclose(nnx.jit(Twice.__call__)(model, x)[1], expected, 1e-5)


@pytest.mark.parametrize("width", [4, 16])
def test_momentum_is_refused_for_a_layer_seen_twice(width):
    model = Twice(width)
    with pytest.raises(ValueError, match=r"more than once.*fixed moments"):
        replace_dropouts(model, moments=layer_moments(model, X), momentum=0.9)
    assert type(model.drop) is nnx.Dropout


def test_a_second_call_under_grad_does_not_see_the_first():
    def slope(x):
        running = functools.partial(EvolutionalDropout, moments=jnp.ones(16), momentum=0.5)
        model = Twice(16, functools.partial(running, scheme="odds"))
        return nnx.grad(lambda x, model: model(x)[1].sum())(x, model)

    with jax.checking_leaks():
        assert set(np.asarray(slope(X)).ravel()) == {0, 6}


def test_replacing_stores_moments_that_run_until_they_are_fixed():
    model = Model(nnx.Dropout)
    replace_dropouts(model, scheme="odds", moments=layer_moments(model, X), momentum=0.5)
    nnx.jit(nnx.grad(nnx.remat(lambda model, x: model(x).sum())))(model, 3 * X)
    np.testing.assert_allclose(
        nnx.state(model, nnx.BatchStat)["first"]["moments"][...], 5 * SQUARES, 1e-5
    )
    replace_dropouts(model, momentum=None)(X)
    np.testing.assert_allclose(model.first.moments[...], 5 * SQUARES, 1e-5)


def test_moments_that_do_not_match_the_model():
    with pytest.raises(ValueError, match=r"names ..third"):
        replace_dropouts(Model(nnx.Dropout), moments={"third": SQUARES})
    with pytest.raises(TypeError, match="result of layer_moments"):
        replace_dropouts(Model(nnx.Dropout), moments=SQUARES)
    with pytest.warns(UserWarning, match=r"no entry for ..second"):
        replace_dropouts(Model(nnx.Dropout), moments={"first": SQUARES})
    with pytest.raises(ValueError, match="moments=layer_moments"):
        replace_dropouts(Model(nnx.Dropout), momentum=0.9)
    with pytest.raises(ValueError, match=r"moments=jnp.ones"):
        EvolutionalDropout(0.5, momentum=0.9)


def test_stacked_layers_keep_their_own_moments_and_rates():
    model = Stack()
    found = layer_moments(model, X)
    replace_dropouts(model, scheme="odds", moments=found, momentum=0.5)
    set_rate(model, 0.0)
    np.testing.assert_array_equal(model(3 * X), model(3 * X))
    moments = model.blocks.first.moments[...]
    assert moments.shape == (3, 16)
    np.testing.assert_allclose(moments[0], 7 * SQUARES, 1e-5)


@pytest.mark.parametrize("inside", [False, True], ids=["between steps", "in the step"])
def test_a_rate_schedule_compiles_once(inside):
    layer, traces = replace_dropouts(nnx.Dropout(0.1), scheme="odds"), []

    @nnx.jit
    def step(layer, rate):
        traces.append(rate)
        if inside:
            set_rate(layer, rate)
        return layer(X, rngs=KEY)

    set_rate(layer, 0.0)
    for rate in (0.0, 0.3, 1.0):
        if not inside:
            set_rate(layer, rate)
        expected = evolutional_dropout(KEY, X, rate, scheme="odds")
        np.testing.assert_allclose(step(layer, rate), expected, 1e-5)
    assert len(traces) == 1


def test_a_schedule_needs_our_layers_and_a_scheme_that_takes_it():
    with pytest.raises(ValueError, match="replace_dropouts"):
        set_rate(Model(nnx.Dropout), 0.3)
    with pytest.raises(ValueError, match="scheme='odds'"):
        set_rate(Model(EvolutionalDropout), 0.3)


def test_the_standard_swap_keeps_the_state_and_the_very_outputs():
    flaxs, light = Model(nnx.Dropout), replace_dropouts(Model(nnx.Dropout), scheme="standard")
    assert type(light.first) is Dropout
    np.testing.assert_array_equal(light(X), flaxs(X))
    assert jax.tree.structure(nnx.state(light)) == jax.tree.structure(nnx.state(flaxs))


def test_a_low_rate_needs_its_scheme_named():
    model = nnx.Sequential(nnx.Dropout(0.5), nnx.Dropout(0.1))
    for unnamed in (lambda: EvolutionalDropout(0.1), lambda: replace_dropouts(model)):
        with pytest.raises(ValueError, match=r"(?s)odds.*multinomial|multinomial.*odds"):
            unnamed()
    assert type(model.layers[0]) is nnx.Dropout
    replace_dropouts(model, layers=nnx.PathContains(0))
    assert [type(layer) for layer in model.layers] == [EvolutionalDropout, nnx.Dropout]


@pytest.mark.parametrize("rate", [0.25, np.float32(0.25), jnp.float32(0.25)])
def test_the_standard_layer_takes_a_variable_rate(rate):
    layer, run = Dropout(nnx.Variable(rate)), nnx.jit(lambda layer: layer(X, rngs=KEY))
    for found in (layer(X, rngs=KEY), run(layer)):
        np.testing.assert_allclose(found, nnx.Dropout(0.25)(X, rngs=KEY), 1e-6)
    set_rate(layer, 1.0)
    assert not run(layer).any()


@pytest.mark.parametrize(("file", "kind"), [("_layer", EvolutionalDropout), ("_standard", Dropout)])
def test_a_pickle_that_names_a_former_file_opens(file, kind):
    stored = pickle.dumps(kind(0.5), 2).replace(b"edropout.nnx", f"edropout.nnx.{file}".encode())
    np.testing.assert_array_equal(pickle.loads(stored)(X, rngs=KEY), kind(0.5)(X, rngs=KEY))
