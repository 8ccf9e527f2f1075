"""Each table on JAX's default device against the CPU. Only `make check-device` runs these."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from edropout.networks import TABLES, Network
from tests.data.samples import learnable
from tests.test_accelerators import run_as

BATCH, CLASSES = 16, 10
# Of the loss, and of each layer's gradient. Rounding also changes which unit wins a pooling, and
# which ReLUs are on. The networks ask for true float32, so TF32 gets no allowance.
TOLERANCES = {"float32": (1e-4, 0.01), "bfloat16": (0.01, 0.25)}


def network(name, dtype):
    table = TABLES[name]
    options = {"initializer": "he", "batch_norm": table.has_batch_norm, "dtype": jnp.dtype(dtype)}
    return Network(table, CLASSES, **options)


def loss_and_gradient(network, variables, images, labels):
    def loss(params):
        logits, _ = network.apply(variables | {"params": params}, images, train=True, mutable=True)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    return jax.value_and_grad(loss)(variables["params"])


@functools.cache
def on_the_cpu(name):
    side, exact = TABLES[name].side, network(name, "float32")
    (pixels, labels), _ = learnable(BATCH, 0, (side, side, 3), classes=2)
    images = pixels - np.float32(128)
    with jax.default_device(jax.devices("cpu")[0]):
        variables = jax.device_get(jax.jit(exact.init)(jax.random.key(0), images))
        results = jax.jit(functools.partial(loss_and_gradient, exact))(variables, images, labels)
    assert {device.platform for device in results[0].devices()} == {"cpu"}
    return (variables, images, labels), jax.device_get(results)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", TABLES)
def test_the_loss_and_the_gradient_are_the_cpus(name, dtype):
    arguments, (expected_loss, expected) = on_the_cpu(name)
    step = functools.partial(loss_and_gradient, network(name, dtype))
    if jax.default_backend() == "cpu":  # it runs a GPU's forms, which are another program
        loss, gradient = run_as("cuda", step, *arguments)
    else:
        loss, gradient = jax.jit(step)(*arguments)

    def error(actual, exact):
        return float(np.linalg.norm(np.asarray(actual) - exact) / np.linalg.norm(exact))

    errors = jax.tree.map(error, gradient, expected)
    assert float(loss) == pytest.approx(expected_loss, TOLERANCES[dtype][0])
    assert np.max(jax.tree.leaves(errors)) < TOLERANCES[dtype][1], errors
