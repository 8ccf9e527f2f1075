"""The linear model as a scikit-learn classifier."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from edropout._arms import LINEAR_ARMS, find_arm
from edropout._errors import InputError
from edropout._limits import require
from edropout.linear._examples import (
    Coefficients,
    Examples,
    Rows,
    as_importance,
    as_rows,
    canonical,
    likeliest,
    probabilities,
)
from edropout.linear._solver import Options, Solver, least_held_out_loss

_STEPS_WANTED = 50_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 5, 100
_DIVERGED_LOSS = 2.0  # times the loss before the first step
_INTERCEPT_LEAD = 32.0  # how much faster a free intercept moves the mean score than the weights do
_SMALLEST_SPREAD = 1e-15  # of a column's mean; below it, a column is constant but for rounding
_FEW_ZEROS = 0.9  # the share of non-zeros from which a column is centred
_LIKE_UNITS = 1.5  # the widest column's spread over the narrowest's
_NEAR_ZERO = 0.25  # a column's mean over its spread


class _Units(NamedTuple):
    """The change of variables `(x - centres) * factors`."""

    centres: np.ndarray
    factors: np.ndarray

    def restore(self, model: Coefficients) -> Coefficients:
        """Return the model that scores the original rows as `model` scores the changed ones."""
        weights = model.weights * self.factors[:, None]
        return Coefficients(weights, model.intercept - self.centres @ weights)

    def change_little(self) -> bool:
        """Whether the columns were in like units already, around zero."""
        varies = self.factors > 0
        factors = self.factors[varies]
        are_alike = factors.max(initial=0) <= _LIKE_UNITS * factors.min(initial=np.inf)
        # A constant column has no spread, so any value but zero is far off centre.
        are_centred = np.where(
            varies, np.abs(self.centres * self.factors) < _NEAR_ZERO, self.centres == 0
        )
        return bool(are_alike and are_centred.all())


_Version = tuple[Examples, _Units | None]
"""The examples to train on, and the change of units that made them, if any."""


class DropoutClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression with dropout in place of a penalty, trained by averaged SGD.

    It takes dense or sparse input, and any number of classes under a softmax.

    Args:
        dropout: the kind of dropout, as in `edropout.linear.fit`.
        rate: in [0, 1); 0 turns dropout off.
        epochs: the number of passes. `"auto"` is 5, or up to 100 for 50,000 steps on a small set.
        learning_rate: the step size, or `"auto"` to search for it on held-out rows.
        standardize: whether training, dropout included, sees the columns in like units. `"auto"`
            tries both ways if `learning_rate` is `"auto"`, and otherwise means False.
        fit_intercept: whether to fit one. It is never dropped, and does not count as a feature.
        class_weight: None, `"balanced"`, or a dict from labels to weights.
        random_state: None, a seed or a `numpy.random.RandomState`, for the order and the masks.

    Attributes:
        classes_: the labels, in sorted order.
        coef_: the weights in the units of `X`, of shape (1, features) for two classes and
            (classes, features) for more.
        intercept_: a number for each row of `coef_`.
        learning_rate_: the step size used.
        standardize_: whether the columns were standardised.
        n_iter_: the number of epochs.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> from edropout.linear import DropoutClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> classifier = DropoutClassifier(random_state=0).fit(X[::2], y[::2])
        >>> classifier.coef_.shape, classifier.score(X[1::2], y[1::2]) > 0.9
        ((3, 4), True)
    """

    def __init__(
        self,
        dropout: str = "data-dependent-odds",
        *,
        rate: float = 0.1,
        epochs: int | str = "auto",
        learning_rate: float | str = "auto",
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        random_state: Any = None,
    ) -> None:
        self.dropout = dropout
        self.rate = rate
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from the start.

        Args:
            X: the rows, as an array, a data frame or a sparse matrix.
            y: a label for each row.
            sample_weight: a weight for each row, which scales its steps. Only the ratios matter.

        Returns:
            This classifier.

        Warns:
            ConvergenceWarning: if the step size is so large that training diverges.
        """
        self._check_parameters()
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, order="C")
        check_classification_targets(y)
        classes, targets = np.unique(y, return_inverse=True)
        importance = as_importance(sample_weight, "sample_weight", y.size)
        if self.class_weight is not None:
            importance = importance * self._weights_of(classes, y, importance)[targets]
        examples = _counted(Examples(as_rows(X, "X"), targets, importance, classes.size))

        model = self._train(examples, self._options(examples.targets.size))
        self.classes_, self.coef_, self.intercept_ = classes, model.weights.T, model.intercept
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each row's score for each class; for two classes, the second's log-odds alone."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's likeliest label."""
        places = likeliest(self._scores(X))
        return self.classes_[places]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probabilities, with a column for each of `classes_`."""
        return probabilities(self._scores(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`, which stay finite where it gives 0."""
        scores = self._scores(X)
        if scores.shape[1] == 1:
            return special.log_expit(np.hstack([-scores, scores]))
        return special.log_softmax(scores, axis=1)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        return X @ self.coef_.T + self.intercept_

    def _check_parameters(self) -> None:
        find_arm(str(self.dropout), LINEAR_ARMS)
        require("below-one", rate=self.rate)
        require("count", "auto", epochs=self.epochs)
        require("positive", "auto", learning_rate=self.learning_rate)
        require("flag", "auto", standardize=self.standardize)
        require("flag", fit_intercept=self.fit_intercept)

    def _weights_of(self, classes: np.ndarray, y: np.ndarray, importance: np.ndarray) -> np.ndarray:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            # scikit-learn's rule, which before 1.7 takes no sample weights.
            totals = np.bincount(np.searchsorted(classes, y), importance)
            return 1 / np.where(totals > 0, totals, 1)
        weights = compute_class_weight(self.class_weight, classes=classes, y=y)
        return as_importance(weights, "class_weight", classes.size)

    def _options(self, count: int) -> Options:
        epochs = self.epochs
        if epochs == "auto":
            epochs = np.clip(math.ceil(_STEPS_WANTED / count), _FEWEST_EPOCHS, _MOST_EPOCHS)
        seed = check_random_state(self.random_state).randint(2**31 - 1, size=2).tolist()
        arm, intercept = LINEAR_ARMS[self.dropout], bool(self.fit_intercept)
        return Options(arm, float(self.rate), int(epochs), intercept, tuple(seed), in_bulk=True)

    def _train(self, examples: Examples, options: Options) -> Coefficients:
        versions = self._versions(examples, options.intercept)
        if self.learning_rate == "auto":
            solver, step_size, units = _search(versions, options)
        else:
            ((examples, units),) = versions
            solver, step_size = Solver(examples, options), float(self.learning_rate)

        model = _run_or_warn(solver, step_size)
        weights = np.zeros((examples.rows.shape[1], examples.outputs))
        weights[solver.data.columns] = model.weights
        model = Coefficients(weights, model.intercept)
        self.learning_rate_, self.n_iter_ = step_size, options.epochs
        self.standardize_ = units is not None
        return model if units is None else units.restore(model)

    def _versions(self, examples: Examples, centre: bool) -> list[_Version]:
        """Return the examples as given or standardised, or both if the search is to choose."""
        as_given, is_undecided = (examples, None), self.standardize == "auto"
        if not self.standardize or (is_undecided and self.learning_rate != "auto"):
            return [as_given]
        _, units = rescaled = _standardized(examples, centre)
        if not is_undecided:
            return [rescaled]
        return [as_given] if units.change_little() else [as_given, rescaled]


def _search(versions: list[_Version], options: Options) -> tuple[Solver, float, _Units | None]:
    """Choose the version, the intercept's freedom and the step size on held-out rows.

    To offset the mean row, an intercept must move as fast as the weights do along it. That does
    what centring would, and keeps the zeros. On some text, though, a slow intercept errs less.
    """
    searches = [(least_held_out_loss(each[0], options), each) for each in versions]
    (loss, multiple), (examples, units) = min(searches, key=lambda pair: pair[0])
    solver, mean = Solver(examples, options), examples.importance @ examples.rows
    boost = _INTERCEPT_LEAD * np.square(mean / examples.importance.sum()).sum()
    if boost > solver.data.intercept_square > 0:
        free = replace(options, intercept_boost=float(boost))
        if (found := least_held_out_loss(examples, free, max(multiple, 1)))[0] < loss:
            solver, multiple = Solver(examples, free), found[1]
    return solver, multiple * solver.natural_step, units


def _run_or_warn(solver: Solver, step_size: float) -> Coefficients:
    data, run = solver.data, solver.run(step_size)
    untrained, _ = data.examples.loss_and_error(data.start)
    if run.diverged or run.curve[-1]["train_loss"] > _DIVERGED_LOSS * untrained:
        outcome = "the model has no weights" if run.diverged else "the model is of little use"
        warnings.warn(
            f"Training diverged at learning_rate={step_size:g}, so {outcome}. Lower it, "
            'leave it at "auto", or pass standardize=True.',
            ConvergenceWarning,
            stacklevel=4,
        )
    return data.start if run.diverged else run.average


def _counted(examples: Examples) -> Examples:
    """Leave out the rows of no weight, and scale the others' weights to a mean of 1."""
    if not examples.importance.all():
        examples = examples.take(np.flatnonzero(examples.importance))
    if np.unique(examples.targets).size < 2:
        raise InputError(
            "Training needs two classes or more, but y holds only one class with a weight above "
            "zero. Add examples of another."
        )
    importance = examples.importance / examples.importance.max()
    return Examples(
        examples.rows, examples.targets, importance / importance.mean(), examples.classes
    )


def _standardized(examples: Examples, centre: bool) -> tuple[Examples, _Units]:
    """Give each column's non-zeros a mean square of 1, after centring those with few zeros.

    Other columns keep their zeros, so sparse rows stay sparse, and rare features are not inflated.
    """
    rows = examples.rows if isinstance(examples.rows, np.ndarray) else canonical(examples.rows)
    shares = examples.importance / examples.importance.sum()
    filled = shares @ (rows != 0)
    centred = centre & (filled > _FEW_ZEROS)
    centres = np.where(centred, shares @ rows, 0)
    # The sum's rounding error would pass for a spread, so a second pass takes it out.
    centres += np.where(centred, shares @ _minus(rows, centres), 0)
    rows = _minus(rows, centres)
    spreads = np.sqrt(shares @ (rows * rows) / np.where(centred | (filled == 0), 1, filled))
    varies = spreads > _SMALLEST_SPREAD * np.abs(centres)
    factors = np.divide(1, spreads, out=np.zeros(spreads.size), where=varies)
    if isinstance(rows, np.ndarray):
        rows *= factors
    else:
        rows.data *= factors[rows.indices]
    return examples.with_rows(rows), _Units(centres, factors)


def _minus(rows: Rows, centres: np.ndarray) -> Rows:
    if isinstance(rows, np.ndarray):
        return rows - centres
    every_row = sparse.csr_array(np.ones((rows.shape[0], 1)))
    return rows - every_row @ sparse.csr_array(centres[None])
