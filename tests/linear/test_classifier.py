import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from edropout.linear import DropoutClassifier

# A weight scales one step, whereas a repeated row takes several, at other places in the order.
EXPECTED_FAILURES = dict.fromkeys(
    (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")),
    "in SGD a weight is not the same as repeating a row",
)


def blobs(classes=2, rows=200, columns=6, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    X = rng.normal(size=(rows, columns)) + 2 * rng.normal(size=(classes, columns))[y]
    return X * (rng.random(X.shape) < 0.7), y


def quick(**changes):
    return DropoutClassifier(**{"learning_rate": 0.05, "epochs": 3, "random_state": 0} | changes)


CHECKS = estimator_checks.parametrize_with_checks(
    [DropoutClassifier(epochs=10)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)


# scikit-learn 1.6 gives a generator, which pytest no longer takes.
@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def skewed(return_X_y):
    return datasets.make_classification(2000, n_informative=8, weights=[0.95], random_state=0)


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer, skewed])
def test_the_defaults_come_within_two_points_of_logistic_regression(load):
    X, y = load(return_X_y=True)
    X = StandardScaler().fit_transform(X)
    train, test, y_train, y_test = train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)
    ours = DropoutClassifier(random_state=0).fit(train, y_train).score(test, y_test)
    assert ours > LogisticRegression().fit(train, y_train).score(test, y_test) - 0.02


def test_ten_classes_are_learned():
    X, y = datasets.load_digits(return_X_y=True)
    assert quick(standardize=True).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.92


def test_columns_in_wild_units_need_no_scaler():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    classifier = DropoutClassifier(epochs=10, random_state=0).fit(X[::2], y[::2])
    assert classifier.standardize_
    assert classifier.score(X[1::2], y[1::2]) > 0.93


@pytest.mark.parametrize(
    ("container", "means"), [(np.asarray, (0.5, 0.9)), (sparse.csr_array, (0.1, 0.3, 0.6))]
)
def test_the_intercept_reaches_classes_that_differ_in_their_length(container, means):
    rng = np.random.default_rng(1)
    y = rng.integers(len(means), size=600)
    X = rng.poisson(np.take(means, y)[:, None], (600, 150))
    reference = LogisticRegression(max_iter=1000).fit(X[:100], y[:100]).score(X[100:], y[100:])
    ours = DropoutClassifier(epochs=20, random_state=0).fit(container(X[:100]), y[:100])
    assert ours.score(X[100:], y[100:]) > reference - 0.03


COLUMN_CHANGES = {
    "constant": lambda X, column, size: np.c_[X, np.full(len(X), size)],
    "duplicated": lambda X, column, size: np.c_[X, X[:, [column] * 3]],
    "shifted": lambda X, column, size: X + size * (np.arange(5) == column),
    "rescaled": lambda X, column, size: X * np.where(np.arange(5) == column, size, 1),
}
SIZES = st.builds(lambda sign, e: sign * 10.0**e, st.sampled_from([1, -1]), st.integers(-9, 12))


@pytest.mark.parametrize("change", COLUMN_CHANGES)
@settings(max_examples=2, deadline=None, derandomize=True, database=None)
@given(column=st.integers(0, 4), size=SIZES, seed=st.integers(0, 99), is_sparse=st.booleans())
@example(column=0, size=1.7e12, seed=0, is_sparse=False)  # a time in milliseconds
def test_no_odd_column_costs_three_points(change, column, size, seed, is_sparse):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2100, 5))
    y = X @ [3, 2, 1, 1, 0.5] + rng.normal(size=len(X)) > 0
    X = COLUMN_CHANGES[change](X, column, size)
    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:100], y[:100])
    rows = sparse.csr_array(X) if is_sparse else X
    ours = DropoutClassifier(random_state=seed).fit(rows[:100], y[:100])
    assert ours.score(rows[100:], y[100:]) > reference.score(X[100:], y[100:]) - 0.03


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_constant_column_gets_no_weight(container):
    X, y = blobs(rows=3000)
    X = container(np.c_[X, np.full(len(X), 2024.1)])
    assert quick(standardize=True).fit(X, y).coef_[0, -1] == 0


@pytest.mark.parametrize("classes", [2, 4])
def test_predictions_follow_from_the_coefficients(classes):
    X, y = blobs(classes)
    names = np.array(list("dcba"))[y]
    classifier = pickle.loads(pickle.dumps(quick().fit(X, names)))
    scores = X @ classifier.coef_.T + classifier.intercept_
    chances = special.softmax(np.c_[np.zeros(len(X)), scores][:, -classes:], axis=1)
    np.testing.assert_allclose(classifier.decision_function(X), scores.squeeze())
    np.testing.assert_allclose(classifier.predict_proba(X), chances)
    assert (classifier.predict(X) == np.unique(names)[chances.argmax(1)]).all()
    assert classifier.score(X, names) > 0.8


@pytest.mark.filterwarnings("ignore:.C. was deprecated")  # older scikit-learn has nothing else
def test_without_dropout_it_reaches_the_weighted_maximum_likelihood():
    X, y = blobs(rows=400, columns=2)
    X = X / 3 + np.random.default_rng(1).normal(size=X.shape)
    weights = np.random.default_rng(2).uniform(0, 3, len(y))
    options = {"class_weight": {0: 1, 1: 4}}
    ours = quick(rate=0, epochs=400, learning_rate=0.01, **options).fit(X, y, weights)
    exact = LogisticRegression(C=1e9, **options).fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, exact.coef_, atol=0.03)
    np.testing.assert_allclose(ours.intercept_, exact.intercept_, atol=0.03)


def test_balanced_class_weights_are_scikit_learns():
    X, y = skewed(True)
    by_hand = dict(enumerate(len(y) / (2 * np.bincount(y))))
    fits = [quick(class_weight=weights).fit(X, y) for weights in ("balanced", by_hand)]
    np.testing.assert_allclose(fits[0].coef_, fits[1].coef_)


def test_a_row_of_no_weight_counts_for_nothing():
    X, y = blobs()
    weighted = quick().fit(np.r_[X, 1e6 * X[:5]], np.r_[y, 1 - y[:5]], np.arange(205) < 200)
    np.testing.assert_allclose(weighted.coef_, quick().fit(X, y).coef_)


def test_the_intercept_alone_learns_the_odds_at_any_rate():
    y = np.arange(400) % 4 == 0
    noise = np.random.default_rng(0).normal(size=(400, 3))
    classifier = quick(rate=0.9, learning_rate=0.002, epochs=20).fit(noise, y)
    assert classifier.intercept_ == pytest.approx([np.log(1 / 3)], abs=0.05)
    assert quick(fit_intercept=False).fit(noise, y).intercept_ == [0]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("arm", ["standard", "data-dependent", "data-dependent-odds"])
def test_sparse_and_dense_rows_give_one_model(arm, standardize):
    X, y = blobs(3)
    dense, other = (
        quick(dropout=arm, standardize=standardize).fit(rows, y)
        for rows in (X, sparse.csc_matrix(X))
    )
    np.testing.assert_allclose(dense.coef_, other.coef_, atol=1e-9)
    np.testing.assert_allclose(dense.intercept_, other.intercept_, atol=1e-9)


def test_sparse_rows_are_never_made_dense():
    """Dense, they would take 320 GB."""
    rows, y = 4000, np.arange(4000) % 2
    columns = np.c_[y, np.random.default_rng(0).integers(2, 10**7, rows)]
    X = sparse.csr_array((np.ones(2 * rows), columns.ravel(), 2 * np.arange(rows + 1)))
    assert DropoutClassifier(epochs=1, random_state=0).fit(X, y).score(X, y) == 1


def test_a_data_frames_names_are_kept_and_checked():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcdef"))
    classifier = quick().fit(frame, y)
    assert classifier.feature_names_in_.tolist() == list("abcdef")
    with pytest.raises(ValueError, match="feature names should match"):
        classifier.predict(frame[list("bacdef")])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_search_compiles_nothing_after_the_first_fit(container, compilations):
    X, y = blobs(3)
    quick().fit(container(X), y)
    compilations.clear()
    grid = [{"rate": (0, 0.5), "epochs": (1, 2)}, {"learning_rate": ["auto"]}]
    GridSearchCV(quick(), grid, cv=2).fit(container(X), y)
    assert compilations == []


@pytest.mark.parametrize("step_size", [1e3, 1e308])
def test_divergence_warns_and_leaves_no_nan(step_size):
    X, _ = blobs()
    with pytest.warns(ConvergenceWarning, match="Lower it"):
        classifier = quick(learning_rate=step_size).fit(X, np.arange(len(X)) % 7 < 3)
    assert np.isfinite(classifier.predict_proba(X)).all()


@pytest.mark.parametrize(
    "changes",
    [
        {"dropout": "evolutional"},
        {"rate": 1},
        {"epochs": 0.5},
        {"learning_rate": "optimal"},
        {"standardize": "yes"},
        {"fit_intercept": None},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named_when_fitting(changes):
    classifier = DropoutClassifier(**changes)
    with pytest.raises(ValueError, match=next(iter(changes))):
        classifier.fit(*blobs())
