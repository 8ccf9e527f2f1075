"""The user's choice of whose copy to use."""

import os

from edropout._errors import InputError

AUTO, PUBLISHER, HUGGING_FACE = "auto", "publisher", "huggingface"
SOURCES = AUTO, PUBLISHER, HUGGING_FACE


def chosen_source(source: str | None) -> str:
    """Return `source`, or else the environment's choice, or else "auto"."""
    chosen = source or os.environ.get("EDROPOUT_SOURCE", "").strip() or AUTO
    if chosen not in SOURCES:
        setting = "The source" if source else "EDROPOUT_SOURCE"
        raise InputError(f"{setting} is {chosen!r}. Choose from {', '.join(SOURCES)}.")
    return chosen


def require_only_source(name: object, source: str | None) -> None:
    """For data without a second source. The environment's choice does not apply to such data."""
    if source and chosen_source(source) == HUGGING_FACE:
        raise InputError(f"There is no copy of {name} to get from Hugging Face. Name no source.")
