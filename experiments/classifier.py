"""Set `DropoutClassifier` beside scikit-learn's `LogisticRegression`, as they come and tuned.

Tuning is a three-fold search on the training rows: over `C` for one, over the rate for the other.
Sets without a test part are split anew for each seed. Each set is also cut to 100 training
rows, on which nothing is tuned.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler

from edropout.data import find_sparse_sets, read_libsvm
from edropout.linear import DropoutClassifier
from experiments.recording import record

SEEDS = range(3)
FEW_ROWS = 100
STRENGTHS = (0.01, 0.1, 1, 10, 100, 1000, 10_000)
RATES = (0.0, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9)

MODELS: dict[str, Callable[[int], Any]] = {
    "LogisticRegression": lambda seed: LogisticRegression(max_iter=2000),
    "LogisticRegression, tuned": lambda seed: GridSearchCV(
        LogisticRegression(max_iter=2000), {"C": STRENGTHS}, cv=3
    ),
    "DropoutClassifier": lambda seed: DropoutClassifier(random_state=seed),
    "DropoutClassifier, tuned": lambda seed: GridSearchCV(
        DropoutClassifier(random_state=seed), {"rate": RATES}, cv=3
    ),
}


def standardised_splits(X: np.ndarray, y: np.ndarray) -> list[tuple[Any, ...]]:
    splits = []
    for seed in SEEDS:
        train, test, *labels = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
        scaler = StandardScaler().fit(train)
        splits.append((scaler.transform(train), scaler.transform(test), *labels))
    return splits


def problems(data_dir: Path | None) -> Iterator[tuple[str, list[tuple[Any, ...]]]]:
    """Yield each name with its splits: rows to train and to test on, then their labels."""
    for name in ("wine", "breast_cancer", "digits"):
        yield name, standardised_splits(*getattr(datasets, f"load_{name}")(return_X_y=True))
    skewed = datasets.make_classification(
        5000, 40, n_informative=10, weights=[0.95], random_state=0
    )
    yield "generated, 95 to 5", standardised_splits(*skewed)
    y = np.arange(2000) % 2
    counts = np.random.default_rng(0).poisson(np.where(y, 0.2, 0.1)[:, None], (len(y), 600))
    yield "generated, longer documents", [(counts[:200], counts[200:], y[:200], y[200:])]
    for name, files in find_sparse_sets(data_dir).items():
        data = read_libsvm(*files)
        yield name, [(data.train.features, data.test.features, data.train.labels, data.test.labels)]


def with_few_rows(splits: list[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    for seed in SEEDS:
        train, test, train_labels, test_labels = splits[seed % len(splits)]
        rows = np.random.default_rng(seed).permutation(len(train_labels))[:FEW_ROWS]
        yield train[rows], test, train_labels[rows], test_labels


def measure(name: str, splits: list[tuple[Any, ...]], labels: list[str]) -> dict[str, Any]:
    results = {}
    for label in labels:
        errors, picks = [], []
        for seed, (train, test, train_labels, test_labels) in enumerate(splits):
            model = MODELS[label](seed).fit(train, train_labels)
            errors.append(1 - model.score(test, test_labels))
            picks.append(getattr(model, "best_params_", None))
        results[label] = {"errors": errors, "picks": picks}
        print(f"{name}, {label}: {np.mean(errors):.2%} {picks if picks[0] else ''}", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="a folder of LIBSVM files")
    results, untuned = {}, [label for label in MODELS if "tuned" not in label]
    for name, splits in problems(parser.parse_args().data_dir):
        cut = f"{name}, {FEW_ROWS} rows"
        results[cut] = measure(cut, list(with_few_rows(splits)), untuned)
        results[name] = measure(name, splits, list(MODELS))
    record("classifier", {"problems": results})


if __name__ == "__main__":
    main()
