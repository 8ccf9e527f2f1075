import itertools
from collections import Counter

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from edropout import linen, nnx, sample_counts, sample_mask, theory
from edropout._core import _multinomial, _sampling, _threefry
from tests.oracles import SAMPLERS, SCHEMES, assert_follows, assert_mean, expected_counts

KEY = jax.random.key(0)


def as_on_a_tpu(key, probs, k, shape):
    shares = _multinomial.share_tickets(probs / probs.sum())
    return _multinomial.count_by_sorting(shares, jax.random.bits(key, (*shape, k)) >> 1)


@pytest.mark.parametrize(
    "sample",
    [sample_counts, jax.jit(as_on_a_tpu, static_argnums=(2, 3))],
    ids=["alias", "sorting"],
)
def test_joint_law_is_multinomial(sample):
    k, probs = 7, np.array([0.5, 0.05, 0.0, 0.3, 0.15])
    seen = Counter(map(tuple, np.asarray(sample(KEY, 7 * probs, k, (50_000,))).tolist()))
    outcomes = [m for m in itertools.product(range(k + 1), repeat=5) if sum(m) == k and not m[2]]
    assert set(seen) <= set(outcomes)
    assert_follows([seen[m] for m in outcomes], stats.multinomial(k, probs).pmf(outcomes))


@pytest.mark.parametrize("scheme", ["bernoulli", "odds"])
def test_joint_law_is_independent_bernoulli(scheme):
    probs = np.array([0.7, 0.05, 0.0, 0.15, 0.1])
    keep = expected_counts(scheme, probs, 2.5)
    counts = sample_counts(KEY, probs, 2.5, (50_000,), scheme=scheme)
    seen = Counter(map(tuple, np.asarray(counts).tolist()))
    outcomes = list(itertools.product((0, 1), repeat=5))
    assert_follows([seen[m] for m in outcomes], stats.bernoulli(keep).pmf(outcomes).prod(1))


def test_examples_are_independent():
    counts = np.asarray(sample_counts(KEY, np.ones(2), 1, (20_000, 2)))[..., 0]
    assert_follows(np.bincount(2 * counts[:, 0] + counts[:, 1]), np.ones(4))


@pytest.mark.parametrize("scheme", SAMPLERS)
def test_mask_is_the_counts_over_their_mean(scheme):
    probs = np.array([[0.6, 0.0], [0.1, 0.3]])
    counts = np.asarray(sample_counts(KEY, probs, 2, (100, 300), scheme=scheme))
    mask = sample_mask(KEY, probs, 2, (100, 300), scheme=scheme)
    assert (mask.shape, mask.dtype, counts.dtype) == ((100, 300, 2, 2), np.float32, np.int32)
    np.testing.assert_allclose(np.asarray(mask) * expected_counts(scheme, probs, 2), counts, 1e-5)
    assert_mean(mask.reshape(-1, 2, 2), probs > 0)


def test_bernoulli_keeps_all_when_few_are_live():
    mask = sample_mask(KEY, np.array([1e-20, 0, 5, 0]), 2, (50,), scheme="bernoulli")
    np.testing.assert_array_equal(mask, np.tile([1, 0, 1, 0], (50, 1)))


def test_bernoulli_takes_a_traced_k():
    def kept(k):
        return sample_counts(KEY, jnp.arange(1.0, 21), k, (4000,), scheme="bernoulli").sum(1)

    assert_mean(jax.vmap(kept, out_axes=1)(jnp.array([0.5, 7.3, 19])), [0.5, 7.3, 19])


@pytest.mark.parametrize("k", [2**16 - 1, 2**16, 2**24])
def test_many_draws_do_not_overflow(k):
    assert sample_counts(KEY, np.array([0.0, 1.0]), k).tolist() == [0, k]


def test_law_holds_at_the_size_of_news20():
    probs = np.random.default_rng(0).lognormal(0, 2, 1_355_191) * (np.arange(1_355_191) % 7 > 0)
    counts = np.asarray(sample_counts(KEY, probs, 677_595, (2,)))
    assert counts.sum(1).tolist() == [677_595] * 2
    assert not counts[:, ::7].any()
    order, bins = np.argsort(probs), np.arange(0, probs.size, 5000)
    assert_follows(np.add.reduceat(counts.sum(0)[order], bins), np.add.reduceat(probs[order], bins))


def test_sorting_gives_each_feature_its_run_of_tickets():
    shares = jnp.array([0, 3, 0, 2**31 - 4, 1, 0], jnp.uint32)
    tickets = jnp.array([0, 2, 3, 2**31 - 2, 2**31 - 1], jnp.uint32)
    assert jax.jit(_multinomial.count_by_sorting)(shares, tickets).tolist() == [0, 2, 0, 2, 1, 0]


@pytest.mark.parametrize("size", [1, 64, 1153])
def test_sorting_matches_numpy(size):
    shares = jax.jit(_multinomial.share_tickets)(
        jnp.array(np.random.default_rng(0).dirichlet(np.ones(size)))
    )
    tickets = jax.random.bits(KEY, (3, 1000)) >> 1
    owners = np.searchsorted(np.cumsum(np.asarray(shares)), tickets, side="right")
    expected = [np.bincount(row, minlength=size) for row in owners]
    np.testing.assert_array_equal(jax.jit(_multinomial.count_by_sorting)(shares, tickets), expected)


@pytest.mark.parametrize("shape", [(), (3, 1, 7), (0, 2)])
def test_random_words_are_those_of_jax(shape):
    key = jax.random.fold_in(KEY, 12)
    np.testing.assert_array_equal(
        jax.jit(_threefry.random_words, static_argnums=1)(key, shape), jax.random.bits(key, shape)
    )


@pytest.mark.parametrize(
    ("scheme", "key"),
    [("odds", jax.random.PRNGKey(1)), *((s, jax.random.key(1, impl="rbg")) for s in SAMPLERS)],
)
def test_raw_and_rbg_keys(scheme, key):
    assert_mean(sample_mask(key, np.array([1.0, 2, 3]), 2, (5000,), scheme=scheme), 1)


@pytest.mark.parametrize("scheme", ["multinomial", "bernoulli"])
def test_vmap_gives_each_example_its_own_distribution(scheme):
    masks = jax.vmap(lambda key, probs: sample_mask(key, probs, 1, scheme=scheme))
    np.testing.assert_array_equal(masks(jax.random.split(KEY, 3), jnp.eye(3)), np.eye(3))


def test_mask_dtype():
    probs = jnp.ones(3, jnp.bfloat16)
    assert jax.eval_shape(lambda: sample_mask(KEY, probs, 2)).dtype == jnp.float32
    assert (
        jax.eval_shape(lambda: sample_mask(KEY, probs, 2, dtype=probs.dtype)).dtype == probs.dtype
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_bad_probabilities_raise_or_show(scheme):
    def both(probs):
        return [sample(KEY, probs, 1, scheme=scheme) for sample in (sample_mask, sample_counts)]

    traced = jax.jit(both)
    for probs in jnp.array([[1, -1], [1, np.nan], [1, np.inf], [0, 0]]):
        with pytest.raises(ValueError, match="probs"):
            both(probs)
        mask, counts = traced(probs)
        assert np.isnan(mask).all()
        assert (counts == -1).all()


def test_concrete_probabilities_work_inside_jit():
    probs = jnp.array([1.0, 0.0])
    forms = probs, np.asarray(probs), [1, 0]
    masks = jax.jit(lambda key: [sample_mask(key, p, 2, scheme="bernoulli") for p in forms])(KEY)
    np.testing.assert_array_equal(masks, [[1, 0]] * 3)


@pytest.mark.parametrize("features", [2**16, 2**16 + 1])
def test_the_last_of_many_features_gets_its_own_draws(features):
    probs = np.zeros(features)
    probs[-1] = 1
    assert sample_counts(KEY, probs, 5, (2,))[:, -1].tolist() == [5, 5]


def test_a_scheme_that_is_added_to_the_table_works_everywhere(monkeypatch):
    quarter = _sampling._independent_scheme(lambda rate, d: 1.0, lambda probs, k: 0 * probs + 0.25)
    monkeypatch.setitem(_sampling.SCHEMES, "quarter", quarter)
    x = jnp.ones((500, 1)) * jnp.array([[1.0, 2.0]])
    swapped = linen.replace_dropouts(nn.Dropout(0.5), scheme="quarter")
    for mask in (
        sample_mask(KEY, x[0], 1, (len(x),), scheme="quarter"),
        swapped.apply({}, x, False, KEY) / x,
        nnx.EvolutionalDropout(0.5, scheme="quarter")(x, rngs=KEY) / x,
    ):
        assert set(np.unique(mask)) == {0, 4}
        assert abs(mask.mean() - 1) < 0.2
    assert theory.noise(x[0], 0.5, scheme="quarter") == pytest.approx(4)
