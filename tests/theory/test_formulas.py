"""Each formula against an exact sum over every mask, a numerical optimiser or real SGD paths."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import edropout
from edropout import linear, theory

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 3)) * [2.0, 1.0, 0.3]
MOMENTS = (X**2).mean(axis=0)
W = np.array([0.3, -1.2, 0.8])
PROBS = np.array([0.5, 0.3, 0.2])
K = 4


def every_mask(probs=PROBS, k=K):
    """All the masks that can be drawn, and the probability of each."""
    counts = np.array([c for c in itertools.product(range(k + 1), repeat=3) if sum(c) == k])
    return counts / (k * probs), stats.multinomial(k, probs).pmf(counts)


def covariance(x):
    masks, chances = every_mask()
    return np.cov((x * masks).T, aweights=chances, bias=True)


def exact_regularizer(w, labels):
    masks, chances = every_mask()
    margins = labels[:, None] * X * w
    dropout_loss = np.logaddexp(0, -margins @ masks.T) @ chances
    return np.mean(dropout_loss - np.logaddexp(0, -margins.sum(axis=1)))


def least_on_simplex(function):
    value_and_grad = jax.jit(jax.value_and_grad(lambda logits: function(jax.nn.softmax(logits))))
    result = optimize.minimize(
        lambda logits: jax.tree.map(np.float64, value_and_grad(logits)), np.zeros(3), jac=True
    )
    return special.softmax(result.x)


def test_mask_covariance():
    np.testing.assert_allclose(theory.mask_covariance(X[0], 7 * PROBS, K), covariance(X[0]), 1e-5)


def test_proposition_2():
    masks, chances = every_mask()
    expected = np.mean(X**2 @ (masks**2).T @ chances)
    assert theory.expected_squared_norm(MOMENTS, PROBS, K) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("labels", [np.ones(6), np.tile([1, -1], 3)])
def test_monte_carlo_regularizer_is_the_added_loss_for_any_labels(labels):
    estimate = theory.monte_carlo_regularizer(jax.random.key(0), W, X, PROBS, K, samples=20_000)
    assert estimate == pytest.approx(exact_regularizer(W, labels), 0.02)


def test_second_order_regularizer():
    q = special.expit(X @ W)
    variances = np.array([W @ covariance(x) @ W for x in X])
    assert theory.regularizer(W, X, PROBS, K) == pytest.approx(
        np.mean(q * (1 - q) * variances) / 2, 1e-5
    )
    assert theory.regularizer(W / 30, X, PROBS, K) == pytest.approx(
        exact_regularizer(W / 30, np.ones(6)), 1e-2
    )
    assert theory.tight_regularizer_bound(W, X, PROBS, K) == pytest.approx(
        variances.mean() / 8, 1e-5
    )


def test_proposition_4_is_the_trace_of_the_covariance():
    trace = np.mean([np.trace(covariance(x)) for x in X])
    assert theory.regularizer_bound(W, MOMENTS, PROBS, K) == pytest.approx(W @ W * trace / 8, 1e-5)


def test_the_bounds_are_in_order():
    @jax.jit
    @jax.vmap
    def chain(w, probs):
        tight = theory.tight_regularizer_bound(w, X, probs, K)
        loose = theory.regularizer_bound(w, MOMENTS, probs, K)
        return jnp.array([0, theory.regularizer(w, X, probs, K), tight, loose])

    rng = np.random.default_rng(1)
    assert (np.diff(chain(rng.normal(size=(500, 3)), rng.dirichlet(np.ones(3), 500))) > 0).all()


@pytest.mark.parametrize(
    ("function", "weights"),
    [
        (lambda p: theory.expected_squared_norm(MOMENTS, p, K), None),
        (lambda p: theory.regularizer_bound(W, MOMENTS, p, K), None),
        (lambda p: theory.tight_regularizer_bound(W, X, p, K), W),
    ],
    ids=["Proposition 3", "Proposition 4", "Equation 3"],
)
def test_an_optimiser_finds_the_optimal_probabilities(function, weights):
    expected = edropout.optimal_probabilities(MOMENTS, weights=weights)
    np.testing.assert_allclose(least_on_simplex(function), expected, atol=2e-3)


@pytest.mark.parametrize("eta", [0.01, 0.3, 5.0])
def test_lemma_1_on_paths_of_sgd_with_dropout(eta):
    rng = np.random.default_rng(2)
    rows = X[rng.integers(6, size=300)]
    masked = np.sign(rows @ W)[:, None] * rows * rng.multinomial(K, PROBS, 300) / (K * PROBS)
    w, gradients, paid = np.zeros(3), [], 0.0
    for x in masked:
        gradients.append(-x * special.expit(-w @ x))
        paid += gradients[-1] @ w
        w = w - eta * gradients[-1]
    pull = np.linalg.norm(np.sum(gradients, axis=0))
    for radius in (0.1, 1.0, 100.0):
        assert paid + radius * pull <= theory.regret_bound(radius, eta, gradients) * (1 + 1e-5)
    # Against its own last iterate, the path meets the bound.
    radius = np.linalg.norm(w)
    assert theory.regret_bound(radius, eta, gradients) == pytest.approx(paid + radius * pull, 1e-5)


def test_theorem_1_minimises_lemma_1():
    r, b, n, g = 3.0, 1.7, 250, 2.0
    best = optimize.minimize_scalar(
        lambda eta: r**2 / (2 * eta * n) + eta * (g * b) ** 2 / 2, bounds=(1e-4, 1)
    )
    assert theory.step_size(r, b**2, n, lipschitz=g) == pytest.approx(best.x, 1e-3)
    assert theory.risk_bound(r, b**2, n, lipschitz=g) == pytest.approx(best.fun, 1e-5)
    assert theory.risk_bound(1, 1, 10**12) == pytest.approx(1e-6)


def test_theorem_1_bounds_the_excess_risk_of_fit():
    labels, probs, k = np.sign(X @ W), np.full(3, 1 / 3), 2
    masks, chances = every_mask(probs, k)

    def risk(w):
        return np.mean(np.logaddexp(0, -(labels[:, None] * X * w) @ masks.T) @ chances)

    best = optimize.minimize(risk, np.zeros(3))
    radius = np.linalg.norm(best.x)
    squared_norm = theory.expected_squared_norm(MOMENTS, probs, k)

    def excess(n, seed):
        rows = np.random.default_rng(seed).integers(6, size=n)
        eta = theory.step_size(radius, squared_norm, n)
        options = {"dropout": "uniform", "epochs": 1, "learning_rate": eta, "evaluations": 1}
        fitted = linear.fit(jax.random.key(seed), X[rows], labels[rows], **options)
        return risk(fitted.average.weights) - best.fun

    short, long = (np.mean([excess(n, seed) for seed in range(10)]) for n in (100, 10_000))
    assert short < theory.risk_bound(radius, squared_norm, 100) < 100 * short
    assert 0 < long < min(short / 2, theory.risk_bound(radius, squared_norm, 10_000))


def test_a_feature_that_is_never_drawn():
    probs, key = jnp.array([1.0, 1.0, 0.0]), jax.random.key(0)
    value, gradient = jax.value_and_grad(theory.expected_squared_norm, 1)([1, 1, 0], probs, 2)
    assert value == 3
    assert np.isfinite(gradient).all()
    assert theory.expected_squared_norm([1, 1, 1], probs, 2) == np.inf
    assert theory.monte_carlo_regularizer(key, W, X, probs, 2, samples=2) == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.mask_covariance(X, PROBS, K), "x needs one entry for each feature"),
        (lambda: theory.regularizer(W[:2], X, PROBS, K), "each of the 3 features"),
        (lambda: theory.regularizer(W, X[None], PROBS, K), "x must have shape"),
        (lambda: theory.expected_squared_norm(MOMENTS, -PROBS, K), "probs must be finite"),
        (lambda: theory.expected_squared_norm(-MOMENTS, PROBS, K), "moments must be finite"),
        (lambda: theory.expected_squared_norm(MOMENTS, PROBS, 0), "k must be positive"),
        (lambda: theory.step_size(1.0, 1.0, 0), "steps must be positive"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_invalid_traced_probabilities_give_nan():
    assert np.isnan(jax.jit(theory.expected_squared_norm)(MOMENTS, -PROBS, K))
