"""What works with Flax's Dropout works with ours."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import export
from jax.experimental import checkify
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import edropout
from edropout.linen import EvolutionalDropout
from tests.oracles import SAMPLERS, SCHEMES, batch

KEY = jax.random.key(0)
X = batch(4, 8) * (np.arange(8) != 2)


def apply(name, key, x, rate=0.5, **options):
    evolutional = functools.partial(EvolutionalDropout, scheme=name)
    make = edropout.linen.Dropout if name == "standard" else evolutional
    return make(rate, deterministic=False, **options).apply({}, x, rng=key)


@pytest.fixture(params=["standard", *SCHEMES])
def layer(request):
    return functools.partial(apply, request.param)


@pytest.fixture(params=["standard", "odds"])
def any_layer(request):
    """For what the schemes share."""
    return functools.partial(apply, request.param)


@pytest.mark.parametrize("kind", [edropout.linen.Dropout, EvolutionalDropout])
def test_a_mask_over_tokens_never_passes_for_one_over_features(kind):
    with pytest.raises(ValueError, match=r"where=mask\[..., None\]"):
        kind(0.5).apply({}, jnp.ones((4, 4, 4)), False, KEY, where=np.eye(4, dtype=bool))


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float4_e2m1fn])
def test_narrow_floats(any_layer, dtype):
    y = any_layer(KEY, jnp.ones((4, 8), dtype))
    assert y.dtype == dtype
    assert set(np.asarray(y, float).ravel()) == {0, 2}


def test_complex_numbers_are_weighed_by_their_size(any_layer):
    z = jnp.asarray(X * np.exp(1j * batch(4, 8, seed=1)))
    mask = jax.grad(lambda x: any_layer(KEY, x).sum())(jnp.asarray(X))
    with jax.numpy_dtype_promotion("strict"):
        y, pullback = jax.vjp(functools.partial(any_layer, KEY), z)
    assert y.dtype == jnp.complex64
    np.testing.assert_allclose(y, z * mask, 1e-5)
    np.testing.assert_allclose(pullback(jnp.ones_like(y))[0], mask, 1e-5)
    np.testing.assert_allclose(edropout.second_moments(z), (X**2).mean(0), 1e-5)


def test_a_scalar_gets_standard_dropout(any_layer):
    y = jax.vmap(any_layer)(jax.random.split(KEY, 50), jnp.ones(50))
    assert set(y.tolist()) == {0, 2}


@pytest.mark.parametrize("shape", [(3,), (4, 0), (0, 4), (2, 1, 2, 1, 2, 3)])
def test_any_rank_and_empty_arrays(any_layer, shape):
    y = any_layer(KEY, np.ones(shape))
    assert y.shape == shape
    assert set(np.asarray(y).ravel()) <= {0, 2}


@pytest.mark.parametrize("dims", [[0], (0, -2), range(1), {0}, np.array([0])])
def test_any_spelling_of_broadcast_dims(any_layer, dims):
    y = any_layer(KEY, np.ones((4, 8)), broadcast_dims=dims)
    assert (y == y[:1]).all()


def test_any_spelling_of_the_rate(any_layer):
    for rate in (np.float64(0.5), np.float32(0.5), jnp.array(0.5)):
        np.testing.assert_array_equal(any_layer(KEY, X, rate), any_layer(KEY, X))
    integers = np.arange(3)
    assert any_layer(KEY, integers, False) is integers
    assert any_layer(KEY, integers, 1).tolist() == [0, 0, 0]


@pytest.mark.parametrize("module", [edropout.linen.Dropout, EvolutionalDropout])
def test_the_rate_is_unread_in_evaluation(module):
    assert module(None, deterministic=True).apply({}, X) is X


@contextlib.contextmanager
def every_debugging_flag():
    with (
        jax.debug_nans(),
        jax.debug_infs(),
        jax.debug_key_reuse(),
        jax.enable_checks(),
        jax.checking_leaks(),
    ):
        yield


def step(layer, key, x):
    y, pullback = jax.vjp(functools.partial(layer, key), x)
    return y, pullback(x)[0]


@pytest.mark.parametrize("name", ["standard", *SAMPLERS])
def test_debugging_flags(name):
    with every_debugging_flag():
        layer = functools.partial(apply, name)
        y, gradient = jax.jit(functools.partial(step, layer))(jax.random.key(0), X)
    np.testing.assert_allclose(gradient, y, 1e-5)


def test_no_single_operation_makes_nan_or_infinity(layer):
    expected = layer(KEY, X)
    with jax.disable_jit(), jax.debug_nans(), jax.debug_infs():
        np.testing.assert_allclose(layer(KEY, X), expected, 1e-5)
        np.testing.assert_array_equal(layer(KEY, 0 * X), 0)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_other_functions_under_debug_nans(scheme):
    with jax.debug_nans(), jax.debug_infs():
        moments = edropout.update_moments(edropout.second_moments(X), X)
        probs = edropout.optimal_probabilities(moments, weights=X[0])
        assert edropout.sample_mask(KEY, probs, 4, scheme=scheme)[2] == 0
        assert edropout.theory.noise(moments, 0.5, scheme=scheme) > 1
        assert edropout.theory.noise(moments, 0, scheme=scheme) == 1
        assert edropout.theory.regularizer(X[0], X, probs, 4) > 0


def test_checkify(layer):
    checked = jax.jit(checkify.checkify(layer, checkify.all_checks))
    for x in (0 * X, X):
        error, y = checked(KEY, x)
        assert error.get() is None
    np.testing.assert_allclose(y, layer(KEY, X), 1e-5)


def test_second_derivatives(any_layer):
    mask = jax.grad(lambda x: any_layer(KEY, x).sum())(X)
    hessian = jax.jit(jax.hessian(lambda x: (any_layer(KEY, x) ** 2).sum() / 2))(X)
    np.testing.assert_allclose(hessian.reshape(32, 32), np.diag(mask.ravel() ** 2), 1e-5)


def export_with(function, shape, **options):
    x = jax.ShapeDtypeStruct(export.symbolic_shape(shape), jnp.float32)
    return export.export(jax.jit(function), **options)(KEY, x)


@pytest.mark.parametrize("name", ["standard", *SAMPLERS])
def test_export_with_a_symbolic_batch(name):
    layer = functools.partial(apply, name)
    both = functools.partial(step, layer)
    exported = export_with(both, "batch, length, 8", platforms=["cpu", "tpu", "cuda"])
    for output in exported.call(KEY, X.reshape(2, 2, 8)):
        np.testing.assert_allclose(output.reshape(4, 8), layer(KEY, X), 1e-5)


@pytest.mark.parametrize("name", ["standard", "bernoulli", "odds"])
def test_export_with_symbolic_features(name):
    layer = functools.partial(apply, name)
    np.testing.assert_allclose(export_with(layer, "n, d").call(KEY, X), layer(KEY, X), 1e-5)


def test_the_papers_scheme_refuses_symbolic_features():
    with pytest.raises(ValueError, match="Fix the size of the feature axes"):
        export_with(edropout.evolutional_dropout, "n, d")


def test_the_other_functions_export_with_a_symbolic_batch():
    def composed(key, x):
        moments = edropout.update_moments(edropout.second_moments(x, where=x[:1] > -9), x)
        return edropout.sample_mask(key, moments, 4, x.shape[:1], scheme="odds")

    np.testing.assert_allclose(
        export_with(composed, "n, 8").call(KEY, X), jax.jit(composed)(KEY, X), 1e-5
    )


@pytest.mark.parametrize("dims", [(), (0,), (1,)])
def test_the_output_keeps_an_explicit_sharding(dims):
    with jax.set_mesh(jax.make_mesh((2, 2), ("X", "Y"), axis_types=(AxisType.Explicit,) * 2)):
        x = jax.device_put(X, P("X", "Y"))
        layer = edropout.nnx.EvolutionalDropout(0.5, broadcast_dims=dims, scheme="odds")
        traced = jax.make_jaxpr(lambda x: layer(x, rngs=nnx.Rngs(0)))(x)
        assert traced.out_avals == [jax.typeof(x)]
