"""A user's data: its checks, the rows of each trial, and the loss that its targets call for."""

import copy
import functools
import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from edropout._errors import InputError
from edropout.data import split_indices
from edropout.runs import Metrics
from edropout.training._step import Counted, Scores, classification_scores
from edropout.training._trainer import Pair

Preprocess = Callable[[Any], Callable[[Any], Any]]

_CACHED_SPLITS = 3  # tuning goes back and forth between three seeds
_NUMBERS = "biufcV"  # NumPy's kinds of them. To NumPy, bfloat16 is void.
# A feature is lost if 32 bits round it by this share of its range. One whose range is under the
# second share of the array's largest value holds only the rounding errors of 64 bits.
_MOST_ROUNDING, _CONSTANT = 0.01, 1e-13
_OTHER_TARGETS = (
    "Classes need an integer label for each row of outputs, or one-hot rows as wide. For anything "
    "else, pass scores. With z as the logits, tags from 0 to 1 take\n"
    "scores=lambda z, y: (optax.sigmoid_binary_cross_entropy(z, y), (z > 0) != (y > 0.5))\n"
    "and smoothed labels take\n"
    "scores=lambda z, y: (optax.softmax_cross_entropy(z, y), z.argmax(-1) != y.argmax(-1))"
)


class Parts(NamedTuple):
    """`validation` is there only for early stopping."""

    train: Pair
    scored: Pair
    validation: Pair | None


class _Given(NamedTuple):
    """`x` is a flat list of what the user gave: arrays, frames, sparse matrices and lists."""

    x: list[Any]
    structure: Any
    y: np.ndarray

    def rows(self, rows: np.ndarray) -> "_Given":
        if np.array_equal(rows, np.arange(len(self.y))):
            return self  # a copy would double the memory
        return _Given([_rows_of(leaf, rows) for leaf in self.x], self.structure, self.y[rows])

    def own_copy(self) -> Any:
        """`x`, for code that may change it in place."""
        return jax.tree.unflatten(self.structure, copy.deepcopy(self.x))


class UserData:
    """The arguments are those of `make_train`."""

    def __init__(
        self,
        train: Any,
        test: Any,
        validation: Any,
        *,
        train_size: int,
        early_stopping: bool,
        preprocess: Preprocess | None,
    ) -> None:
        self.whole = _given("train", train)
        self.train_size, self.early_stopping = train_size, early_stopping
        self.preprocess = preprocess
        count = len(self.whole.y)
        # The pool has every row of `train` that tuning does not score.
        if _is_share("validation", validation):
            self._pool, self._held_out = split_indices(count, validation)
            self.validation = self.whole.rows(self._held_out)
        else:
            self._pool, self._held_out = np.arange(count), np.arange(0)
            self.validation = _given("validation", validation, like=train)
        self.test = None if _is_share("test", test) else _given("test", test, like=train)
        self.drawn_test_rows = 0 if self.test else max(1, round(test * count))
        if self.drawn_test_rows >= len(self._pool):
            raise InputError(
                f"Of {count} rows, validation takes {len(self._held_out)} and test "
                f"{self.drawn_test_rows}, which leaves none to train on. Lower those shares."
            )
        self.sha256 = self._sha256()
        if preprocess is None:
            numbers = self._as_numbers(self._sets)
            self.whole, self.validation = numbers["train"], numbers["validation"]
            self.test = numbers.get("test")

    @property
    def _sets(self) -> dict[str, _Given]:
        test = {"test": self.test} if self.test else {}
        return {"train": self.whole, **test, "validation": self.validation}

    @property
    def test_share(self) -> float:
        """Of the rows that test rows are drawn from. It is 0 if all seeds share a test set."""
        return self.drawn_test_rows / len(self._pool)

    @functools.cached_property
    def capacity(self) -> tuple[int, int]:
        """The most rows that any trial trains on, and is scored on."""
        test_rows = len(self.test.y) if self.test else self.drawn_test_rows
        return len(self._split("test", 0)[0]), max(test_rows, len(self.validation.y))

    @functools.cached_property
    def parts(self) -> Callable[[str, int], Parts]:
        """From a trial's split and seed to its data. Preprocessing is fitted once for each."""
        return functools.lru_cache(_CACHED_SPLITS)(self.fresh_parts)

    def forget_parts(self) -> None:
        vars(self).pop("parts", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "parts"}

    def default_scores(self, counted: Counted | None) -> tuple[Scores, Metrics]:
        """Cross-entropy and the error rate for labels and one-hot rows, or the squared error."""
        targets = [each.y for each in self._sets.values()]
        is_one_hot = all(_is_one_hot(y, may_be_padded=bool(counted)) for y in targets)
        if counted:
            pairs = self._prepared(self._sets).values()
            targets = [_counted_targets(x, y, counted) for x, y in pairs]
        if not (is_one_hot or np.issubdtype(self.whole.y.dtype, np.integer)):
            if _is_like_classes(targets[0]):
                raise InputError(f"y holds floats that look like classes or tags. {_OTHER_TARGETS}")
            return squared_errors, Metrics("squared error")
        labels = np.concatenate([y.ravel() for y in targets])
        if labels.min() < 0:
            raise InputError(
                f"Labels must run from 0, but y holds {labels.min()}. Encode them. If that marks "
                "padding, pass where=lambda x, y: y >= 0."
            )
        return ClassScores(int(labels.max()) + 1, is_one_hot), Metrics("error rate", percent=True)

    def _sha256(self) -> str:
        """Of the data as it was given. Objects other than text and numbers count as alike."""
        digest = hashlib.sha256()
        for leaf in [leaf for each in self._sets.values() for leaf in (*each.x, each.y)]:
            array = np.asarray(leaf, object if isinstance(leaf, list) else None)
            if array.dtype.kind not in _NUMBERS:
                digest.update(json.dumps(array.tolist(), default=lambda _: None).encode())
            else:
                digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()

    def fresh_parts(self, split: str, seed: int) -> Parts:
        training_rows, test_rows = self._split(split, seed)
        sets = {"train": self.whole.rows(training_rows)}
        if split == "test":
            sets["test"] = self.test or self.whole.rows(test_rows)
        if split == "validation" or self.early_stopping:
            sets["validation"] = self.validation
        pairs = self._prepared(sets)
        stop_on = pairs["validation"] if self.early_stopping else None
        return Parts(pairs["train"], pairs[split], stop_on)

    def _prepared(self, sets: dict[str, _Given]) -> dict[str, Pair]:
        """The sets as the model gets them, with any preprocessing fitted to "train"."""
        if self.preprocess:
            transform = self.preprocess(sets["train"].own_copy())
            if not callable(transform):
                raise InputError(
                    "preprocess must return the function that transforms x, as in "
                    f"lambda x: StandardScaler().fit(x).transform. It gave {transform!r:.40}."
                )
            pairs = {
                f"the preprocessed {name}": (transform(each.own_copy()), each.y)
                for name, each in sets.items()
            }
            like = pairs["the preprocessed train"]
            numbers = self._as_numbers({name: _given(name, pairs[name], like) for name in pairs})
            sets = dict(zip(sets, numbers.values(), strict=True))
        return {
            name: (jax.tree.unflatten(each.structure, each.x), each.y)
            for name, each in sets.items()
        }

    @staticmethod
    def _as_numbers(sets: dict[str, _Given]) -> dict[str, _Given]:
        """Every `x` as arrays, with rows like those of the first set."""
        numbers, shapes = {}, []
        for name, each in sets.items():
            x = [_as_array(f"{name}'s x", _without_booleans(leaf)) for leaf in each.x]
            numbers[name] = each._replace(x=x)
            rows = jax.tree.unflatten(each.structure, [leaf.shape[1:] for leaf in x])
            shapes.append({"x": rows, "y": each.y.shape[1:]})
            for part in "xy":
                if shapes[-1][part] != shapes[0][part]:
                    raise InputError(
                        f"{name}'s {part} has rows of shape {shapes[-1][part]}, but train's has "
                        f"{shapes[0][part]}. Pad or reshape them alike."
                    )
        return numbers

    def _split(self, split: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `train` to train on, and those that were drawn for the test."""
        # RandomState's stream is frozen, so no NumPy release changes the split of a resumed run.
        order = self._pool if self.test else np.random.RandomState(seed).permutation(self._pool)
        test_rows, rows = np.split(order, [self.drawn_test_rows])
        if split == "test" and not self.early_stopping:
            rows = np.concatenate([rows, self._held_out])
            if not self.train_size:
                rows = np.sort(rows)
        if self.train_size and self.test and not len(self._held_out):
            rows = rows[split_indices(len(rows), 0)[0]]  # they may be sorted by class
        return rows[: self.train_size or None], test_rows


def _rows_of(leaf: Any, rows: np.ndarray) -> Any:
    if isinstance(leaf, list):
        return [leaf[row] for row in rows]
    return getattr(leaf, "iloc", leaf)[rows]


def _is_share(name: str, value: Any) -> bool:
    if isinstance(value, tuple | list):
        return False
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(
            f"{name} must be a share such as 0.2, or a pair (x, y), not {value!r:.60}."
        )
    return True


def _given(name: str, pair: Any, like: Any = None) -> _Given:
    """Check a pair, and put its frames' columns in the order of the training pair `like`."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a pair (x, y) of arrays.")
    y = _as_array(f"{name}'s y", _matched(f"{name}'s y", pair[1], like[1]) if like else pair[1])
    x, structure = _flattened(pair[0], len(y))
    if like and structure == (usual := _flattened(like[0], len(like[1])))[1]:
        x = [_matched(f"{name}'s x", *both) for both in zip(x, usual[0], strict=True)]
    for count in [len(leaf) if isinstance(leaf, list) else leaf.shape[0] for leaf in x] or [0]:
        if count != len(y) or count < (1 if like else 2):
            raise InputError(
                f"{name} has {count} examples and {len(y)} targets. Give one for each."
            )
    return _Given(x, structure, y.astype(np.int32) if y.dtype == bool else y)


def _flattened(x: Any, count: int) -> tuple[list[Any], Any]:
    def is_rows(node: Any) -> bool:
        """A list with an item for each target is an array. Any other holds several arrays."""
        is_list = isinstance(node, list | tuple)
        return is_list and (len(node) == count or all(map(np.isscalar, node[:1])))

    def with_rows(leaf: Any) -> Any:
        if sparse.issparse(leaf):
            return leaf.tocsr()
        if hasattr(leaf, "iloc"):
            return leaf
        if hasattr(leaf, "columns") and hasattr(leaf, "to_pandas"):  # Arrow and Polars
            return leaf.to_pandas()
        try:
            array = np.asarray(leaf)
        except ValueError:
            return list(leaf)  # rows of several lengths, which `preprocess` may pad
        is_text = isinstance(leaf, list | tuple) and array.dtype.kind not in _NUMBERS
        return list(leaf) if is_text else np.atleast_1d(array)

    tree = dict(x) if isinstance(x, Mapping) else x  # as from a tokenizer
    leaves, structure = jax.tree.flatten(tree, is_rows)
    return [with_rows(leaf) for leaf in leaves], structure


def _matched(name: str, frame: Any, usual: Any) -> Any:
    if not (_is_frame(frame) and _is_frame(usual)):
        return frame
    own, wanted = list(frame.columns), list(usual.columns)
    if own == wanted:
        return frame
    if unshared := set(own) ^ set(wanted):
        raise InputError(
            f"{name} must have train's columns, but only one of them has "
            f"{sorted(map(str, unshared))[:10]}. Add, drop or rename those."
        )
    if not (frame.columns.is_unique and usual.columns.is_unique):
        raise InputError(
            f"{name} has train's columns in another order, and a name twice. Rename it."
        )
    return frame[wanted]


def _is_frame(values: Any) -> bool:
    return hasattr(values, "iloc") and values.ndim == 2


def _without_booleans(values: Any) -> Any:
    """A frame's booleans are features, where an array of them may be a mask."""
    if _is_frame(values) and any(dtype.kind == "b" for dtype in values.dtypes):
        return values.apply(
            lambda column: column.astype(float) if column.dtype.kind == "b" else column
        )
    return values


def _as_array(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":  # as nullable columns are
            array = np.array(array.tolist())
    except ValueError:
        raise InputError(f"{name} has rows of several lengths. Pad them to one.") from None
    is_missing = hasattr(values, "isna") and np.asarray(values.isna()).any()
    if not is_missing and (array.dtype.kind not in _NUMBERS or not array.ndim):
        raise InputError(
            f"{name} must be a dense array of numbers, not of {array.dtype}. "
            "Encode text as integers, and call toarray() on a sparse matrix."
        )
    if is_missing or not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Fill or drop those rows.")
    _check_it_fits(name, array)
    return array


def _check_it_fits(name: str, array: np.ndarray) -> None:
    """JAX cuts 64 bits to 32 without a word."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype or not array.size:
        return
    with np.errstate(over="ignore"):
        rounding = abs(array.astype(dtype) - array).max(0)
    is_lost = rounding > 0
    if array.dtype.kind == "f":
        spread = np.ptp(array, axis=0)
        varies = spread > _CONSTANT * abs(array).max()
        is_lost = np.isinf(rounding) | (varies & (rounding > _MOST_ROUNDING * spread))
    if array.dtype.kind != "c" and is_lost.any():
        column = np.argmax(is_lost)
        values = array.reshape(len(array), -1)[:, column]
        raise InputError(
            f"{name} runs from {values.min()} to {values.max()} in column {column}, which does "
            "not survive JAX's 32 bits. Centre and scale such values, or renumber them from 0."
        )


def _is_one_hot(y: np.ndarray, may_be_padded: bool) -> bool:
    """Padding may be marked by a negative number, or by no 1."""
    if y.ndim < 2 or y.shape[-1] < 2:
        return False
    rows = y[(y >= 0).all(-1) & y.any(-1)] if may_be_padded else y
    return bool(rows.size and np.isin(rows, (0, 1)).all() and (rows.sum(-1) == 1).all())


def _is_like_classes(y: np.ndarray) -> bool:
    """Whether each column has two values at most, or each row is a distribution."""
    is_soft = y.ndim > 1 and y.shape[-1] > 1 and y.min() >= 0 and abs(y.sum(-1) - 1).max() < 0.02
    return bool(is_soft or np.all((y == y.min(0)) | (y == y.max(0))))


def _counted_targets(x: Any, y: np.ndarray, counted: Counted) -> np.ndarray:
    real = np.asarray(counted(x, y), bool)
    if real.shape != y.shape[: real.ndim] or not real.ndim:
        raise InputError(f"where must give y's shape, {y.shape}, but it gives {real.shape}.")
    return y[real]


@dataclass(frozen=True)
class ClassScores:
    """The outputs' shape tells a label for each token from a column of labels and from one-hot."""

    classes: int
    may_be_one_hot: bool

    def __call__(self, logits: Array, y: Array) -> tuple[Array, Array]:
        positions, outputs = logits.shape[:-1], logits.shape[-1]
        if y.shape == logits.shape and self.may_be_one_hot:
            return classification_scores(logits, y.argmax(-1))
        if y.shape not in (positions, (*positions, 1)) or not jnp.issubdtype(y.dtype, jnp.integer):
            raise InputError(
                f"For {len(y)} examples, y has shape {y.shape} and the outputs {logits.shape}. "
                f"{_OTHER_TARGETS}"
            )
        if outputs < max(self.classes, 2):
            raise InputError(
                f"The labels run up to {self.classes - 1}, but the model has {outputs} "
                "outputs. Give it one for each class, or pass scores."
            )
        # Padding may hold any label, and one out of range would make the gradient NaN.
        return classification_scores(logits, jnp.clip(y.reshape(positions), 0, outputs - 1))


def squared_errors(outputs: Array, targets: Array) -> tuple[Array, Array]:
    if outputs.squeeze().shape != targets.squeeze().shape:
        raise InputError(
            f"y is real, so the loss is the squared error, but the outputs have shape "
            f"{outputs.shape} and y {targets.shape}. For classes, pass y as integers."
        )
    squares = (outputs.reshape(targets.shape) - targets) ** 2
    return squares, squares
