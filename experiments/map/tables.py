"""The tasks on a table of features. Their list, and each one's half, was fixed before any ran."""

import functools
import pickle
import warnings
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import fft
from sklearn import datasets
from sklearn.feature_extraction.text import CountVectorizer

from edropout.data import load_images, read_libsvm, split_indices
from edropout.paper import perceptron_task, rescaled
from edropout.study import Task
from experiments.sources import obtain

Pair = tuple[np.ndarray, np.ndarray]
Transform = Callable[[np.ndarray], np.ndarray]
Features = Callable[[np.ndarray], Transform]
"""Fits a transform to the training rows."""

STEPS = 1000
_MOST_SCORED_ROWS = 4000
_FREQUENCIES, _WORDS = 16, 1000


class TaskData(NamedTuple):
    """All the rows, and the stages of its features, which are fitted to each split anew."""

    x: np.ndarray
    y: np.ndarray
    training_rows: int = 1000
    stages: Sequence[Features] = ()

    @property
    def scored_share(self) -> float:
        """Of the validation rows, and of the test rows."""
        return min((len(self.y) - self.training_rows) // 2, _MOST_SCORED_ROWS) / len(self.y)

    def sample(self) -> Pair:
        """The features and labels of one training set."""
        x = self.x[: self.training_rows]
        return fit_features(self.stages, x)(x), self.y[: self.training_rows]


class TableTask(NamedTuple):
    """A `held_out` task plays no part in choosing the prediction's rule."""

    load: Callable[[Path | None], TaskData]
    held_out: bool
    on_hidden: bool = False

    def build(self, data_dir: Path | None) -> Task:
        table = self.load(data_dir)
        return perceptron_task(
            (table.x, table.y),
            table.scored_share,
            on_hidden=self.on_hidden,
            steps=STEPS,
            validation=table.scored_share,
            train_size=table.training_rows,
            preprocess=functools.partial(fit_features, table.stages),
        )


def fit_features(stages: Sequence[Features], train: np.ndarray) -> Transform:
    """Fit each stage in turn, and then the common scale."""
    transforms: list[Transform] = []

    def apply(x: np.ndarray, transform: Transform) -> np.ndarray:
        return np.asarray(transform(x), np.float32)

    for stage in (*stages, rescaled):
        transforms.append(stage(train))
        train = apply(train, transforms[-1])
    return lambda x: functools.reduce(apply, transforms, x)


def centred(train: np.ndarray) -> Transform:
    mean = train.mean(0)
    return lambda x: x - mean


def principal_components(count: int, train: np.ndarray) -> Transform:
    mean = train.mean(0)
    directions = np.linalg.svd(train - mean, full_matrices=False)[2][:count]
    # The signs are arbitrary, and differ between linear algebra libraries.
    signs = np.sign(directions[np.arange(count), abs(directions).argmax(1)])
    return lambda x: (x - mean) @ directions.T * signs


def _pooled(*parts: Pair) -> Pair:
    """In an order that does not depend on how a copy of the data has its rows."""
    x, y = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    x, y = np.ascontiguousarray(x.reshape(len(x), -1)), y.astype(np.int32)
    order = np.lexsort((y, np.array([zlib.crc32(row) for row in x])))[split_indices(len(y), 0)[0]]
    return x[order], y[order]


def _images(name: str, stages: Sequence[Features], data_dir: Path | None) -> TaskData:
    """Of the first ten classes, which for CIFAR-100 is a tenth of the images."""
    data = load_images(name, data_dir)
    x, y = _pooled(*((x[y < 10], y[y < 10]) for x, y in (data.train, data.test)))
    return TaskData(x, y, stages=stages)


def _spectra(train: np.ndarray) -> Transform:
    """The lowest frequencies of the cosine transform."""

    def lowest(x: np.ndarray) -> np.ndarray:
        spectra = fft.dctn(x.reshape(-1, 28, 28), axes=(1, 2), norm="ortho")
        return spectra[:, :_FREQUENCIES, :_FREQUENCIES].reshape(len(x), -1)

    return lowest


def _halved(train: np.ndarray) -> Transform:
    return lambda x: x.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(len(x), -1)


def _digits(stages: Sequence[Features], data_dir: Path | None) -> TaskData:
    return TaskData(*_pooled(datasets.load_digits(return_X_y=True)), 257, stages)


def _cora(data_dir: Path | None) -> TaskData:
    def read(part: str) -> np.ndarray:
        # The pickles are safe, since their checksums have been checked. They name old modules.
        with warnings.catch_warnings(action="ignore"):
            path = obtain(f"ind.cora.{part}", data_dir)
            array = pickle.loads(path.read_bytes(), encoding="latin-1")
        return array.argmax(1) if part.endswith("y") else array.toarray()

    return TaskData(*_pooled((read("allx"), read("ally")), (read("tx"), read("ty"))), 708)


def subjectivity(data_dir: Path | None) -> tuple[list[str], np.ndarray]:
    """Sentences from reviews and from plot summaries, shuffled, and their labels."""
    lines = obtain("subj.all", data_dir).read_text("latin-1").strip().split("\n")
    shuffled = [lines[row] for row in split_indices(len(lines), 0)[0]]
    return [line[2:] for line in shuffled], np.array([int(line[0]) for line in shuffled], np.int32)


def _subjective_words(data_dir: Path | None) -> TaskData:
    """A row is a sentence's number, so that each split can have its own vocabulary."""
    sentences, labels = subjectivity(data_dir)
    counts = CountVectorizer().fit_transform(sentences)

    def commonest_words(train: np.ndarray) -> Transform:
        common = np.argsort(-np.ravel(counts[train].sum(0)), stable=True)[:_WORDS]
        return lambda rows: counts[rows][:, common].toarray()

    return TaskData(np.arange(len(labels)), labels, stages=[commonest_words])


def _adult(data_dir: Path | None) -> TaskData:
    data = read_libsvm(obtain("a9a", data_dir))
    parts = ((part.features.toarray(), part.labels > 0) for part in (data.train, data.test))
    return TaskData(*_pooled(*parts))


def _cancer(data_dir: Path | None) -> TaskData:
    """Centred, but in the units that they were measured in."""
    return TaskData(*_pooled(datasets.load_breast_cancer(return_X_y=True)), 129, [centred])


def _of(name: str, *stages: Features) -> Callable[[Path | None], TaskData]:
    return functools.partial(_images, name, stages)


_COMPONENTS = functools.partial(principal_components, 256)
_DIGITS_COMPONENTS = functools.partial(_digits, [functools.partial(principal_components, 48)])

TABLE_TASKS = {
    "digits-components": TableTask(_DIGITS_COMPONENTS, held_out=False),
    "mnist-components": TableTask(_of("mnist", _COMPONENTS), held_out=False),
    "fashion-components": TableTask(_of("fashion_mnist", _COMPONENTS), held_out=True),
    "cifar-components": TableTask(_of("cifar100", _COMPONENTS), held_out=True),
    "mnist-spectra": TableTask(_of("mnist", centred, _spectra), held_out=False),
    "fashion-spectra": TableTask(_of("fashion_mnist", centred, _spectra), held_out=True),
    "cora-words": TableTask(_cora, held_out=False),
    "subj-words": TableTask(_subjective_words, held_out=True),
    "cancer-table": TableTask(_cancer, held_out=False),
    "adult-table": TableTask(_adult, held_out=True),
    "mnist-pixels": TableTask(_of("mnist", _halved), held_out=False),
    "fashion-pixels": TableTask(_of("fashion_mnist", _halved), held_out=True),
    "digits-hidden": TableTask(functools.partial(_digits, []), held_out=False, on_hidden=True),
    "mnist-hidden": TableTask(_of("mnist", _halved), held_out=False, on_hidden=True),
    "fashion-hidden": TableTask(_of("fashion_mnist", _halved), held_out=True, on_hidden=True),
    "adult-hidden": TableTask(_adult, held_out=True, on_hidden=True),
}
