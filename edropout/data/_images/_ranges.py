"""Which stored value is white. That is decided once for a data set, so its splits agree."""

from collections.abc import Mapping

import numpy as np

from edropout._errors import InputError
from edropout.data._folders import tell

BYTE_WHITE = 2**8 - 1
SIXTEEN_BIT_WHITE = 2**16 - 1

_HALF_A_LEVEL = 0.5 / BYTE_WHITE  # of the range; an overshoot below it is a rounding error
_FEW_LEVELS = 8  # fractions up to this would be ruined by rounding to whole numbers
_VALUES_AT_ONCE = 2**20


def integer_white(where: object, brightest: int) -> int:
    """Return the top of the narrowest range of 8, 10, 12... bits that holds `brightest`."""
    bits = max(8, brightest.bit_length())
    bits += bits % 2  # as sensors have them, so that a dim 16-bit set is not taken for 15 bits
    if bits not in (8, 16):
        tell(f"The pixels of {where} reach {brightest:,}, so they are read as {bits}-bit values")
    return 2**bits - 1


def integers_to_bytes(values: np.ndarray, white: int) -> np.ndarray:
    """Keep the eight highest bits of the range."""
    return (values >> (white.bit_length() - 8)).astype(np.uint8)


def brightest_of(where: str, values: np.ndarray) -> float:
    """Return the greatest value, after refusing those that no range holds."""
    low, high = values.min().item(), values.max().item()
    if values.dtype.kind == "f":
        white = 1 if _is_up_to(1, high) else BYTE_WHITE
        is_usable = low > -_HALF_A_LEVEL * white and _is_up_to(white, high)
    else:
        is_usable = low >= 0
    if not is_usable:
        raise InputError(
            f"{where} runs from {low:g} to {high:g}. Rescale the pixels to run from 0 to 255, or "
            "from 0 to 1."
        )
    return high


def arrays_to_bytes(
    where: str, arrays: Mapping[str, np.ndarray]
) -> tuple[list[np.ndarray], int, tuple[str, ...]]:
    """Bring the named arrays of one file to uint8.

    Arrays of floats share one range, and so do arrays of wider integers. Those of uint8 and of
    booleans have their type's.

    Returns:
        The converted arrays, the value that stood for white, and `ImageData.once_misread`.
    """
    brightest = {
        name: brightest_of(f"{name} in {where}", array)
        for name, array in arrays.items()
        if array.dtype != np.uint8
    }
    floats = {name: high for name, high in brightest.items() if arrays[name].dtype.kind == "f"}
    integers = {name: high for name, high in brightest.items() if arrays[name].dtype.kind in "iu"}
    whites = {name: 1 for name in brightest if arrays[name].dtype == bool}
    misread: tuple[str, ...] = ()
    if floats:
        white = _float_white(where, floats, arrays)
        whites |= dict.fromkeys(floats, white)
        if any(high > 0 and (high <= 1) != (white == 1) for high in floats.values()):
            misread = (f"an array of floats was not read on the scale of 0 to {white}",)
    if integers:
        whites |= dict.fromkeys(integers, integer_white(where, int(max(integers.values()))))
    converted = [_to_bytes(array, whites.get(name)) for name, array in arrays.items()]
    return converted, max(whites.values(), default=BYTE_WHITE), misread


def _float_white(
    where: str, brightest: Mapping[str, float], arrays: Mapping[str, np.ndarray]
) -> int:
    if _is_up_to(1, max(brightest.values())):
        return 1
    for name, high in brightest.items():
        if high <= _FEW_LEVELS and any((piece % 1).any() for piece in _pieces(arrays[name])):
            reaches = " and ".join(f"{key} reaches {value:g}" for key, value in brightest.items())
            raise InputError(
                f"It is unclear whether 1 or 255 is white in {where}: {reaches}. Rescale or clip "
                "all splits to run from 0 to 1, or all from 0 to 255."
            )
    return BYTE_WHITE


def _is_up_to(white: int, value: float) -> bool:
    return value < white * (1 + _HALF_A_LEVEL)


def _to_bytes(array: np.ndarray, white: int | None) -> np.ndarray:
    if white is None:
        return np.ascontiguousarray(array)
    pixels = np.empty(array.shape, np.uint8)
    for target, piece in zip(_pieces(pixels), _pieces(array), strict=True):
        if array.dtype.kind in "iu":
            target[:] = integers_to_bytes(piece, white)
        else:
            levels = np.rint(piece.astype(np.float32) * np.float32(BYTE_WHITE / white))
            target[:] = levels.clip(0, BYTE_WHITE)
    return pixels


def _pieces(images: np.ndarray) -> list[np.ndarray]:
    """Return views of a few images each, so that no temporary array is as large as the whole."""
    return np.array_split(images, min(len(images), 1 + images.size // _VALUES_AT_ONCE))
