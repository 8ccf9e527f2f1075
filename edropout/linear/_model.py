"""A trained linear classifier: prediction, saving and loading."""

import functools
import io
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from edropout._errors import InputError
from edropout._files import write_atomically
from edropout.linear._inputs import MAX_COLUMNS, as_rows

_FORMAT = 1


class LinearModel:
    """The classifier `P(y = classes[1] | x) = sigmoid(weights . x)`, from `fit` or `load_model`.

    Its methods take a dense array or a SciPy sparse matrix as wide as the training set.

    Attributes:
        classes: the training set's two labels, in sorted order.

    Example:
        >>> import jax
        >>> from edropout import linear
        >>> X, y = [[1.0, 0.0], [0.0, 1.0]], ["ham", "spam"]
        >>> model = linear.fit(jax.random.key(0), X, y, dropout="none", learning_rate=1.0).average
        >>> model.predict([[0.0, 2.0]]).tolist()
        ['spam']
    """

    def __init__(
        self, classes: np.ndarray, width: int, columns: np.ndarray, values: np.ndarray
    ) -> None:
        self.classes = classes
        self._width, self._columns, self._values = width, columns, values

    def __repr__(self) -> str:
        return f"<LinearModel of {self._width:,} columns and classes {self.classes.tolist()}>"

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """One weight for each column (read-only); zero where the training set has no value."""
        weights = np.zeros(self._width)
        weights[self._columns] = self._values
        weights.flags.writeable = False
        return weights

    def decision_function(self, X: Any) -> np.ndarray:
        """Return `weights . x` for each row; a positive value predicts `classes[1]`."""
        return as_rows(X, "X", self._width) @ self.weights

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probabilities of `classes[0]` and `classes[1]`, as two columns."""
        scores = self.decision_function(X)
        return special.expit(np.stack([-scores, scores], axis=1))

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's likelier label, and `classes[0]` on a tie."""
        return self.classes[(self.decision_function(X) > 0).astype(int)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as a NumPy `.npz` archive without pickles."""
        archive = io.BytesIO()
        np.savez(
            archive,
            format=_FORMAT,
            classes=self.classes,
            width=self._width,
            columns=self._columns,
            values=self._values,
        )
        write_atomically(Path(path), archive.getvalue())


def load_model(path: str | os.PathLike[str]) -> LinearModel:
    """Read a model that `LinearModel.save` wrote, or a run folder's. No code in the file can run.

    Example:
        >>> import jax, tempfile
        >>> from edropout import linear
        >>> fitted = linear.fit(jax.random.key(0), [[1.0], [-1.0]], [1, 2], learning_rate=1.0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fitted.average.save(f"{folder}/model.npz")
        ...     linear.load_model(f"{folder}/model.npz").predict([[-3.0]])
        array([2])
    """
    path = Path(path).expanduser()
    if path.is_dir():
        path /= "model.npz"
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            version = int(archive["format"])
            if version == _FORMAT:
                return _model_in(archive)
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or was not written by LinearModel.save. Save the model again."
        ) from error
    raise InputError(
        f"{path} has format {version}, and this release reads format {_FORMAT}. Upgrade edropout."
    )


def _model_in(archive: np.lib.npyio.NpzFile) -> LinearModel:
    classes, columns, values = archive["classes"], archive["columns"], archive["values"]
    width = int(archive["width"])
    if not (
        classes.shape == (2,)
        and columns.shape == values.shape == (columns.size,)
        and (columns.dtype.kind, values.dtype.kind) == ("i", "f")
        and 0 <= columns.min() <= columns.max() < width <= MAX_COLUMNS
    ):
        raise ValueError("the arrays do not agree")
    return LinearModel(classes, width, columns, values)
