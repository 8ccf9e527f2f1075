"""Reading settings from a TOML file."""

import io
import json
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
    # Any UTF is told apart without guessing, which goes wrong on files as short as these.
    text = io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), errors="replace").read()
    try:
        table = tomllib.loads(text)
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
        if "\N{REPLACEMENT CHARACTER}" in str(value):  # in a comment it does no harm
            raise InputError(f"{path} gives {name} in an unknown encoding. Save it as UTF-8.")
        config[name] = value
    return config
