"""Reading settings from a TOML file."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from edropout._errors import InputError

_MAX_CONFIG_BYTES = 2**16


def read_config(path: Path) -> dict[str, Any]:
    """Read a flat TOML file. Names may be spelled as the flags are, with hyphens."""
    try:
        with path.expanduser().open("rb") as file:
            raw = file.read(_MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --config.") from None
    if len(raw) > _MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over 64 KiB, too large for a settings file. Check --config.")
    try:
        table = tomllib.loads(_decode(raw).replace("\r\n", "\n").replace("\r", "\n"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write lines like steps = 500 or dropout = "none".'
        ) from None
    config: dict[str, Any] = {}
    for spelled, value in table.items():
        name = spelled.replace("-", "_")
        if isinstance(value, dict):
            raise InputError(f"{path} has a table [{spelled}]. Put the settings at the top level.")
        if name in config:
            raise InputError(f"{path} sets {name} twice. Remove one.")
        config[name] = value
    return config


def _decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    # Only comments can hold anything but ASCII, so a legacy encoding does no harm.
    return raw.decode("utf-8-sig", errors="replace")
