"""Time a training step of each of the paper's networks beside PyTorch's, on one core and on two.

Each contender is a process of its own, and they take turns. It needs Linux, to pick the cores.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from edropout.data import ImageData, Split
from edropout.networks import TABLES, keep_freed_memory
from edropout.paper import RECIPES
from edropout.training import Trainer, network_problem
from experiments.recording import record

_IMAGES, _TIMED_CALLS, _STEPS_IN_A_TURN = 1024, 7, 5
_DTYPES = ("float32", "bfloat16")
# As `keep_freed_memory` does for our side.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


def _channels_and_classes(recipe: str) -> tuple[int, int]:
    return 1 if recipe == "mnist" else 3, 100 if recipe == "cifar100" else 10


def _timer(recipe: str, dtype: str) -> Callable[[], float]:
    """Each call trains on made-up images, and gives the seconds of a whole step."""
    # With so small a step size, no unit dies and no number overflows.
    settings = replace(RECIPES[recipe], dtype=dtype, learning_rate=1e-4)
    (channels, classes), rng = _channels_and_classes(recipe), np.random.default_rng(0)
    images = rng.integers(0, 256, (_IMAGES, *[settings.image_size] * 2, channels), np.uint8)
    split = Split(images, rng.integers(0, classes, _IMAGES, np.int32))
    trainer = Trainer(network_problem(settings, ImageData("made-up", split, split, classes, {})))

    def timed_call() -> float:
        first, started = trainer.step, time.perf_counter()
        if diverged_at := trainer.advance(first + trainer.steps_per_call):
            raise FloatingPointError(f"The {recipe} network diverged at step {diverged_at}.")
        return (time.perf_counter() - started) / (trainer.step - first)

    timed_call()  # this one compiles
    return timed_call


def seconds_per_step(recipe: str, dtype: str = "auto") -> float:
    """The median time of a whole step on the default devices."""
    timed_call = _timer(recipe, dtype)
    return statistics.median(timed_call() for _ in range(_TIMED_CALLS))


def _commands(recipe: str, torch_python: str) -> dict[str, list[str]]:
    table, (channels, classes) = TABLES[recipe], _channels_and_classes(recipe)
    rows = [{"type": type(row).__name__, **vars(row)} for row in table.rows]
    shape = [RECIPES[recipe].batch_size, table.side, table.side, channels]
    ours = [sys.executable, "-m", "experiments.benchmarks.networks", "--serve", recipe]
    peer = [torch_python, str(Path(__file__).with_name("torch_networks.py"))]
    network = {"rows": rows, "shape": shape, "classes": classes}
    return {f"ours {dtype}": [*ours, dtype] for dtype in _DTYPES} | {
        f"PyTorch {dtype}": [*peer, json.dumps(network | {"dtype": dtype})] for dtype in _DTYPES
    }


def measure(commands: dict[str, list[str]], rounds: int) -> dict[str, float]:
    """Each contender's median milliseconds for a step. A turn's first step only warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    pipe, environment = subprocess.PIPE, os.environ | _KEEP_FREED_MEMORY | {"JAX_PLATFORMS": "cpu"}
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(
                subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, env=environment)
            )
            for name, command in commands.items()
        }
        for turn in range(1 + rounds):  # in the first, others are still compiling
            for name, server in servers.items():
                assert server.stdin and server.stdout
                server.stdin.write(b"\n" * (1 + _STEPS_IN_A_TURN))
                _, *times = (float(server.stdout.readline()) for _ in range(1 + _STEPS_IN_A_TURN))
                seconds[name] += times if turn else []
                time.sleep(0.05)  # its idle threads spin for a while
    return {name: 1e3 * statistics.median(times) for name, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        keep_freed_memory()
        timed_call = _timer(*options.serve)
        for _ in sys.stdin:
            print(timed_call(), flush=True)
        return
    cores, steps = sorted(os.sched_getaffinity(0)), []
    default = f"ours {RECIPES['cifar100'].on_this_device().dtype}"
    names = list(_commands("mnist", ""))
    table = Table("Network", "Cores", *names, "Our default over PyTorch's best", title="A step, ms")
    for count in range(1, min(len(cores), 2) + 1):
        os.sched_setaffinity(0, cores[:count])
        for recipe in RECIPES:
            ms = measure(_commands(recipe, options.torch_python), options.rounds)
            ratio = ms[default] / min(ms[f"PyTorch {dtype}"] for dtype in _DTYPES)
            steps.append({"network": recipe, "cores": count, "ms": ms, "ratio": ratio})
            table.add_row(recipe, str(count), *(f"{ms[n]:.1f}" for n in names), f"{ratio:.2f}")
    Console().print(table)
    version = [options.torch_python, "-c", "import torch; print(torch.__version__)"]
    torch = subprocess.check_output(version, text=True).strip()
    record("networks-cpu", {"torch": torch, "default": default, "steps": steps})


if __name__ == "__main__":
    main()
