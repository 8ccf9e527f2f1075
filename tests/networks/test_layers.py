"""Each layer's values and gradients against plain loops, in its CPU and accelerator forms."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from edropout.networks import Network, Table, _cpu, _layers
from edropout.networks._tables import AveragePool
from tests.networks import loops

# (side, size, stride): those of the tables, then exact fits, a long overlap and gaps.
POOLS = [(21, 2, 2), (7, 3, 3), (12, 3, 2), (3, 3, 2), (6, 4, 1), (7, 2, 3)]


def fourier_convolve(x, kernel, padding, operands=jnp.float32):
    return _cpu.fourier_convolve(x, kernel, padding, operands)


def patch_convolve(x, kernel, padding, operands=jnp.float32):
    return _cpu.patch_product(_layers.pad_map(x, padding), kernel, operands)


def average_pool(x, size, stride):
    table = Table(len(x), (AveragePool("pool", size, stride),))
    return Network(table, 1).apply({}, x.transpose(2, 0, 1, 3))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def run(layer, grad, x, *weights, dtype=jnp.float32):
    """The layer's output and its inputs' gradients, all NHWC and float64."""

    def on_images(x, *weights):
        return layer(x.transpose(1, 2, 0, 3), *weights).transpose(2, 0, 1, 3)

    @jax.jit
    def both(grad, *inputs):
        y, pull_back = jax.vjp(on_images, *inputs)
        return y, *pull_back(grad)

    results = both(*(array.astype(dtype) for array in (grad, x, *weights)))
    assert all(result.dtype == dtype for result in results)
    return [np.asarray(result, np.float64) for result in results]


def assert_matches(layer, reference, *inputs, dtype=jnp.float32, tolerance=1e-5):
    expected = reference(*inputs)
    grad = normal(*expected.shape, seed=1)
    y, *grads = run(layer, grad, *inputs, dtype=dtype)
    np.testing.assert_allclose(y, expected, rtol=0, atol=tolerance * abs(expected).max())

    for which, actual in enumerate(grads):

        def loss(value, which=which):
            return (grad * reference(*inputs[:which], value, *inputs[which + 1 :])).sum()

        for seed in (2, 3, 4):
            direction = normal(*actual.shape, seed=seed)
            assert (actual * direction).sum() == pytest.approx(
                loops.slope(loss, inputs[which], direction),
                abs=3 * tolerance * np.linalg.norm(actual),
            )


@pytest.mark.parametrize(
    ("method", "side", "size", "padding"),
    [
        (fourier_convolve, 11, 5, 0),
        (fourier_convolve, 8, 5, 2),
        (fourier_convolve, 6, 4, 0),
        (fourier_convolve, 3, 5, 2),
        (fourier_convolve, 2, 1, 1),
        (patch_convolve, 6, 4, 0),
        (patch_convolve, 8, 5, 2),
        (_layers.convolve, 8, 5, 2),
    ],
)
def test_convolution(method, side, size, padding):
    layer, reference = partial(method, padding=padding), partial(loops.conv, padding=padding)
    assert_matches(layer, reference, normal(2, side, side, 3), normal(size, size, 3, 4, seed=5))


@pytest.mark.parametrize("maps", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize(
    ("method", "reference", "positions"),
    [
        (fourier_convolve, loops.conv, ()),
        (patch_convolve, loops.conv, ()),
        (patch_convolve, loops.local, (6, 6)),
    ],
)
def test_products_in_bfloat16_lose_no_more_than_its_rounding(method, reference, positions, maps):
    layer = partial(method, padding=2, operands=jnp.bfloat16)
    inputs = normal(2, 6, 6, 8), normal(*positions, 5, 5, 8, 4, seed=5)
    assert_matches(layer, partial(reference, padding=2), *inputs, dtype=maps, tolerance=2**-7)


@pytest.mark.parametrize(("side", "size", "padding"), [(6, 3, 1), (5, 2, 0)])
@pytest.mark.parametrize(
    "method", [partial(_cpu.patch_product, operands=jnp.float32), _layers.connect_locally]
)
def test_local(method, side, size, padding):
    out = side + 2 * padding - size + 1
    assert_matches(
        lambda x, kernel: method(_layers.pad_map(x, padding), kernel),
        partial(loops.local, padding=padding),
        normal(2, side, side, 3),
        normal(out, out, size, size, 3, 4, seed=5),
    )


@pytest.mark.parametrize("channels", [1, 64])
@pytest.mark.parametrize("method", [_cpu.rnorm, _layers.rnorm])
def test_rnorm(method, channels):
    # As large as real activations; near 1 the layer is almost the identity.
    assert_matches(method, loops.rnorm, 100 * normal(2, 3, 3, channels))


@pytest.mark.parametrize(("side", "size", "stride"), POOLS)
def test_average_pool(side, size, stride):
    assert_matches(
        partial(average_pool, size=size, stride=stride),
        partial(loops.pool, size=size, stride=stride, reduce=np.mean),
        normal(2, side, side, 3),
    )


@pytest.mark.parametrize(("side", "size", "stride"), POOLS[:3])
def test_the_sums_of_an_accelerators_average_pool(side, size, stride):
    assert_matches(
        partial(_layers.sum_pool, size=size, stride=stride),
        partial(loops.pool, size=size, stride=stride, reduce=np.sum),
        normal(2, side, side, 3),
    )


@pytest.mark.parametrize(
    ("method", "side", "size", "stride", "dtype"),
    [
        *((_cpu.max_pool, *pool, jnp.float32) for pool in POOLS),
        (_cpu.max_pool, 12, 3, 2, jnp.bfloat16),
        *((_layers.max_pool, *pool, jnp.float32) for pool in POOLS[:3]),
    ],
)
def test_max_pool_with_ties(method, side, size, stride, dtype):
    rng = np.random.default_rng(0)
    # Few values make ties common, and negative ones expose padding with zeros.
    x = rng.integers(-6, 0, (3, side, side, 8)).astype(float)
    x[0] = -1
    expected = loops.pool(x, size, stride, np.max)
    grad = rng.integers(1, 9, expected.shape).astype(float)

    y, x_grad = run(partial(method, size=size, stride=stride), grad, x, dtype=dtype)

    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(x_grad, loops.max_pool_gradient(x, grad, size, stride))


def test_max_pool_keeps_a_nan_visible():
    x = np.zeros((4, 4, 1, 1))
    x[3, 3] = np.nan
    y = jax.jit(partial(_cpu.max_pool, size=2, stride=2))(x)
    np.testing.assert_array_equal(np.squeeze(y), [[0, 0], [0, np.nan]])
