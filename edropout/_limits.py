"""The values that a setting may take, and the one way to refuse any other."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

from edropout._errors import InputError

_LIMITS: dict[str, tuple[str, type, Callable[[Any], bool]]] = {
    "count": ("a whole number from 1 to 2^31 - 1", Integral, lambda n: 1 <= n < 2**31),
    "whole": ("a whole number from 0 to 2^31 - 1", Integral, lambda n: 0 <= n < 2**31),
    "positive": ("a number above 0", Real, lambda x: 0 < x < math.inf),
    "non-negative": ("a number from 0", Real, lambda x: 0 <= x < math.inf),
    "fraction": ("a number from 0 to 1", Real, lambda x: 0 <= x <= 1),
    "below-one": ("a number from 0 to below 1", Real, lambda x: 0 <= x < 1),
    "flag": ("true or false", bool, lambda _: True),
    "text": ("text in quotes", str, lambda _: True),
    "choice": ("", object, lambda _: False),
}


def require(limit: str, /, *words: str, **settings: Any) -> None:
    """Refuse a setting that is neither within the named limit nor one of the `words`."""
    wording, kind, holds = _LIMITS[limit]
    for name, given in settings.items():
        value = given.item() if getattr(given, "shape", None) == () else given
        is_of_kind = isinstance(value, kind) and isinstance(value, bool) == (kind is bool)
        if not (is_of_kind and holds(value)) and not (isinstance(value, str) and value in words):
            allowed = " or ".join(filter(None, [wording, *map(repr, words)]))
            raise InputError(f"{name} must be {allowed}, not {given!r}.")
