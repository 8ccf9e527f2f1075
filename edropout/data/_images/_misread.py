"""Recognising a run that an earlier release trained on data which it misread."""

from collections.abc import Mapping
from typing import Any

from edropout.data._images._data import ImageData


def misread_reason(recorded: Mapping[str, Any], data: ImageData) -> str | None:
    """Say why a run cannot resume, if it was trained on a misreading of the same files.

    Args:
        recorded: The provenance that the run recorded when it began.
        data: The data set as it is loaded now.

    Returns:
        A sentence that gives the reason, or None. None does not mean that the data is the same:
        only the hashes tell that.
    """
    now = data.provenance
    was_read_as_now = "pixel_range" in recorded  # the key came with the corrections
    if not data.once_misread or was_read_as_now or recorded.get("sha256") == now["sha256"]:
        return None
    if _source(recorded) != _source(now):
        return None
    return f"An earlier release misread {data.name}: {'; '.join(data.once_misread)}."


def _source(provenance: Mapping[str, Any]) -> tuple[Any, ...]:
    """What identifies the files, however they are read."""
    count = provenance.get("train_size", 0) + provenance.get("test_size", 0)
    return provenance.get("name"), count, [file["sha256"] for file in provenance.get("files", ())]
