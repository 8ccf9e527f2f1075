"""From format 2 to format 3."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from edropout.runs._metrics import NOISE, PROBABILITIES, SILENT, Metrics


def upgraded_run(stored: dict[str, Any]) -> dict[str, Any]:
    kind, settings = stored["kind"], stored["settings"]
    if kind == "custom":
        split = settings["split"]
    else:
        split = "validation" if settings["validation"] else "test"
    return stored | {"split": split, "metrics": asdict(_metrics_of(kind, settings))}


def upgraded_study(stored: dict[str, Any]) -> dict[str, Any]:
    """It has no fingerprint, so it takes that of the first task to resume it."""
    metrics = _metrics_of(stored["kind"].removesuffix(" study"), stored["settings"])
    design = stored["design"] | {"methods": {}, "arm_settings": {}, "margin": 0.01, "inherited": {}}
    return stored | {"metrics": asdict(metrics), "design": design, "fingerprint": None}


def _metrics_of(kind: str, settings: Mapping[str, Any]) -> Metrics:
    if kind == "custom":
        return Metrics()
    if kind == "linear":
        return Metrics(percent=True, key="{split}_error", columns=(NOISE,))
    is_cut = settings.get("schedule", "cut") == "cut" and 0 < settings["cut_at"] < 1
    return Metrics(
        percent=True,
        key="{split}_error",
        cut_step=round(settings["cut_at"] * settings["steps"]) if is_cut else None,
        columns=(PROBABILITIES, NOISE, SILENT),
    )
