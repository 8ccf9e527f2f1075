"""Does a CPU learn in bfloat16 as it does in float32? It repeats the start of recorded runs.

Each repeat keeps its record's initial weights, order of images and keys. When a run leaves chance
is largely luck, which rounding alone can change, so only the mean over the pairs tells.
"""

import argparse
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from edropout.cli import prepare_process
from edropout.data import ImageData, load_images
from edropout.runs import RunFolder
from edropout.study import half_width
from edropout.training import Settings, train_network
from experiments.recording import RESULTS, record

_STEPS, _EVALUATIONS = 2340, 3
# Every recorded arm on CIFAR-100 that has left chance by then, with the usual layers.
_ARMS = (
    "as-published/cifar100/final/evolutional",
    "as-published/cifar100/final/standard-same-step",
    "cifar100/final/evolutional",
    "cifar100/final/standard",
)


def repeat(images: ImageData, name: Path) -> dict[str, Any]:
    """The test error of a recorded run, and of its repeat in bfloat16."""
    recorded = RunFolder(RESULTS / name)
    request = recorded.request()
    if request.data["sha256"] != images.provenance["sha256"]:
        sys.exit("Error: The recorded runs have another copy of CIFAR-100, so none would pair.")
    short = replace(
        Settings(**request.settings),
        dtype="bfloat16",
        steps=_STEPS,
        evaluations=_EVALUATIONS,
        schedule="constant",
    )
    result = train_network(short, images, "runs/precision" / name)
    assert result
    (before,) = (line["test_error"] for line in recorded.metrics() if line["step"] == _STEPS)
    print(pair := {"run": str(name), "float32": before, "bfloat16": result.error}, flush=True)
    return pair


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    images = load_images("cifar100", parser.parse_args().data_dir)
    runs = [run for arm in _ARMS for run in sorted((RESULTS / arm).iterdir())]
    pairs = [repeat(images, run.relative_to(RESULTS)) for run in runs]
    lags = [pair["bfloat16"] - pair["float32"] for pair in pairs]
    mean, width = statistics.fmean(lags), half_width(statistics.stdev(lags), len(lags))
    print(lag := {"mean": mean, "low": mean - width, "high": mean + width})
    record("precision", {"step": _STEPS, "pairs": pairs, "lag": lag})


if __name__ == "__main__":
    prepare_process()
    main()
