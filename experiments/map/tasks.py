"""The tasks. The list, and each task's half, were fixed before any of them was run."""

import functools
import pickle
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import fft
from sklearn import datasets
from sklearn.feature_extraction.text import CountVectorizer

from edropout.data import load_images, read_libsvm, split_indices
from edropout.paper import Pair, Splits, digits
from experiments.sources import obtain

TRAINING_ROWS, SCORED_ROWS = 1000, 4000
_COMPONENTS, _FREQUENCIES, _WORDS = 256, 16, 1000

Load = Callable[[Path | None], Splits]


class Task(NamedTuple):
    """A `held_out` task plays no part in choosing the prediction's rule or a new variant."""

    load: Load
    kind: str
    held_out: bool

    @property
    def on_hidden(self) -> bool:
        return self.kind == "hidden layers"


def _split(whole: Pair, test: Pair | None = None, training_rows: int = TRAINING_ROWS) -> Splits:
    """Validation and test sets are of one size, so that they share their compiled programs."""
    (x, y), rest = _shuffled(whole), slice(training_rows, None)
    if test is None:
        middle = (len(y) + training_rows) // 2
        test, rest = (x[middle:], y[middle:]), slice(training_rows, middle)
    test = _shuffled(test)
    size = min(len(y[rest]), len(test[1]), SCORED_ROWS)
    return Splits(
        (x[:training_rows], y[:training_rows]),
        (x[rest][:size], y[rest][:size]),
        (test[0][:size], test[1][:size]),
    ).mapped(lambda x: x.reshape(len(x), -1))


def _shuffled(pair: Pair) -> Pair:
    """In an order that does not depend on how a copy of the data has its rows."""
    x, y = np.ascontiguousarray(pair[0]), pair[1].astype(np.int32)
    order = np.lexsort((y, np.array([zlib.crc32(row) for row in x])))[split_indices(len(y), 0)[0]]
    return x[order], y[order]


def _pixels(name: str, data_dir: Path | None) -> Splits:
    """Of the first ten classes, which for CIFAR-100 is a tenth of the images."""
    data = load_images(name, data_dir)
    train, test = ((x[y < 10], y[y < 10]) for x, y in (data.train, data.test))
    return _split(train, test)


def _components(name: str, data_dir: Path | None) -> Splits:
    return _pixels(name, data_dir).principal_components(_COMPONENTS)


def _spectra(name: str, data_dir: Path | None) -> Splits:
    """The lowest frequencies of the cosine transform of the centred images."""

    def lowest(x: np.ndarray) -> np.ndarray:
        spectra = fft.dctn(x.reshape(-1, 28, 28), axes=(1, 2), norm="ortho")
        return spectra[:, :_FREQUENCIES, :_FREQUENCIES].reshape(len(x), -1)

    return _pixels(name, data_dir).centred().mapped(lowest)


def _halved(name: str, data_dir: Path | None) -> Splits:
    def pooled(x: np.ndarray) -> np.ndarray:
        return x.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(len(x), -1)

    return _pixels(name, data_dir).mapped(pooled)


def _cora(data_dir: Path | None) -> Splits:
    def read(part: str) -> np.ndarray:
        # The pickles are safe, since their checksums have been checked. They name old modules.
        with warnings.catch_warnings(action="ignore"):
            path = obtain(f"ind.cora.{part}", data_dir)
            array = pickle.loads(path.read_bytes(), encoding="latin-1")
        return array.argmax(1) if part.endswith("y") else array.toarray()

    return _split((read("allx"), read("ally")), (read("tx"), read("ty")), training_rows=708)


def _subjectivity(data_dir: Path | None) -> Splits:
    lines = obtain("subj.all", data_dir).read_text("latin-1").strip().split("\n")
    counts = CountVectorizer().fit_transform(line[2:] for line in lines)
    common = np.argsort(-np.ravel(counts.sum(0)), stable=True)[:_WORDS]
    return _split((counts[:, common].toarray(), np.array([int(line[0]) for line in lines])))


def _adult(data_dir: Path | None) -> Splits:
    data = read_libsvm(obtain("a9a", data_dir))
    train, test = ((part.features.toarray(), part.labels > 0) for part in (data.train, data.test))
    return _split(train, test)


def _cancer(data_dir: Path | None) -> Splits:
    """Centred, but in the units that they were measured in."""
    return _split(datasets.load_breast_cancer(return_X_y=True), training_rows=129).centred()


def _of(features: Callable[..., Splits], name: str) -> Load:
    return functools.partial(features, name)


TASKS = {
    "digits-components": Task(lambda _: digits().principal_components(48), "components", False),
    "mnist-components": Task(_of(_components, "mnist"), "components", False),
    "fashion-components": Task(_of(_components, "fashion_mnist"), "components", True),
    "cifar-components": Task(_of(_components, "cifar100"), "components", True),
    "mnist-spectra": Task(_of(_spectra, "mnist"), "spectra", False),
    "fashion-spectra": Task(_of(_spectra, "fashion_mnist"), "spectra", True),
    "cora-words": Task(_cora, "words", False),
    "subj-words": Task(_subjectivity, "words", True),
    "cancer-table": Task(_cancer, "tables", False),
    "adult-table": Task(_adult, "tables", True),
    "mnist-pixels": Task(_of(_halved, "mnist"), "pixels", False),
    "fashion-pixels": Task(_of(_halved, "fashion_mnist"), "pixels", True),
    "digits-hidden": Task(lambda _: digits(), "hidden layers", False),
    "mnist-hidden": Task(_of(_halved, "mnist"), "hidden layers", False),
    "fashion-hidden": Task(_of(_halved, "fashion_mnist"), "hidden layers", True),
    "adult-hidden": Task(_adult, "hidden layers", True),
}
