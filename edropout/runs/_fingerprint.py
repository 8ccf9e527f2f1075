"""Telling whether code still does what it did when a folder was started.

Source text changes with every comment, and compiled programs change with every JAX. So a part is
described by the numbers that it computes, which are compared with room for rounding.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_KEPT_NUMBERS = 16


def approximately(values: ArrayLike, tolerance: float) -> dict[str, Any]:
    """Describe numbers that another machine may compute a little differently.

    Many numbers are reduced to a few fixed mixtures of them. `tolerance` is relative to their norm.
    """
    numbers = np.nan_to_num(np.asarray(values, np.float64).ravel(), posinf=0, neginf=0)
    if numbers.size > _KEPT_NUMBERS:
        # RandomState's stream is frozen, so every NumPy mixes alike.
        random = np.random.RandomState(0)
        signs, places = random.choice([-1, 1], numbers.size), np.arange(numbers.size)
        numbers = np.bincount(places % _KEPT_NUMBERS, numbers * signs).astype(float)
    return {"about": [float(f"{number:.7g}") for number in numbers], "within": tolerance}


def changed_parts(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Name the parts that both fingerprints have, and that differ."""
    return [part for part in now if part in before and not _alike(before[part], now[part])]


def _alike(before: Any, now: Any) -> bool:
    if isinstance(before, dict) and isinstance(now, dict):
        if before.keys() != now.keys():
            return False
        if before.keys() == {"about", "within"}:
            return _close(before["about"], now["about"], max(before["within"], now["within"]))
        return all(_alike(before[key], now[key]) for key in before)
    if isinstance(before, list) and isinstance(now, list):
        return len(before) == len(now) and all(map(_alike, before, now))
    return bool(before == now)


def _close(before: list[float], now: list[float], tolerance: float) -> bool:
    if len(before) != len(now):
        return False
    size = max(np.linalg.norm(before), np.linalg.norm(now))
    return bool(np.linalg.norm(np.subtract(before, now)) <= tolerance * size)
