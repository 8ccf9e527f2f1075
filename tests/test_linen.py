import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import errors, nnx

from edropout import evolutional_dropout, second_moments
from edropout.linen import EvolutionalDropout, layer_moments, replace_dropouts, store_moments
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

    y = jax.jit(functools.partial(run, Block))(X)
    assert not np.array_equal(y[0], y[1])
    gradient = jax.jit(jax.grad(lambda x: run(nn.remat(Block), x).sum()))(X)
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


class TwoWidths(nn.Module):
    layer: type = EvolutionalDropout

    @nn.compact
    def __call__(self, x):
        drop = self.layer(0.5, deterministic=False, name="drop")
        return drop(x, rng=KEY), drop(2 * x[:, :4], rng=KEY), drop(3 * x, rng=KEY)


SQUARES = (np.asarray(X) ** 2).mean(0)
Running = functools.partial(EvolutionalDropout, scheme="odds", momentum=0.5)


@both_layers
def test_layer_moments_of_one_layer_at_two_widths(layer):
    found = layer_moments(TwoWidths(layer), {}, X)
    assert set(found) == {"drop:16", "drop:4"}
    np.testing.assert_allclose(found["drop:16"], 5 * SQUARES, 1e-5)
    np.testing.assert_allclose(found["drop:4"], 4 * SQUARES[:4], 1e-5)


def test_stored_moments_reach_a_layer_that_was_built_without_them():
    model = TwoWidths(functools.partial(EvolutionalDropout, scheme="odds"))
    found, empty = layer_moments(model, {}, X[:, ::-1]), {"batch_stats": {}}
    variables = store_moments(empty, found)
    (wide, narrow, _), after = model.apply(variables, X, mutable=True)
    dropout = functools.partial(evolutional_dropout, KEY, scheme="odds")
    np.testing.assert_array_equal(wide, dropout(X, moments=found["drop:16"]))
    np.testing.assert_array_equal(narrow, dropout(2 * X[:, :4], moments=found["drop:4"]))
    jax.tree.map(np.testing.assert_array_equal, after, variables)
    assert empty == {"batch_stats": {}}
    with pytest.raises(ValueError, match="widths 16, 4"):
        model.apply(variables, X[:, :5])


def test_each_width_runs_its_own_average_from_ones():
    model = TwoWidths(Running)
    variables = model.init(KEY, X)
    found = layer_moments(model, variables, X)
    assert jax.tree.structure(store_moments({}, found)) == jax.tree.structure(variables)
    for start in (variables, {}):  # the second is a checkpoint from before `momentum`
        (_, _, last), after = model.apply(start, X, mutable="batch_stats")
        assert set(np.asarray(last / (3 * X)).round(4).ravel()) == {0, 2}
        moments = after["batch_stats"]["drop"]["moments"]
        np.testing.assert_allclose(moments["16"], 0.25 + 4.75 * SQUARES, 1e-5)
        np.testing.assert_allclose(moments["4"], 0.5 + 2 * SQUARES[:4], 1e-5)
    fixed = TwoWidths(functools.partial(Running, momentum=None))
    np.testing.assert_array_equal(fixed.apply(variables, X)[2], last)


def test_init_in_evaluation_mode_makes_the_average():
    variables = Running(0.5, deterministic=True).init(KEY, X)
    np.testing.assert_array_equal(variables["batch_stats"]["moments"], np.ones(16))


def test_running_moments_under_scan_and_remat():
    def stack(**axes):
        scan = nn.scan(nn.remat(Block), variable_axes=axes, split_rngs={"dropout": True}, length=2)
        return scan(Running)

    rngs, model = {"dropout": KEY}, stack(batch_stats=0, intermediates=0)
    variables = model.init(rngs, X, None)
    variables = store_moments(variables, layer_moments(model, variables, X, None, rngs=rngs))

    def loss(x):
        (_, y), after = model.apply(variables, x, None, rngs=rngs, mutable="batch_stats")
        return y.sum(), after["batch_stats"]["drop"]["moments"]

    _, moments = jax.jit(jax.grad(loss, has_aux=True))(3 * X)
    np.testing.assert_allclose(moments, [5 * SQUARES] * 2, 1e-5)
    with pytest.raises(ValueError, match="'batch_stats': 0"):
        stack().init(rngs, X, None)


def test_momentum_is_refused_where_a_second_call_cannot_be_told_apart():
    class Twice(nn.Module):
        @nn.compact
        def __call__(self, x):
            block = nn.remat(Block)(Running)
            return block(x), block(x)

    with pytest.raises(ValueError, match="fixed moments"):
        Twice().init({"dropout": KEY}, X)


def test_running_moments_that_cannot_be_updated_are_refused():
    layer, x, key = Running(0.5, deterministic=False), jnp.ones((4, 8)), jax.random.key(0)
    with pytest.raises(ValueError, match="mutable='batch_stats'"):
        layer.apply(layer.init(key, x), x, rngs={"dropout": key})


class Unnamed(nn.Module):
    layers: tuple

    @nn.compact
    def __call__(self, x):
        return [layer(0.5, deterministic=False)(x, rng=KEY) for layer in self.layers]


BEFORE_THE_SWAP = Unnamed((nn.Dropout, nn.Dropout))


@pytest.mark.parametrize("first", [nn.Dropout, EvolutionalDropout], ids=["one", "both"])
@pytest.mark.parametrize("second", [EvolutionalDropout, Running], ids=["fixed", "running"])
def test_moments_from_before_a_swap_are_refused(first, second):
    model, early = Unnamed((first, second)), layer_moments(BEFORE_THE_SWAP, {}, X)
    for variables in ({}, model.init(KEY, X)):
        with pytest.raises(ValueError, match="after the swap"):
            model.apply(store_moments(variables, early), X, mutable="batch_stats")


@pytest.mark.parametrize("name", [None, "Dropout_1"], ids=["measured again", "named"])
def test_either_remedy_brings_the_moments_to_the_swapped_layer(name):
    model = Unnamed((nn.Dropout, functools.partial(EvolutionalDropout, name=name)))
    found = layer_moments(BEFORE_THE_SWAP if name else model, {}, X[:, ::-1])
    _, y = model.apply(store_moments({}, found), X)
    np.testing.assert_allclose(y, evolutional_dropout(KEY, X, moments=SQUARES[::-1]), 1e-5)


def test_moments_of_a_transformed_standard_layer_give_a_warning():
    found = layer_moments(Unnamed((nn.remat(nn.Dropout),)), {}, X)
    with pytest.warns(UserWarning, match="CheckpointDropout_0 is a standard dropout"):
        store_moments({}, found)


class Unedited(nn.Module, kw_only=True):
    width: int

    def setup(self):
        self.shared, self.dense = nn.Dropout(0.1, broadcast_dims=(0,)), nn.Dense(self.width)
        scan = nn.scan(nn.remat(Block), split_rngs={"dropout": True}, length=2)
        self.stack, self.compiled = scan(nn.Dropout), nn.jit(Block)(nn.Dropout)

    def encode(self, x):
        return self.shared(self.shared(self.dense(x), False), False)

    @nn.compact_name_scope
    def scoped(self, x):
        return nn.Dropout(0.0)(x, True)

    def __call__(self, x):
        return self.encode(x), self.stack(x, None)[1], self.compiled(self.scoped(x))[1]


class Around(nn.Module):
    swap: object

    @nn.compact
    def __call__(self, x):
        return self.swap(Unedited(width=16))(x)


def outputs_and_variables(module, **keywords):
    rngs = {"params": KEY, "dropout": KEY}
    return jax.jit(lambda: module.init_with_output(rngs, X, **keywords))()


def test_the_standard_swap_keeps_the_variables_and_the_very_outputs():
    light = functools.partial(replace_dropouts, scheme="standard")
    found, expected = (outputs_and_variables(Around(swap)) for swap in (light, lambda same: same))
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_the_swap_reaches_every_layer_by_every_way_in():
    def add_rate(key, x, rate):
        return x + rate

    model = Unedited(width=16)
    _, variables = outputs_and_variables(model)  # so that nn.jit has seen it
    swapped = replace_dropouts(replace_dropouts(model, scheme="odds"), scheme=add_rate)
    encoded = X @ variables["params"]["dense"]["kernel"] + 0.2
    found = swapped.apply(variables, X, rngs={"dropout": KEY})
    for own, expected in zip(found, (encoded, [X + 0.5] * 2, X + 0.5), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-4)
    np.testing.assert_array_equal(
        swapped.bind(variables, rngs={"dropout": KEY}).encode(X), found[0]
    )
    by_method = swapped.apply(variables, X, rngs={"dropout": KEY}, method=Unedited.encode)
    np.testing.assert_array_equal(by_method, found[0])
    others = nnx.Not(nnx.PathContains("shared"))
    chosen = replace_dropouts(model, scheme=add_rate, layers=others, rate=0.25)
    found, _ = outputs_and_variables(chosen)
    assert (found[0] == 0).any()
    np.testing.assert_array_equal(found[2], X + 0.25)


def test_swapped_layers_keep_moments_under_their_own_names():
    moments = layer_moments(TwoWidths(nn.Dropout), {}, X[:, ::-1])
    options = {"scheme": "odds", "momentum": 0.5}
    swapped, variables = (
        replace_dropouts(TwoWidths(nn.Dropout), **options),
        store_moments({}, moments),
    )
    expected = TwoWidths(Running).apply(variables, X, mutable="batch_stats")
    jax.tree.map(np.testing.assert_array_equal, swapped.apply(variables, X, mutable=True), expected)
    fixed = replace_dropouts(TwoWidths(nn.Dropout), scheme="odds", moments=moments)
    np.testing.assert_array_equal(fixed.apply({}, X)[2], expected[0][2])


def test_a_low_rate_needs_its_scheme_named():
    layer = nn.Dropout(0.1, deterministic=False)
    both = r"(?s)odds.*multinomial|multinomial.*odds"
    with pytest.raises(ValueError, match=both):
        EvolutionalDropout(0.1)
    with pytest.raises(ValueError, match=both):
        replace_dropouts(layer).apply({}, X, rng=KEY)
    found = replace_dropouts(layer, scheme="multinomial").apply({}, X, rng=KEY)
    np.testing.assert_array_equal(found, evolutional_dropout(KEY, X, 0.1, scheme="multinomial"))
