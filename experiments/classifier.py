"""Set `DropoutClassifier` beside scikit-learn's `LogisticRegression`, as they come and tuned.

Tuning is a three-fold search on the training rows: over `C` for one, over the rate for the other.
Sets without a test part are split anew for each seed.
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
    for name, files in find_sparse_sets(data_dir).items():
        data = read_libsvm(*files)
        yield name, [(data.train.features, data.test.features, data.train.labels, data.test.labels)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="a folder of LIBSVM files")
    results: dict[str, dict[str, Any]] = {}
    for name, splits in problems(parser.parse_args().data_dir):
        results[name] = {}
        for label, build in MODELS.items():
            errors, picks = [], []
            for seed, (train, test, train_labels, test_labels) in enumerate(splits):
                model = build(seed).fit(train, train_labels)
                errors.append(1 - model.score(test, test_labels))
                picks.append(getattr(model, "best_params_", None))
            results[name][label] = {"errors": errors, "picks": picks}
            print(f"{name}, {label}: {np.mean(errors):.2%} {picks if picks[0] else ''}", flush=True)
    record("classifier", {"problems": results})


if __name__ == "__main__":
    main()
