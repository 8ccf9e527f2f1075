"""A user's data: its checks, and the rows that each trial trains on and is scored on."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from edropout._errors import InputError
from edropout.data import split_indices
from edropout.training._trainer import Pair

Preprocess = Callable[[Any], Callable[[Any], Any]]

_CACHED_SPLITS = 3  # tuning goes back and forth between three seeds


class Parts(NamedTuple):
    """`validation` is there only for early stopping."""

    train: Pair
    scored: Pair
    validation: Pair | None


class Examples:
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
        self.whole = _checked("train", train)
        self.train_size, self.early_stopping = train_size, early_stopping
        self.preprocess = preprocess
        count = len(self.whole[1])
        # The pool has every row of `train` that tuning does not score.
        if _is_share("validation", validation):
            self._pool, self._held_out = split_indices(count, validation)
            self.validation = _rows_of(self.whole, self._held_out)
        else:
            self._pool, self._held_out = np.arange(count), np.arange(0)
            self.validation = _checked("validation", validation, like=self.whole)
        self.test = None if _is_share("test", test) else _checked("test", test, like=self.whole)
        self.drawn_test_rows = 0 if self.test else max(1, round(test * count))
        if self.drawn_test_rows >= len(self._pool):
            raise InputError(
                f"Of {count} rows, validation takes {len(self._held_out)} and test "
                f"{self.drawn_test_rows}, which leaves none to train on. Lower those shares."
            )

    @property
    def pairs(self) -> list[Pair]:
        return [self.whole, *([self.test] if self.test else []), self.validation]

    @property
    def test_share(self) -> float:
        """Of the rows that test rows are drawn from. It is 0 if all seeds share a test set."""
        return self.drawn_test_rows / len(self._pool)

    @functools.cached_property
    def capacity(self) -> tuple[int, int]:
        """The most rows that any trial trains on, and is scored on."""
        test_rows = len(self.test[1]) if self.test else self.drawn_test_rows
        return len(self._split("test", 0)[0]), max(test_rows, len(self.validation[1]))

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for array in jax.tree.leaves(self.pairs):
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()

    @functools.cached_property
    def parts(self) -> Callable[[str, int], Parts]:
        """From a trial's split and seed to its data. Preprocessing is fitted once for each."""
        return functools.lru_cache(_CACHED_SPLITS)(self._parts)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "parts"}

    def _parts(self, split: str, seed: int) -> Parts:
        training_rows, test_rows = self._split(split, seed)
        train = _rows_of(self.whole, training_rows)
        transform = self.preprocess(train[0]) if self.preprocess else None

        def prepared(pair: Pair) -> Pair:
            if transform is None:
                return pair
            return _checked("the preprocessed data", (transform(pair[0]), pair[1]), least=1)

        is_tuning = split == "validation"
        validation = prepared(self.validation) if is_tuning or self.early_stopping else None
        if is_tuning and validation:
            scored = validation
        else:
            scored = prepared(self.test or _rows_of(self.whole, test_rows))
        return Parts(prepared(train), scored, validation if self.early_stopping else None)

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


def _rows_of(pair: Pair, rows: np.ndarray) -> Pair:
    if np.array_equal(rows, np.arange(len(pair[1]))):
        return pair  # a copy would double the memory
    return jax.tree.map(lambda leaf: leaf[rows], pair)


def _is_share(name: str, value: Any) -> bool:
    if isinstance(value, tuple | list):
        return False
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must be a share such as 0.2, or a pair (x, y), not {value!r:.60}.")
    return True


def _checked(name: str, pair: Any, like: Pair | None = None, least: int = 2) -> Pair:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a pair (x, y) of arrays.")
    y = _as_array(f"{name}'s y", pair[1])

    def is_rows(node: Any) -> bool:
        """A list with an item for each target is an array. Any other holds several arrays."""
        return isinstance(node, list | tuple) and (len(node) == len(y) or np.isscalar(node[0]))

    tree = dict(pair[0]) if isinstance(pair[0], Mapping) else pair[0]  # as from a tokenizer
    x = jax.tree.map(functools.partial(_as_array, f"{name}'s x"), tree, is_leaf=is_rows)
    for count in [len(leaf) for leaf in jax.tree.leaves(x)] or [0]:
        if count != len(y) or count < (1 if like else least):
            raise InputError(f"{name} has {count} examples and {len(y)} targets. Give one for each.")
    y = y.astype(np.int32) if y.dtype == bool else y
    for part, own, usual in zip("xy", (x, y), like or (), strict=False):
        if _row_shapes(own) != _row_shapes(usual):
            raise InputError(
                f"{name}'s {part} has rows of shape {_row_shapes(own)}, but train's has "
                f"{_row_shapes(usual)}. Pad or reshape them alike."
            )
    return x, y


def _as_array(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of several lengths. Pad them to one.") from None
    if array.dtype.kind in "OSUMm" or not array.ndim:
        raise InputError(
            f"{name} must be a dense array of numbers, not of {array.dtype}. "
            "Encode text as integers, and call toarray() on a sparse matrix."
        )
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Fill or drop those rows.")
    return array


def _row_shapes(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.shape[1:], tree)
