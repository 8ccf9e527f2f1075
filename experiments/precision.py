"""Does a CPU learn in bfloat16 as it does in float32? It repeats the start of the recorded runs.

Each seed keeps its initial weights, order of images and keys. The repeat in float32 shows how far
a run drifts from its record by rounding alone, on other code or another processor.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from edropout.cli import prepare_process
from edropout.data import load_images
from edropout.paper import PUBLISHED
from edropout.runs import RunFolder
from edropout.training import Settings, train_network
from experiments.recording import RESULTS, record

_EVALUATIONS = 3
_METRICS = ("train_loss", "test_error")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    images, pairs = load_images("cifar100", parser.parse_args().data_dir), []
    for seed in PUBLISHED["cifar100"].seeds:
        recorded = RunFolder(RESULTS / f"as-published/cifar100/final/evolutional/seed-{seed}")
        if recorded.request().data["sha256"] != images.provenance["sha256"]:
            parser.error("The recorded runs have another copy of CIFAR-100, so none would pair.")
        lines = {"recorded": recorded.metrics()[_EVALUATIONS - 1]}
        steps = lines["recorded"]["step"]
        short = {"steps": steps, "evaluations": _EVALUATIONS, "schedule": "constant"}
        for dtype in ("bfloat16", "float32"):
            settings = replace(Settings(**recorded.request().settings), dtype=dtype, **short)
            result = train_network(settings, images, Path(f"runs/precision/{dtype}/seed-{seed}"))
            assert result
            lines[dtype] = result.metrics[-1]
        scores = {run: {name: line[name] for name in _METRICS} for run, line in lines.items()}
        pairs.append({"seed": seed, "step": steps, **scores})
        print(pairs[-1], flush=True)
    record("precision", {"pairs": pairs})


if __name__ == "__main__":
    prepare_process()
    main()
