"""Does a CPU learn in bfloat16 as it does in float32? It repeats the start of the recorded runs.

Each seed keeps its initial weights, order of images and keys. The repeat in float32 shows how far
a run drifts from its record by rounding alone, on other code or another processor.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from edropout.cli import prepare_process
from edropout.data import ImageData, load_images
from edropout.paper import PUBLISHED
from edropout.runs import RunFolder
from edropout.training import Settings, train_network
from experiments.recording import RESULTS, record

_SHORT, _LONGER = 3, 7  # evaluations of the recorded runs
_METRICS = ("train_loss", "test_error")


def repeat(images: ImageData, seed: int, evaluations: int, *dtypes: str) -> dict[str, Any]:
    recorded = RunFolder(RESULTS / f"as-published/cifar100/final/evolutional/seed-{seed}")
    if recorded.request().data["sha256"] != images.provenance["sha256"]:
        sys.exit("Error: The recorded runs have another copy of CIFAR-100, so none would pair.")
    lines = {"recorded": recorded.metrics()[evaluations - 1]}
    steps = lines["recorded"]["step"]
    short = {"steps": steps, "evaluations": evaluations, "schedule": "constant"}
    for dtype in dtypes:
        settings = replace(Settings(**recorded.request().settings), dtype=dtype, **short)
        result = train_network(
            settings, images, Path(f"runs/precision/{dtype}-{steps}/seed-{seed}")
        )
        assert result
        lines[dtype] = result.metrics[-1]
    scores = {run: {name: line[name] for name in _METRICS} for run, line in lines.items()}
    print(found := {"seed": seed, "step": steps, **scores}, flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    images, seeds = (
        load_images("cifar100", parser.parse_args().data_dir),
        PUBLISHED["cifar100"].seeds,
    )
    pairs = [repeat(images, seed, _SHORT, "bfloat16", "float32") for seed in seeds]
    # When a run leaves chance is largely luck, so the one that lags most is given longer.
    worst = max(pairs, key=lambda p: p["bfloat16"]["test_error"] - p["recorded"]["test_error"])
    record("precision", {"pairs": [*pairs, repeat(images, worst["seed"], _LONGER, "bfloat16")]})


if __name__ == "__main__":
    prepare_process()
    main()
