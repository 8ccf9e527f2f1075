"""Search for a variant that wins on learned layers; try the best two on new tasks and seeds."""

import argparse
import functools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments.cores import JOBS_HELP, in_parallel
from experiments.map.protocol import SEEDS, compare_on
from experiments.map.tables import TABLE_TASKS
from experiments.map.variants import VARIANTS, layer
from experiments.recording import record

_FINALISTS = 2


def run_task(data_dir: Path | None, out: Path, variants: Sequence[str], name: str) -> Any:
    task = TABLE_TASKS[name]
    arms = {"standard": "standard"} | {variant: VARIANTS[variant] for variant in variants}
    seeds = range(SEEDS, 2 * SEEDS) if task.held_out else SEEDS
    return compare_on(task.build(data_dir, layer=layer), out / name, arms=arms, seeds=seeds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.map.search", description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/search-fresh-splits"))
    parser.add_argument("--jobs", type=int, help=JOBS_HELP)
    options = parser.parse_args()

    def stage(variants: Sequence[str], *, held_out: bool) -> list[dict[str, Any]]:
        names = [name for name, t in TABLE_TASKS.items() if t.on_hidden and t.held_out == held_out]
        work = functools.partial(run_task, options.data_dir, options.out, variants)
        results = []
        for name, result in in_parallel(work, names, options.jobs):
            record(f"search/{name}", result)
            results.append(result["arms"])
            gains = (f"{arm} {result['arms'][arm]['gain']:+.1%}" for arm in variants)
            print(f"{name}: {', '.join(gains)}", flush=True)
        return results

    searched = stage(list(VARIANTS), held_out=False)
    mean_gain = {arm: statistics.fmean(each[arm]["gain"] for each in searched) for arm in VARIANTS}
    stage(sorted(VARIANTS, key=mean_gain.__getitem__)[-_FINALISTS:], held_out=True)


if __name__ == "__main__":
    main()
