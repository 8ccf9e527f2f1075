"""Run the map's tasks, record each under results/map, and draw the figure. It resumes."""

import argparse
import functools
from pathlib import Path
from typing import Any

from edropout.study import write_gains
from experiments.cores import JOBS_HELP, in_parallel
from experiments.map.protocol import ARMS, compare_on
from experiments.map.tasks import TASKS
from experiments.recording import RESULTS, record, recorded


def run_task(data_dir: Path | None, out: Path, name: str) -> dict[str, Any]:
    task = TASKS[name]
    return compare_on(task.load(data_dir), task.on_hidden, out / name, ARMS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.map", description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TASKS)} (default: all)")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/map"))
    parser.add_argument("--jobs", type=int, help=JOBS_HELP)
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"no such task: {', '.join(unknown)}. Choose from: {', '.join(TASKS)}.")
    work = functools.partial(run_task, options.data_dir, options.out)
    for name, result in in_parallel(work, options.tasks or list(TASKS), options.jobs):
        record(f"map/{name}", result)
        errors = (f"{arm} {row['error']:.2%}" for arm, row in result["arms"].items())
        print(f"{name}: {', '.join(errors)}", flush=True)
    tasks = {
        name: list(found["arms"].values()) for name in TASKS if (found := recorded(f"map/{name}"))
    }
    if plot := write_gains(tasks, "standard", RESULTS / "map"):
        plot.with_suffix(".pdf").unlink()
        print(f"Wrote {plot}")


if __name__ == "__main__":
    main()
