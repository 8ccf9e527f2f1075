"""What a swap promises, in Linen and NNX alike."""

import functools
import pickle
import subprocess
import sys
import warnings

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import edropout
from edropout._arms import GENERAL_ARMS, ArmDropout, _OwnNoise
from edropout._core import are_attention_weights
from edropout.linen import layer_moments, replace_dropouts
from tests.oracles import batch

KEY, X = jax.random.key(0), jnp.asarray(batch(8, 16))
KEYS = {"dropout": KEY}
CAUSAL = np.broadcast_to(np.tri(16) / np.arange(1, 17)[:, None], (2, 16, 16)).astype("float32")


def add_rate(key, x, rate):
    return x + rate


class Block(nn.Module):
    shared: tuple = ()

    @nn.compact
    def __call__(self, x):
        return nn.Dropout(0.5, self.shared, deterministic=False, name="drop")(x, rng=KEY)


JitBlock = nn.jit(Block)


class Net(nn.Module):
    block: type = Block
    shared: tuple = ()

    def setup(self):
        self.encoder, self.decoder = self.block(self.shared), self.block(self.shared)
        self.encode = functools.partial(self.encoder)

    def __call__(self, x):
        return self.encoder(x), self.decoder(x)

    def get_encoder(self):
        return self.encoder


class NnxBlock(nnx.Module):
    def __init__(self, shared):
        self.drop = nnx.Dropout(0.5, broadcast_dims=shared)


class NnxNet(nnx.Module):
    def __init__(self, shared=()):
        self.encoder, self.decoder = NnxBlock(shared), NnxBlock(shared)

    def __call__(self, x):
        return self.encoder.drop(x, rngs=KEY), self.decoder.drop(x, rngs=KEY)


@pytest.fixture(params=["linen", "nnx"])
def outputs(request):
    """The encoder's and the decoder's, after these swaps."""

    def run(*swaps, x=X, shared=()):
        is_linen = request.param == "linen"
        model = Net(shared=shared) if is_linen else NnxNet(shared)
        for swap in swaps:
            model = getattr(edropout, request.param).replace_dropouts(model, **swap)
        return model.apply({}, x) if is_linen else model(x)

    return run


def with_first_row(value):
    return jnp.asarray(CAUSAL).at[0, 0].set(jnp.asarray(value))


def test_attention_weights_are_told_from_features():
    weights = CAUSAL, jnp.bfloat16(CAUSAL), with_first_row(0.0), with_first_row(np.nan)
    signed = with_first_row([2.0, -1.0, *[0.0] * 14])
    features = CAUSAL[0], 0 * CAUSAL, with_first_row(0.5), signed, np.int32(CAUSAL), CAUSAL[:0]
    assert all(map(are_attention_weights, weights))
    assert not any(map(are_attention_weights, features))
    assert jax.vmap(are_attention_weights)(CAUSAL).all()


@pytest.mark.parametrize("scheme", ["odds", "multinomial"])
def test_one_layer_weighs_features_and_not_attention_weights(outputs, scheme):
    for x, smoothing in ((CAUSAL, 1.0), (3 * CAUSAL, 0.0)):
        expected = edropout.evolutional_dropout(KEY, x, scheme=scheme, smoothing=smoothing)
        found, _ = outputs({"scheme": scheme}, {"smoothing": 0.0}, x=x)
        np.testing.assert_allclose(found, expected, 1e-6)


def test_a_layer_written_by_hand_weighs_attention_until_a_swap_names_its_scheme():
    for swap, smoothing in (({"rate": 0.5}, 0.0), ({"scheme": "odds"}, 1.0)):
        expected = edropout.evolutional_dropout(KEY, CAUSAL, scheme="odds", smoothing=smoothing)
        layer = replace_dropouts(edropout.linen.EvolutionalDropout(0.1, scheme="odds"), rate=0.5)
        found = replace_dropouts(layer, **swap).apply({}, CAUSAL, False, KEY)
        np.testing.assert_allclose(found, expected, 1e-6)
        layer = edropout.nnx.EvolutionalDropout(0.5, scheme="odds")
        found = edropout.nnx.replace_dropouts(layer, **swap)(CAUSAL, rngs=KEY)
        np.testing.assert_allclose(found, expected, 1e-6)


def test_equal_swaps_are_equal_and_pickle():
    def swap(**changes):
        moments = {"encoder/drop": np.arange(16.0)}
        named = {"scheme": "odds", "layers": nnx.PathContains("encoder"), "moments": moments}
        return replace_dropouts(Net(), **named | changes)

    reopened = pickle.loads(pickle.dumps(swap()))
    assert len({swap(), swap(), reopened}) == 1
    np.testing.assert_array_equal(reopened.apply({}, X), swap().apply({}, X))
    others = swap(rate=0.4), swap(moments={"encoder/drop": np.ones(16)}), swap().clone(shared=(0,))
    assert all(other != swap() for other in (*others, Net()))
    assert hash(swap(feature_axes=-1)) != hash(swap(feature_axes=-2))
    first, second = (edropout.nnx.replace_dropouts(NnxNet(), scheme="odds") for _ in range(2))
    assert nnx.graphdef(first) == nnx.graphdef(pickle.loads(pickle.dumps(second)))


def test_an_equal_swap_traces_nothing_again():
    traces = []
    helper = jax.jit(lambda x: traces.append("helper") or x)

    def noise(key, x, rate):
        traces.append("noise")
        return helper(x)

    helper(X)
    for _ in range(3):
        replace_dropouts(Net(JitBlock), scheme=noise).apply({}, X)
    assert traces == ["helper", "noise"]


@pytest.mark.parametrize("model", [Net(JitBlock), JitBlock()], ids=["parts", "whole"])
def test_nn_jit_keeps_swaps_apart(model):
    before = model.apply({}, X)
    for shift in range(3):  # a freed function's address is likely to be used again
        swapped = replace_dropouts(model, scheme=lambda key, x, rate, shift=shift: x + shift)
        np.testing.assert_array_equal(jax.tree.leaves(swapped.apply({}, X))[0], X + shift)
    np.testing.assert_array_equal(model.apply({}, X), before)


def test_a_traced_rate_leaks_no_tracer_and_is_never_stale():
    def run(block, rate):
        linen = replace_dropouts(Net(block), scheme=add_rate, rate=rate).apply({}, X)
        return linen, edropout.nnx.replace_dropouts(NnxNet(), scheme=add_rate, rate=rate)(X)

    with jax.checking_leaks():
        found = jax.jit(functools.partial(run, Block))(0.25)
    np.testing.assert_allclose(found, [[X + 0.25] * 2] * 2)
    for rate in (0.25, 0.5):
        found = jax.jit(functools.partial(run, JitBlock))(rate)
        np.testing.assert_allclose(found, [[X + rate] * 2] * 2)


def test_the_import_and_a_swap_leave_jax_alone_and_need_no_nnx():
    program = """
import sys
sys.modules["flax.nnx"] = None
import flax.linen as nn, jax, jax.extend.random, numpy as np
del jax.extend.random.define_prng_impl
traces, key = [], jax.random.key(0)
unrelated = jax.jit(lambda x: traces.append(x))
unrelated(1)
import edropout.linen, edropout._arms, edropout._function_modules
jax.eval_shape(lambda: edropout.sample_mask(key, np.ones(4), 2))
model = nn.Sequential([nn.Dropout(0.5, (), True)])
model = edropout.linen.replace_dropouts(model, layers="layers_0")
assert list(edropout.linen.layer_moments(model, {}, np.ones((1, 2)))) == ["layers_0"]
unrelated(1)
assert len(traces) == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)


class Parent(nn.Module):
    backbone: nn.Module
    call: object

    @nn.compact
    def __call__(self, x):
        return self.call(self, x)


WAYS_IN = {
    "a function from setup": lambda self, x: self.backbone.encode(x),
    "a getter": lambda self, x: self.backbone.get_encoder()(x),
    "the plain class's method": lambda self, x: Block.__call__(self.backbone.encoder, x),
    "a transform": lambda self, x: nn.remat(Net.__call__)(self.backbone, x)[0],
    "a transform's argument": lambda self, x: nn.remat(lambda _, part, x: part(x))(
        self, self.backbone.encoder, x
    ),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_swap_holds_inside_a_parent(way):
    swapped = replace_dropouts(Net(), scheme=add_rate, layers=lambda path, _: path[0] == "encoder")
    np.testing.assert_array_equal(Parent(swapped, WAYS_IN[way]).apply({}, X), X + 0.5)


def test_a_swap_holds_under_nn_apply_and_for_a_field_that_is_taken_out():
    block = replace_dropouts(Block(), scheme=add_rate)
    np.testing.assert_array_equal(nn.apply(Block.__call__, block)({}, X), X + 0.5)
    both = replace_dropouts(nn.Sequential([Block(), Block()]), scheme=add_rate, layers="layers_1")
    np.testing.assert_array_equal(both.layers[0].apply({}, X), Block().apply({}, X))
    np.testing.assert_array_equal(both.layers[1].apply({}, X), X + 0.5)


def test_a_shared_part_is_swapped_only_within_the_swapped_module():
    shared = nn.Sequential([nn.Dense(16), Block()])
    swapped = replace_dropouts(nn.Sequential([shared]), scheme=add_rate)
    model = Parent((swapped, shared), lambda self, x: [each(x) for each in self.backbone])
    (inside, outside), variables = model.init_with_output(KEY, X)
    kernel = jax.tree.leaves(variables)[-1]
    assert len(jax.tree.leaves(variables)) == 2
    np.testing.assert_allclose(inside, X @ kernel + 0.5, 1e-5)
    np.testing.assert_allclose(outside, Block().apply({}, X @ kernel), 1e-5)


def test_layer_moments_follow_the_swap_and_reach_into_nn_jit():
    model = Net(JitBlock)
    model.apply({}, X, mutable=True)
    found = layer_moments(replace_dropouts(model, layers="encoder", feature_axes=0), {}, X)
    assert {path: each.shape for path, each in found.items()} == {
        "encoder/drop": (8,),
        "decoder/drop": (16,),
    }


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (None, [True, True]),
        ("drop", [True, True]),
        ("encoder", [True, False]),
        (["decoder/drop"], [False, True]),
        (nnx.Not(nnx.PathContains("encoder")), [False, True]),
    ],
)
def test_filters(outputs, layers, expected):
    found = outputs({"scheme": add_rate, "layers": layers})
    assert [np.array_equal(each, X + 0.5) for each in found] == expected


@pytest.mark.parametrize("layers", [nnx.Not("encoder"), nnx.All(nnx.Any("drop")), 0, False, {}])
def test_a_filter_that_cannot_be_what_was_meant_is_refused(outputs, layers):
    with pytest.raises(TypeError, match="layers cannot hold"):
        outputs({"layers": layers})


@pytest.mark.parametrize("layers", ["enc", nnx.PathContains("enc"), [], ["decoder", "enc"], Block])
def test_a_swap_that_misses_lists_the_paths(outputs, layers):
    with pytest.warns(UserWarning, match="reached no layer") as caught:
        outputs({"scheme": add_rate, "layers": layers})
    assert all(path in str(caught[0].message) for path in ("encoder/drop", "decoder/drop"))


def test_linen_warns_of_a_model_without_layers_and_not_of_one_that_nn_jit_has_seen():
    with pytest.warns(UserWarning, match="nothing was replaced"):
        replace_dropouts(nn.Sequential([nn.relu])).init(KEY, X)
    with warnings.catch_warnings(action="error"):
        for _ in range(2):
            replace_dropouts(Net(JitBlock), scheme=add_rate).apply({}, X, rngs=KEYS)


def test_a_mistyped_keyword_is_refused(outputs):
    with pytest.raises(TypeError, match="no keyword 'layer'"):
        outputs({"scheme": "standard", "layer": "encoder"})


def own_noise(key, x, rate):
    return x + jax.random.normal(key, x.shape)


@pytest.mark.parametrize("method", [own_noise, GENERAL_ARMS["gaussian"]], ids=["own", "gaussian"])
def test_noise_is_shared_along_broadcast_dims(outputs, method):
    arm, x, shared = ArmDropout(method, 0.5), jnp.ones((2, 3, 4, 5)), (1, -2)
    found, _ = outputs(arm.replacement(), x=x, shared=shared)
    np.testing.assert_allclose(found, x + jax.random.normal(KEY, (2, 1, 1, 5)), 1e-6)
    np.testing.assert_array_equal(arm(KEY, x, broadcast_dims=shared), found)


def test_a_noise_function_is_given_where_if_it_asks():
    def count(key, x, rate, where):
        return x + where.sum()

    x, where = jnp.zeros((2, 3)), jnp.array([[True, False, True]])
    layer = replace_dropouts(nn.Dropout(0.5, (0,)), scheme=count)
    for run in (functools.partial(ArmDropout(count, 0.5), KEY), layer.bind({}, rngs=KEYS)):
        keywords = {"deterministic": False} if isinstance(run, nn.Module) else {}
        np.testing.assert_array_equal(run(x, where=where, **keywords), [[2, 0, 2]] * 2)


def test_a_pickled_layer_with_a_users_noise_opens():
    layer = edropout.nnx.Dropout(0.5)
    layer.noise = _OwnNoise()
    layer.noise.function = add_rate
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(layer))(X, rngs=KEY), X + 0.5)
