"""`fit` against plain NumPy loops, and what it refuses."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special, stats

from edropout import linear
from edropout._arms import LINEAR_ARMS
from edropout._errors import InputError
from tests.linear.loops import plain_descent

KEY = jax.random.key(0)


def problem(rows=200, columns=30, density=0.3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < density)
    X *= np.geomspace(0.1, 3, columns)
    return X, np.where(X @ rng.normal(size=columns) > 0, 1, -1)


def fit(X, y, key=KEY, **options):
    return linear.fit(key, X, y, **{"learning_rate": 0.1, "epochs": 2, **options})


def plain_iterates(X, y, eta, epochs):
    iterates = [np.zeros(X.shape[1])]
    for x, sign in list(zip(X, y, strict=True)) * epochs:
        w = iterates[-1]
        iterates.append(w + eta * sign * x * special.expit(-sign * (w @ x)))
    return np.array(iterates)


@pytest.mark.parametrize(
    ("rows", "columns", "density"),
    [(200, 30, 0.1), (9000, 3, 0.5), (300, 1000, 0.6), (4, 140_000, 1.0)],
    ids=["empty rows", "many rows", "several blocks", "rows longer than a block"],
)
def test_without_dropout_it_is_the_plain_loop(rows, columns, density):
    X, y = problem(rows, columns, density)
    y[:2] = 1, -1
    fitted = fit(X, y, dropout="none", shuffle=False, evaluations=3)
    iterates = plain_iterates(X, y, 0.1, 2)
    np.testing.assert_allclose(fitted.last.weights, iterates[-1], rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(fitted.average.weights, iterates[:-1].mean(0), 1e-9, 1e-11)


@pytest.mark.parametrize("steps", [1, 77, 533])
def test_a_number_of_steps_stops_within_an_epoch(steps):
    X, y = problem()
    fitted = fit(X, y, dropout="none", shuffle=False, steps=steps)
    iterates = plain_iterates(X, y, 0.1, 3)
    assert fitted.curve[-1]["step"] == steps
    np.testing.assert_allclose(fitted.last.weights, iterates[steps], 1e-9, 1e-11)
    np.testing.assert_allclose(fitted.average.weights, iterates[:steps].mean(0), 1e-9, 1e-11)


@pytest.mark.parametrize("learning_rate", ["auto", "theorem"])
def test_steps_that_fill_whole_epochs_give_those_epochs(learning_rate):
    by_steps, by_epochs = (
        fit(*problem(), learning_rate=learning_rate, **length)
        for length in ({"steps": 600}, {"epochs": 3})
    )
    np.testing.assert_array_equal(by_steps.average.weights, by_epochs.average.weights)


@pytest.mark.parametrize(("classes", "intercept"), [(2, True), (3, True), (3, False)])
def test_intercepts_and_many_classes_follow_the_plain_loop(classes, intercept):
    X, _ = problem(300)
    y = (X[:, -classes:] + np.arange(classes)).argmax(axis=1)
    fitted = fit(X, y, dropout="none", shuffle=False, intercept=intercept, test=(X[:50], y[:50]))
    last, average = plain_descent(X, y, 0.1, 2, intercept=intercept)
    for model, expected in (fitted.last, last), (fitted.average, average):
        found = np.c_[np.atleast_2d(model.weights), np.atleast_1d(model.intercept)]
        np.testing.assert_allclose(found, expected, 1e-9, 1e-11)
    point, model = fitted.curve[-1], fitted.average
    assert point["train_loss"] == pytest.approx(
        -np.log(model.predict_proba(X)[range(300), y]).mean()
    )
    assert point["train_error"] == np.mean(model.predict(X) != y)
    assert point["test_error_last"] == np.mean(fitted.last.predict(X[:50]) != y[:50])


@pytest.mark.parametrize("arm", LINEAR_ARMS)
def test_the_intercept_is_never_dropped_and_is_no_feature(arm):
    # Empty rows train the intercept alone, so a mask on it would show.
    X, y = np.zeros((200, 2)), np.arange(200) % 5 == 0
    X[-1] = 1, 2
    plain, dropped = (
        fit(X, y, dropout=name, epochs=1, shuffle=False, intercept=True) for name in ("none", arm)
    )
    assert dropped.last.intercept == plain.last.intercept != np.log(1 / 4)
    without = fit(X, y, dropout=arm)
    assert (dropped.features, dropped.draws, dropped.noise) == (2, without.draws, without.noise)


def test_curve_scores_the_iterates_at_its_steps():
    X, y = problem(300)
    X[:200, 7] = 0
    test = X[200:], y[200:]
    curve = fit(X[:200], y[:200], dropout="none", shuffle=False, test=test, evaluations=3).curve
    iterates = plain_iterates(X[:200], y[:200], 0.1, 2)
    assert [point["step"] for point in curve] == [133, 266, 400]
    assert 0 < curve[0]["seconds"] < curve[1]["seconds"] < curve[2]["seconds"]
    for point in json.loads(json.dumps(curve)):
        average, last = iterates[: point["step"]].mean(0), iterates[point["step"]]
        wrong = (X @ average > 0) != (y > 0)
        loss = np.log1p(np.exp(-y * (X @ average)))[:200].mean()
        assert point["train_loss"] == pytest.approx(loss)
        assert point["train_error"] == wrong[:200].mean()
        assert point["test_error"] == wrong[200:].mean()
        assert point["test_error_last"] == ((X @ last > 0) != (y > 0))[200:].mean()


def test_each_step_gets_a_fresh_multinomial_mask():
    # On rows with columns of their own, one step leaves eta * x * eps / 2 in the weights.
    n = 20_000
    X = sparse.diags_array(np.tile([1.0, 3.0], n // 2))
    fitted = fit(X, np.arange(n) % 2, learning_rate=2.0, epochs=1)
    means = np.tile([0.25, 0.75], n // 2)
    counts = abs(fitted.last.weights) / X.diagonal() * means
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    for start in (0, 1):
        observed = np.bincount(counts[start::2].round().astype(int).clip(max=3))
        law = stats.binom(n // 2, means[start] / (n // 2))
        expected = np.append(law.pmf([0, 1, 2]), law.sf(2)) * n / 2
        assert stats.chisquare(observed, expected).pvalue > 1e-4
    twice = fit(X, np.arange(n) % 2, learning_rate=2.0, epochs=2, dropout="standard")
    assert np.mean(twice.last.weights == 0) == pytest.approx(0.25, abs=0.015)


@pytest.mark.parametrize("arm", LINEAR_ARMS)
def test_every_arm_learns(arm):
    X, y = problem(1500)
    fitted = fit(X[:1000], y[:1000], dropout=arm, learning_rate="auto", test=(X[1000:], y[1000:]))
    assert fitted.learning_rate in linear.LEARNING_RATES
    assert not fitted.diverged
    assert fitted.curve[-1]["test_error"] == np.mean(fitted.average.predict(X[1000:]) != y[1000:])
    assert fitted.curve[-1]["test_error"] < 0.2


@pytest.mark.parametrize("scale", [1, 100])
def test_the_papers_step_size_is_the_fastest_on_the_training_data(scale):
    X, y = problem()
    grid = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1)
    curves = [fit(scale * X, y, learning_rate=step).curve for step in grid]
    best = np.argmin([sum(point["train_error"] for point in curve) for curve in curves])
    fitted = fit(scale * X, y, learning_rate="paper", test=(scale * X, -y))
    assert fitted.learning_rate == grid[best]
    assert fitted.learning_rate_at_edge == (best in (0, 6))


def test_arms_share_the_order_and_keys_do_not():
    X, y = problem()
    plain = fit(X, y, dropout="none").last.weights
    nearly_plain = fit(X, y, dropout="standard", rate=1e-9).last.weights
    np.testing.assert_allclose(nearly_plain, plain, atol=1e-7)
    assert abs(fit(X, y, jax.random.key(1), dropout="none").last.weights - plain).max() > 1e-3


def with_split_entries(X):
    rows = sparse.csr_array(X)
    arrays = np.repeat(rows.data / 2, 2), np.repeat(rows.indices, 2), 2 * rows.indptr
    return sparse.csr_array(arrays, X.shape)


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.lil_array,
        with_split_entries,
        jnp.asarray,
        np.ndarray.tolist,
        lambda X: X.astype(np.float16),
        lambda X: X.astype(int),
    ],
)
def test_the_container_makes_no_difference_and_is_left_alone(convert):
    X, y = problem()
    X = (4 * X).round()
    given = convert(X)
    stored = getattr(given, "nnz", None)
    np.testing.assert_array_equal(fit(given, y).last.weights, fit(X, y).last.weights)
    assert getattr(given, "nnz", None) == stored


def test_the_test_set_has_no_effect_on_training():
    X, y = problem()
    X[:, 3] = 0
    alone = fit(X, y, learning_rate="auto")
    scored = fit(X, y, learning_rate="auto", test=(100 * np.ones((5, 30)), np.ones(5)))
    np.testing.assert_array_equal(alone.average.weights, scored.average.weights)


@pytest.mark.parametrize("empty", [6, 70])
def test_empty_columns_count_only_on_request(empty):
    X, y = problem()
    wide = np.pad(X, [(0, 0), (empty, 0)])
    narrow, padded, counted = fit(X, y), fit(wide, y), fit(wide, y, features=100)
    assert [(f.features, f.draws) for f in (narrow, padded, counted)] == [(30, 15)] * 2 + [
        (100, 50)
    ]
    np.testing.assert_array_equal(padded.last.weights, np.pad(narrow.last.weights, (empty, 0)))
    assert counted.noise < padded.noise
    scored = fit(wide, y, test=(np.pad(X, [(0, 0), (empty, 0)], constant_values=9), y))
    assert scored.curve[-1]["test_error"] == narrow.curve[-1]["train_error"]


@pytest.mark.parametrize("arm", LINEAR_ARMS)
def test_extreme_scales_stay_finite(arm):
    X = [[1e-200, 1e-30, 1e30], [0, 1e-30, -1e30]]
    assert not fit(X, [0, 1], dropout=arm, rate=0.1, learning_rate="theorem").diverged


def test_stored_zeros_are_empty():
    X = sparse.csr_array(([1.0, 0.0, -1.0], [0, 1, 0], [0, 2, 3]), (2, 2))
    fitted = fit(X, [0, 1])
    assert (fitted.features, fitted.last.weights[1], fitted.diverged) == (1, 0, False)


def test_theorem_step_size():
    X, y = problem()
    s = np.sqrt((X**2).mean(axis=0))
    squared_norm = s.sum() ** 2 / 15 + 14 / 15 * (s**2).sum()
    fitted = fit(X, y, learning_rate="theorem", radius=3.0)
    assert fitted.learning_rate == pytest.approx(3 / np.sqrt(squared_norm * 400))
    assert fitted.noise == pytest.approx(squared_norm / (s**2).sum())


def test_a_pick_at_the_edge_of_the_grid_is_flagged():
    # Neither feature alone separates the classes, so tiny steps stop short of the answer.
    common, sign = np.linspace(-3, 4, 600), np.tile([1, -1], 300)
    X = np.c_[common + sign / 2, common]
    options = {"dropout": "none", "learning_rate": "auto"}
    y = np.where(np.arange(600) % 7, sign, -sign)
    inside, outside = fit(X, y, **options), fit(1e-3 * X, sign, **options)
    assert not inside.learning_rate_at_edge
    assert outside.learning_rate_at_edge
    assert outside.learning_rate == max(linear.LEARNING_RATES) >= 10


def test_divergence_is_reported():
    X, y = problem()
    fitted = fit(1e50 * X, y, learning_rate=1e300)
    assert fitted.diverged
    json.dumps(fitted.curve, allow_nan=False)


@pytest.mark.parametrize("arm", LINEAR_ARMS)
def test_the_smallest_problem(arm):
    assert not fit([[1.0], [0.0]], [True, False], dropout=arm, learning_rate="auto").diverged


def test_seeds_rates_and_arms_share_one_program(compilations):
    X, y = problem()
    fit(X, y)
    compilations.clear()
    options = {"dropout": "standard", "rate": 0.2, "learning_rate": "auto", "intercept": True}
    fit(X[:150], y[:150], **options)
    assert not compilations
    assert jnp.zeros(1).dtype == jnp.float32


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dropout": "evolutional"}, "Choose from: none, standard"),
        ({"rate": 1.0}, "rate must be a number from 0 to below 1"),
        ({"rate": float("nan")}, "rate must be"),
        ({"epochs": 0}, "epochs must be"),
        ({"epochs": 1.5}, "epochs must be"),
        ({"evaluations": 0}, "evaluations must be"),
        ({"learning_rate": "fast"}, "'auto' or 'paper' or 'theorem'"),
        ({"learning_rate": -1}, "learning_rate must be"),
        ({"smoothing": 2}, "smoothing must be"),
        ({"features": 2}, "from 3 "),
        ({"X": np.ones(3)}, "one row for each example"),
        ({"X": np.zeros((3, 3))}, "all zeros"),
        ({"X": np.diag([1, np.nan, 1])}, r"X\[1, 1\] is nan"),
        ({"X": np.diag([1, 1, -np.inf])}, r"X\[2, 2\] is -inf"),
        ({"X": 1j * np.eye(3)}, "real numbers"),
        ({"X": sparse.csr_array((3, 2**40))}, "the limit is 67,108,864"),
        ({"y": [0, 1]}, "each of the 3 rows"),
        ({"y": [1, 1, 1]}, "at least two classes, but holds one"),
        ({"y": [0, 1.5, 2]}, "like the target of a regression"),
        ({"intercept": "yes"}, "intercept must be true or false"),
        ({"shuffle": "no"}, "shuffle must be true or false"),
        ({"y": [0, 0, np.nan]}, "non-finite labels"),
        ({"y": ["a", "b", None]}, "missing"),
        ({"test": np.eye(3)}, "a pair"),
        ({"test": (np.eye(4), [0, 1, 0, 1])}, "4 columns, but the training set has 3"),
        ({"test": (np.eye(3), [-1, 1, 1])}, "the label -1"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        fit(**{"X": np.eye(3), "y": [0, 1, 0], **changes})
