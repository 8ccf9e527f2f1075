"""Reading CIFAR's pickles without letting them run code.

A pickle gets no real NumPy constructor, because those can be made to treat bytes as pointers.
It gets stand-ins that do one thing: view bytes as an array of integers.
"""

import io
import pickle
import re
from typing import Any

import numpy as np


def load_record(content: bytes) -> dict[str, Any]:
    """Unpickle a dictionary of plain values and integer arrays, from Python 2 or 3."""
    record = _Unpickler(io.BytesIO(content), encoding="bytes").load()
    if not isinstance(record, dict):
        raise pickle.UnpicklingError("it holds no dictionary")
    return {
        _text(key): value.array if isinstance(value, _Array) else value
        for key, value in record.items()
    }


class _IntegerType:
    def __init__(self, code: str | bytes, *_flags: Any) -> None:
        if not re.fullmatch("[iu][1248]", _text(code)):
            raise pickle.UnpicklingError(f"it holds an array of type {_text(code)}, not integers")
        self.dtype = np.dtype(_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if _text(state[1]) == ">" else "<")


class _Array:
    array: np.ndarray | None = None

    def __init__(self, *_placeholders: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _version, shape, kind, is_fortran, buffer = state
        flat = np.frombuffer(buffer, kind.dtype)
        self.array = flat.reshape(shape, order="F" if is_fortran else "C")


def _array_from_buffer(buffer: bytes, kind: _IntegerType, shape: Any, order: str) -> _Array:
    array = _Array()
    array.__setstate__((1, shape, kind, order == "F", buffer))
    return array


def _scalar(kind: _IntegerType, buffer: bytes) -> int:
    return np.frombuffer(buffer, kind.dtype).item()


def _latin1_bytes(text: str, _encoding: str) -> bytes:
    """How Python 3 writes bytes under protocol 2."""
    return text.encode("latin1")


_STAND_INS = {
    "numpy.dtype": _IntegerType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array_from_buffer,
    "_codecs.encode": _latin1_bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}")
        if stand_in is None:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which was refused")
        return stand_in


def _text(value: Any) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)
