"""Settings as dataclass fields that carry their own help and limits, and files of them."""

import dataclasses
import difflib
import math
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from edropout._errors import InputError

_Settings = TypeVar("_Settings")
_MAX_CONFIG_SIZE = 2**16


class Limit(NamedTuple):
    """Which values a setting takes."""

    wording: str
    holds: Callable[[Any], bool]


_LIMITS = {
    "count": Limit("a whole number from 1 to 2^31 - 1", lambda n: _is_whole(n) and n >= 1),
    "whole": Limit("a whole number from 0 to 2^31 - 1", lambda n: _is_whole(n) and n >= 0),
    "positive": Limit("a number above 0", lambda x: _is_number(x) and x > 0),
    "non-negative": Limit("a number from 0", lambda x: _is_number(x) and x >= 0),
    "fraction": Limit("a number from 0 to 1", lambda x: _is_number(x) and 0 <= x <= 1),
    "below-one": Limit("a number from 0 to below 1", lambda x: _is_number(x) and 0 <= x < 1),
    "flag": Limit("true or false", lambda value: isinstance(value, bool)),
    "text": Limit("text in quotes", lambda value: isinstance(value, str)),
}


def setting(default: Any, limit: str, help: str, *, words: Collection[str] = ()) -> Any:
    """Declare a field. It takes any of `words`, and whatever the named `limit` (if any) allows."""
    return dataclasses.field(
        default=default, metadata={"limit": limit, "help": help, "words": words}
    )


def check_settings(settings: Any) -> None:
    """Raise `InputError` for the first field that is out of its limits."""
    for field in dataclasses.fields(settings):
        value, words = getattr(settings, field.name), field.metadata["words"]
        limit = _LIMITS.get(field.metadata["limit"])
        if (isinstance(value, str) and value in words) or (limit and limit.holds(value)):
            continue
        allowed = [*([limit.wording] if limit else []), *map(repr, words)]
        raise InputError(f"{field.name} must be {' or '.join(allowed)}, not {value!r}.")


def defaults_of(settings: Any) -> dict[str, Any]:
    """A new setting's default must keep the old behaviour, because old folders are read with it."""
    return {field.name: field.default for field in dataclasses.fields(settings)}


def with_changes(settings: _Settings, changes: Mapping[str, Any]) -> _Settings:
    """Return a copy with `changes` applied. An unknown name is an error."""
    known = vars(settings)
    for name in changes:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known)}."
            raise InputError(f"There is no setting {name!r}. {remedy}")
    return type(settings)(**{**known, **changes})


def read_config(path: Path) -> dict[str, Any]:
    """Read a flat TOML file. Names may be spelled as the flags are, with hyphens."""
    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CONFIG_SIZE + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --config.") from None
    except RuntimeError:
        raise InputError(f"Cannot read {path}: No such file or user. Check --config.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > _MAX_CONFIG_SIZE:
        raise InputError(f"{path} is over 64 KiB, too large for a settings file. Check --config.")
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write lines like steps = 500 or dropout = "none", '
            "and save it as UTF-8."
        ) from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} has a number too long or a list too deep. Mend it.") from None
    config: dict[str, Any] = {}
    for spelled, value in table.items():
        name = spelled.replace("-", "_")
        if isinstance(value, dict):
            raise InputError(f"{path} has a table [{spelled}]. Put the settings at the top level.")
        if not all(map(_is_simple, value if isinstance(value, list) else [value])):
            raise InputError(f"{path} gives {name} a number too long or a list too deep. Mend it.")
        if name in config:
            raise InputError(f"{path} sets {name} twice. Remove one.")
        config[name] = value
    return config


def _is_simple(value: Any) -> bool:
    return abs(value) < 2**63 if isinstance(value, int) else not isinstance(value, list | dict)


def _is_whole(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value < 2**31


def _is_number(value: Any) -> bool:
    return _is_whole(value) or (isinstance(value, float) and math.isfinite(value))
