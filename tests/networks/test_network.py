"""The module's options, and its behaviour on several devices and other platforms."""

import re
from collections import Counter, defaultdict
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from jax import export
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from edropout._errors import InputError
from edropout.networks import TABLES, Network, Table
from edropout.networks import _tables as rows

# Every kind of row, and both CPU convolutions, at a size that compiles quickly.
SMALL = Table(
    side=8,
    rows=(
        rows.Conv("conv1", filters=8, size=3, padding=1, std=1e-4),
        rows.MaxPool("pool1", size=3, stride=2),
        rows.BatchNorm("bn1"),
        rows.Activation(),
        rows.Rnorm("rnorm1"),
        rows.Conv("conv2", filters=8, size=3, padding=1),
        rows.Dropout(),
        rows.AveragePool("pool2", size=3, stride=2),
        rows.Local("local3", filters=8, size=3, padding=1, std=0.04),
        rows.Dense("fc1"),
    ),
)
IMAGES = np.random.default_rng(0).normal(0, 64, (8, 8, 8, 3)).astype(np.float32)
KEY = jax.random.key(0)


def small(**options):
    return Network(SMALL, 10, **{"initializer": "he", "batch_norm": True} | options)


@pytest.fixture(scope="module")
def variables():
    return jax.jit(small().init)(KEY, IMAGES)


def gradients(network, variables, images):
    def loss(params):
        logits, state = network.apply(
            variables | {"params": params}, images, train=True, mutable=["batch_stats"]
        )
        return -jax.nn.log_softmax(logits)[:, 0].mean(), state

    return jax.grad(loss, has_aux=True)(variables["params"])


@pytest.fixture(scope="module")
def on_one_device(variables):
    return jax.jit(partial(gradients, small()))(variables, IMAGES)


def assert_close(actual, expected, tolerance=1e-4):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert a.dtype == b.dtype
        assert np.linalg.norm(np.asarray(a) - np.asarray(b)) <= tolerance * np.linalg.norm(b)


def test_a_sharded_batch_matches_one_device_and_is_never_gathered(variables, on_one_device):
    mesh = Mesh(jax.devices(), ("batch",))
    images = jax.device_put(IMAGES, NamedSharding(mesh, PartitionSpec("batch")))
    compiled = jax.jit(partial(gradients, small())).lower(variables, images).compile()
    assert_close(compiled(variables, images), on_one_device)
    assert "all-reduce" in compiled.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())


def test_pmap_matches_one_device(variables, on_one_device):
    @partial(jax.pmap, axis_name="batch")
    def pooled(images):
        grads, state = gradients(small(axis_name="batch"), variables, images)
        return jax.lax.pmean(grads, "batch"), state

    result = pooled(IMAGES.reshape(4, 2, 8, 8, 3))
    assert_close(jax.tree.map(lambda leaf: np.asarray(leaf)[3], result), on_one_device)


def test_shard_map_matches_one_device(variables, on_one_device):
    def pooled(variables, images):
        grads, state = gradients(small(axis_name="batch"), variables, images)
        return jax.tree.map(lambda total: total / 4, grads), state

    specs = {"in_specs": (PartitionSpec(), PartitionSpec("batch")), "out_specs": PartitionSpec()}
    sharded = jax.shard_map(pooled, mesh=Mesh(jax.devices(), ("batch",)), **specs)
    assert_close(jax.jit(sharded)(variables, IMAGES), on_one_device)


def test_bfloat16_gives_float32_logits_and_gradients(variables, on_one_device):
    network = small(dtype=jnp.bfloat16)
    assert jax.eval_shape(network.apply, variables, IMAGES).dtype == jnp.float32
    assert_close(jax.jit(partial(gradients, network))(variables, IMAGES), on_one_device, 0.15)


def operations(network, platform):
    """The lines of a lowered gradient, by operation."""
    images = jax.ShapeDtypeStruct((8, network.table.side, network.table.side, 3), jnp.float32)
    variables = jax.eval_shape(network.init, KEY, images)

    def loss(params, variables, images):
        logits, _ = network.apply(variables | {"params": params}, images, train=True, mutable=True)
        return logits.sum()

    exported = export.export(jax.jit(jax.grad(loss)), platforms=[platform])
    found = defaultdict(list)
    for line in exported(variables["params"], variables, images).mlir_module().splitlines():
        if operation := re.search(r"stablehlo\.(\w+)", line):
            found[operation[1]].append(line)
    return found


@pytest.mark.parametrize(
    ("name", "platform", "dtype"),
    [
        ("cifar100", "tpu", jnp.float32),
        ("cifar100", "cuda", jnp.bfloat16),
        ("batchnorm", "cuda", jnp.float32),
        ("batchnorm", "tpu", jnp.bfloat16),
    ],
)
def test_accelerators_get_their_own_operations_in_the_dtypes_precision(name, platform, dtype):
    table = TABLES[name]
    found = operations(Network(table, 10, batch_norm=table.has_batch_norm, dtype=dtype), platform)
    count = Counter(type(row) for row in table.rows)
    # Each has a forward pass and two gradients, but the images need no gradient.
    assert len(found["convolution"]) == 3 * count[rows.Conv] - 1
    assert len(found["select_and_scatter"]) == count[rows.MaxPool]  # XLA's own pooling gradient
    assert not found.keys() & {"gather", "scatter", "while", "dynamic_slice"}
    products = found["convolution"] + found["dot_general"]
    assert {"HIGHEST" in line for line in products} == {dtype == jnp.float32}


def test_the_cpu_gets_its_own_operations():
    found = operations(small(), "cpu")
    assert {"gather", "while"} <= found.keys()
    assert not found.keys() & {"convolution", "select_and_scatter", "scatter"}


def test_dropout_acts_only_in_training_and_restores_the_map(variables):
    @partial(jax.jit, static_argnums=(0, 1))
    def logits(rate, train):
        network = small(dropout=None if rate is None else partial(nn.Dropout, rate))
        return network.apply(variables, IMAGES, train=train, rngs={"dropout": KEY}, mutable=True)[0]

    np.testing.assert_allclose(logits(0.5, False), logits(None, False), rtol=1e-4, atol=1e-5)
    plain = logits(None, True)
    assert abs(logits(0.5, True) - plain).max() > 0.1 * abs(plain).max()


def test_batch_norm_has_no_weights_and_a_momentum_of_nine_tenths(variables):
    assert "bn1" not in variables["params"]
    assert list(variables["params"]["conv1"]) == ["kernel"]
    network = Network(Table(8, (rows.BatchNorm("bn1"),)), 10, batch_norm=True)
    start = {"batch_stats": {"bn1": {"mean": np.zeros(3), "var": np.ones(3)}}}
    _, state = jax.jit(partial(network.apply, train=True, mutable=True))(start, IMAGES)
    stats = state["batch_stats"]["bn1"]
    np.testing.assert_allclose(stats["mean"], 0.1 * IMAGES.mean((0, 1, 2)), atol=1e-4)
    np.testing.assert_allclose(stats["var"], 0.9 + 0.1 * IMAGES.var((0, 1, 2)), rtol=1e-4)


@pytest.mark.parametrize(
    ("initializer", "deviations"),
    [
        ("gaussian", {"conv1": 1e-4, "conv2": 0.01, "local3": 0.04, "fc1": 0.01}),
        ("he", {"conv1": (2 / 27) ** 0.5, "conv2": 1 / 6, "local3": 1 / 6, "fc1": 0.01}),
    ],
)
def test_initial_weights(initializer, deviations):
    network = small(initializer=initializer, batch_norm=False)
    params = jax.jit(network.init)(KEY, IMAGES)["params"]
    actual = {name: np.asarray(layer["kernel"]).std() for name, layer in params.items()}
    assert actual == pytest.approx(deviations, rel=0.15)
    assert not any(np.asarray(layer["bias"]).any() for layer in params.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initializer": "xavier"}, "'gaussian' or 'he', not 'xavier'"),
        ({"activation": "tanh"}, "'relu' or 'sigmoid', not 'tanh'"),
        ({"batch_norm": True}, "no batch-norm layers.*'batchnorm'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Network(TABLES["mnist"], 10, **options)


@pytest.mark.parametrize("shape", [(2, 28, 28, 1), (2, 1, 24, 24), (24, 24, 1), (2, 24, 24)])
def test_images_of_another_shape_are_refused(shape):
    with pytest.raises(InputError, match=r"\(batch, 24, 24, channels\)"):
        Network(TABLES["mnist"], 10).init(KEY, np.zeros(shape))
