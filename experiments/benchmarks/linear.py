"""Time `edropout.linear.fit` beside scikit-learn and a NumPy loop, on data shaped like news20.

    python -m experiments.benchmarks.linear

The epoch is our masks and steps. The whole call adds checks, set-up and one evaluation. Both are
divided by scikit-learn's whole call for one epoch. It uses one thread, and we use two.
"""

import functools
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from rich.console import Console
from rich.table import Table
from scipy import sparse, special
from sklearn.linear_model import SGDClassifier

from edropout import linear
from edropout._arms import LINEAR_ARMS
from experiments.recording import record

ROWS, COLUMNS = 20_000, 1_355_191
LEARNING_RATE = 0.5
ROUNDS = 5
REFERENCE = "scikit-learn, no dropout"
PAPER = "data-dependent"


def text_like(rows: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return unit rows of log-normal length, whose columns are scattered and follow Zipf's law."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(5.94, 1.0, rows).clip(1, 20_000).astype(np.int32)
    indptr = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    ranks = (COLUMNS ** rng.random(indptr[-1])).astype(np.int32) - 1
    columns = rng.permutation(COLUMNS).astype(np.int32)[ranks]
    X = sparse.csr_array((np.ones(columns.size), columns, indptr), shape=(rows, COLUMNS))
    X.sum_duplicates()
    lengths = np.diff(X.indptr)
    X.data = np.repeat(lengths**-0.5, lengths)
    return X, X @ rng.normal(size=COLUMNS) > 0


def widened(X: sparse.csr_array, factor: int) -> sparse.csr_array:
    """Return the same non-zeros, spread over `factor` times the columns."""
    rng = np.random.default_rng(1)
    columns = X.indices * factor + rng.integers(factor, size=COLUMNS, dtype=np.int32)[X.indices]
    return sparse.csr_array((X.data, columns, X.indptr), shape=(X.shape[0], X.shape[1] * factor))


def ours(X: sparse.csr_array, y: np.ndarray, dropout: str) -> float:
    fitted = linear.fit(
        jax.random.key(0),
        X,
        y,
        dropout=dropout,
        epochs=1,
        learning_rate=LEARNING_RATE,
        evaluations=1,
    )
    return fitted.curve[-1]["seconds"]


def classifier(X: sparse.csr_array, y: np.ndarray) -> None:
    """Its intercept is work that scikit-learn is spared here."""
    linear.DropoutClassifier(epochs=1, learning_rate=LEARNING_RATE, random_state=0).fit(X, y)


def scikit_learn(X: sparse.csr_array, y: np.ndarray) -> None:
    SGDClassifier(
        loss="log_loss",
        penalty=None,
        fit_intercept=False,
        learning_rate="constant",
        eta0=LEARNING_RATE,
        average=True,
        max_iter=1,
        tol=None,
        random_state=0,
    ).fit(X, y)


def numpy_loop(X: sparse.csr_array, y: np.ndarray) -> None:
    """Data-dependent dropout written plainly, with one `Generator.multinomial` call a row."""
    rng = np.random.default_rng(0)
    scales = np.sqrt(np.bincount(X.indices, X.data**2, X.shape[1]))
    probs, draws = scales / scales.sum(), np.count_nonzero(scales) // 2
    weights, lag = np.zeros((2, X.shape[1]))
    for step, row in enumerate(rng.permutation(y.size), 1):
        entries = slice(X.indptr[row], X.indptr[row + 1])
        columns = X.indices[entries]
        own = probs[columns]
        masked = X.data[entries] * rng.multinomial(draws, np.append(own, 0))[:-1] / (draws * own)
        change = LEARNING_RATE * (y[row] - special.expit(weights[columns] @ masked)) * masked
        weights[columns] += change
        lag[columns] += step * change
    weights -= lag / y.size


def median_seconds(calls: dict[str, Callable[[], float | None]]) -> dict[str, dict[str, float]]:
    """Time the calls in turn, so that a slow spell hits them alike; the first round warms up.

    A call may return the time of its epoch alone. Otherwise the whole call counts as the epoch.
    """
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in calls}
    for _ in range(1 + ROUNDS):
        for name, call in calls.items():
            started = time.perf_counter()
            epoch = call()
            whole = time.perf_counter() - started
            times[name].append((epoch or whole, whole))
    medians = {name: np.median(pairs[1:], axis=0).tolist() for name, pairs in times.items()}
    return {name: {"epoch": epoch, "call": call} for name, (epoch, call) in medians.items()}


def with_ratios(seconds: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    reference = seconds[REFERENCE]["call"]
    return {
        name: times | {f"{part}_ratio": value / reference for part, value in times.items()}
        for name, times in seconds.items()
    }


def show(title: str, results: dict[str, dict[str, float]]) -> None:
    table = Table("", "Epoch, s", "Ratio", "Whole call, s", "Ratio", title=title)
    for name, row in results.items():
        cells = (row[key] for key in ("epoch", "epoch_ratio", "call", "call_ratio"))
        table.add_row(name, *(f"{cell:.2f}" for cell in cells))
    Console().print(table)


def peak_gigabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def time_scattered(X: sparse.csr_array, y: np.ndarray) -> dict[str, dict[str, float]]:
    return median_seconds(
        {
            REFERENCE: functools.partial(scikit_learn, X, y),
            **{arm: functools.partial(ours, X, y, arm) for arm in LINEAR_ARMS},
            "DropoutClassifier": functools.partial(classifier, X, y),
            "NumPy multinomial loop": functools.partial(numpy_loop, X, y),
            "wide": functools.partial(ours, widened(X, 10), y, PAPER),
            "short": functools.partial(ours, X[: ROWS // 10], y[: ROWS // 10], PAPER),
        }
    )


def time_by_frequency(X: sparse.csr_array, y: np.ndarray) -> dict[str, dict[str, float]]:
    """With the frequent columns side by side, fewer cache misses hide the cost of the rest."""
    X = X[:, np.argsort(-X.sum(axis=0), kind="stable")]
    X.sort_indices()
    arms: dict[str, Any] = {arm: functools.partial(ours, X, y, arm) for arm in LINEAR_ARMS}
    arms["DropoutClassifier"] = functools.partial(classifier, X, y)
    return median_seconds({REFERENCE: functools.partial(scikit_learn, X, y), **arms})


def main() -> None:
    X, y = text_like(ROWS)
    data = {
        "rows": ROWS,
        "columns": COLUMNS,
        "non_empty_columns": int(np.count_nonzero(X.sum(axis=0))),
        "non_zeros": int(X.nnz),
        "longest_row": int(np.diff(X.indptr).max()),
    }
    print(", ".join(f"{name}: {value:,}" for name, value in data.items()))

    scattered = time_scattered(X, y)
    wide, short = scattered.pop("wide"), scattered.pop("short")
    scaling = {
        "ten_times_columns": wide["call"] / scattered[PAPER]["call"],
        "ten_times_rows": scattered[PAPER]["call"] / short["call"],
    }
    layouts = {
        "scattered columns": with_ratios(scattered),
        "frequent columns first": with_ratios(time_by_frequency(X, y)),
    }
    for title, results in layouts.items():
        show(title, results)
    print(f"Ten times the columns take {scaling['ten_times_columns']:.2f} times as long.")
    print(f"Ten times the rows take {scaling['ten_times_rows']:.2f} times as long.")
    print(f"Peak memory of this whole process: {peak_gigabytes():.2f} GB.")
    summary = {"scaling": scaling, "peak_gigabytes": peak_gigabytes()}
    record("linear-cpu", {"data": data, "layouts": layouts, **summary})


if __name__ == "__main__":
    main()
