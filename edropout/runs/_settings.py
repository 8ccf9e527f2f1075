"""Settings as dataclass fields that carry their own help and limits, and files of them."""

import dataclasses
import difflib
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from edropout._errors import InputError
from edropout._limits import require

_Settings = TypeVar("_Settings")
_MAX_CONFIG_SIZE = 2**16


def setting(default: Any, limit: str, help: str, *, words: Collection[str] = ()) -> Any:
    """Declare a field. It takes any of `words`, and whatever the named `limit` allows."""
    return dataclasses.field(
        default=default, metadata={"limit": limit, "help": help, "words": words}
    )


def check_settings(settings: Any) -> None:
    """Raise `InputError` for the first field that is out of its limits."""
    for field in dataclasses.fields(settings):
        limit, words = field.metadata["limit"], field.metadata["words"]
        require(limit, *words, **{field.name: getattr(settings, field.name)})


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
