"""`fit`: checks the settings, settles the step size and trains."""

import dataclasses
import math
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from edropout._arms import LINEAR_ARMS, find_arm
from edropout._core import check_key
from edropout._errors import InputError
from edropout._limits import require
from edropout.linear._examples import (
    MAX_COLUMNS,
    Coefficients,
    Examples,
    as_labels,
    as_rows,
    as_targets,
    find_classes,
)
from edropout.linear._model import LinearModel
from edropout.linear._solver import (
    LEARNING_RATES,
    PAPERS_LEARNING_RATES,
    Options,
    Solver,
    by_the_theorem,
    fastest_in_training,
    least_held_out_error,
)

_EVALUATIONS_PER_EPOCH = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """What `fit` returns.

    Attributes:
        last: the model after the last step.
        average: the mean of the iterates `w_1 ... w_n`, which Theorem 1 is about.
        learning_rate: the step size used.
        learning_rate_at_edge: whether `"auto"` or `"paper"` picked an end of its grid, so that a
            better step size may lie beyond.
        diverged: whether training stopped at a non-finite loss. The models are then of no use, and
            the curve ends at the last finite point, if there was one.
        features: the `d` used.
        draws: the `k` used; `d` without dropout.
        noise: `E|x * eps|^2 / E|x|^2` over the training set.
        curve: for each evaluation, `step`, `seconds` spent on steps so far, and the averaged
            iterate's `train_loss` (without dropout) and `train_error`. With a test set, also its
            `test_error` and the last iterate's `test_error_last`.
    """

    last: LinearModel
    average: LinearModel
    learning_rate: float
    learning_rate_at_edge: bool
    diverged: bool
    features: int
    draws: float
    noise: float
    curve: list[dict[str, float]] = dataclasses.field(repr=False)


def fit(
    key: jax.Array,
    X: Any,
    y: Any,
    *,
    dropout: str = "data-dependent",
    rate: float = 0.5,
    epochs: int = 5,
    steps: int = 0,
    learning_rate: float | str = "auto",
    radius: float = 10.0,
    smoothing: float = 0.0,
    features: int | None = None,
    test: tuple[Any, Any] | None = None,
    shuffle: bool = True,
    evaluations: int | None = None,
    intercept: bool = False,
) -> Fit:
    """Train logistic regression by SGD with dropout, as in Li, Gong and Yang (2016).

    From `w_1 = 0`, each step takes one example and a fresh mask `eps`:

        w_{t+1} = w_t + eta * y * (x * eps) * sigmoid(-y * w_t . (x * eps))

    With more than two classes, the step is that of the softmax loss.

    Args:
        key: a JAX random key. It gives every arm the same order and validation split.
        X: a dense array or SciPy sparse matrix, with a row for each example.
        y: a label for each row, of two or more values.
        dropout: `"none"`, `"standard"`, `"uniform"`, `"data-dependent"`,
            `"data-dependent-bernoulli"` or `"data-dependent-odds"`.
        rate: in [0, 1). It sets `k = (1 - rate) d`, over `rate` for the odds arm; 0 is no dropout.
        epochs: the number of passes over the rows.
        steps: if positive, the number of steps to take, in place of `epochs`.
        learning_rate: `eta`, or a way to pick it. `"auto"` takes the one of `LEARNING_RATES` that
            errs least on a held-out fifth of `X`. `"paper"` takes the one of the paper's grid that
            converges fastest on `X`. `"theorem"` is `radius / (B sqrt(n))` over all `n` steps.
        radius: for `"theorem"`, the norm of the weights that the bound competes with.
        smoothing: the share of a data-dependent arm's probability that is spread evenly.
        features: `d`. By default the columns that are all zero in `X` do not count.
        test: `(X, y)` to score for the curve. It has no effect on training.
        shuffle: whether each epoch has a new random order, or that of `X`.
        evaluations: the number of points on the curve; by default four for each epoch.
        intercept: whether to fit one. It is never dropped, and does not count towards `d`.

    Raises:
        ValueError: if the data or a setting is unusable.

    Examples:
        >>> import jax, numpy as np
        >>> from edropout import linear
        >>> X = np.random.default_rng(0).normal(size=(500, 20)) * np.geomspace(3, 0.1, 20)
        >>> y = X[:, 0] > X[:, 1]
        >>> fitted = linear.fit(jax.random.key(0), X[:400], y[:400], test=(X[400:], y[400:]))
        >>> fitted.features, fitted.draws, fitted.curve[-1]["test_error"] < 0.1
        (20, 10, True)
    """
    arm = find_arm(dropout, LINEAR_ARMS)
    require("below-one", rate=rate)
    require("fraction", smoothing=smoothing)
    require("positive", radius=radius)
    require("positive", "auto", "paper", "theorem", learning_rate=learning_rate)
    require("count", epochs=epochs, features=1 if features is None else features)
    require("whole", steps=steps)
    require("flag", intercept=intercept, shuffle=shuffle)
    examples, held_out, classes = _read_examples(X, y, test)
    passes = Fraction(int(steps), examples.targets.size) or int(epochs)
    evaluations = math.ceil(_EVALUATIONS_PER_EPOCH * passes) if evaluations is None else evaluations
    require("count", evaluations=evaluations)
    options = Options(
        arm,
        float(rate),
        passes,
        intercept,
        seed=tuple(jax.random.key_data(check_key(key)).tolist()),
        smoothing=float(smoothing),
        features=features,
        shuffle=shuffle,
        evaluations=int(evaluations),
    )
    solver = Solver(examples, options)
    columns, used = solver.data.columns, solver.data.non_empty.size
    if not used:
        raise InputError("X is all zeros, so there is nothing to learn from.")
    if not used <= solver.features <= MAX_COLUMNS:
        raise InputError(
            f"features must be from {used:,} (the non-empty columns) to {MAX_COLUMNS:,}, "
            f"not {features}."
        )

    grid: tuple[float, ...] = ()
    if learning_rate == "auto":
        step_size, grid = least_held_out_error(solver), LEARNING_RATES
    elif learning_rate == "paper":
        step_size, grid = fastest_in_training(solver), PAPERS_LEARNING_RATES
    elif learning_rate == "theorem":
        step_size = by_the_theorem(solver, radius)
    else:
        step_size = float(learning_rate)
    run = solver.run(step_size, held_out)

    def model(fitted: Coefficients) -> LinearModel:
        weights, offset = fitted if classes.size > 2 else (part[..., 0] for part in fitted)
        return LinearModel(classes, examples.rows.shape[1], columns, weights.T, offset)

    return Fit(
        last=model(run.last),
        average=model(run.average),
        learning_rate=step_size,
        learning_rate_at_edge=step_size in grid[:1] + grid[-1:],
        diverged=run.diverged,
        features=solver.features,
        draws=solver.masks.draws,
        noise=solver.masks.noise,
        curve=run.curve,
    )


def _read_examples(
    X: Any, y: Any, test: tuple[Any, Any] | None
) -> tuple[Examples, Examples | None, np.ndarray]:
    rows = as_rows(X, "X")
    labels = as_labels(y, "y", rows.shape[0])
    classes = find_classes(labels)
    examples = Examples(rows, as_targets(labels, "y", classes), np.ones(labels.size), classes.size)
    if test is None:
        return examples, None, classes
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise InputError("test must be a pair (X, y).")
    rows = as_rows(test[0], "test X", rows.shape[1])
    labels = as_labels(test[1], "test y", rows.shape[0])
    targets = as_targets(labels, "test y", classes)
    return examples, Examples(rows, targets, np.ones(labels.size), classes.size), classes
