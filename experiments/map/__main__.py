"""Run the map's tasks, record each under results/map, and draw the figure. It resumes."""

import argparse
import functools
from pathlib import Path
from typing import Any

from edropout.study import write_gains
from experiments.cores import JOBS_HELP, in_parallel
from experiments.map import embeddings, transformer
from experiments.map.protocol import compare_on
from experiments.map.tables import TABLE_TASKS
from experiments.recording import RESULTS, record, recorded

TASKS = [*TABLE_TASKS, "subj-few-shot", "shakespeare-transformer"]


def run_task(data_dir: Path | None, out: Path, name: str) -> dict[str, Any]:
    if name in TABLE_TASKS:
        return compare_on(TABLE_TASKS[name].build(data_dir), out / name)
    source = embeddings if name == "subj-few-shot" else transformer
    return compare_on(source.build(data_dir), out / name, **source.CHANGES)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.map", description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TASKS)} (default: all)")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/map-fresh-splits"))
    parser.add_argument("--jobs", type=int, help=JOBS_HELP)
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"no such task: {', '.join(unknown)}. Choose from: {', '.join(TASKS)}.")
    work = functools.partial(run_task, options.data_dir, options.out)
    for name, result in in_parallel(work, options.tasks or TASKS, options.jobs):
        record(f"map/{name}", result)
        errors = (f"{arm} {row['error']:.4g}" for arm, row in result["arms"].items())
        print(f"{name}: {', '.join(errors)}", flush=True)
    tasks = {
        name: list(found["arms"].values()) for name in TASKS if (found := recorded(f"map/{name}"))
    }
    if plot := write_gains(tasks, "standard", RESULTS / "map"):
        plot.with_suffix(".pdf").unlink()
        print(f"Wrote {plot}")


if __name__ == "__main__":
    main()
