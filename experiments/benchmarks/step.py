"""Time the training step of each recipe beside the same network in PyTorch's fastest mode.

Ours is the step that `edropout train` takes, with its batching, augmentation and weight decay.
PyTorch's is handed a ready batch, and has none of those. It runs in a process of its own, on the
same cores, so that it can come from another environment.
"""

import argparse
import functools
import itertools
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np
from rich.console import Console
from rich.table import Table

from edropout._environment import usable_cores
from edropout.cli import prepare_process
from edropout.data import ImageData, Split
from edropout.networks import Network
from edropout.paper import RECIPES
from edropout.training import Settings, Trainer, build_network, network_problem
from experiments.recording import record

BATCH = 128
BATCHES = 200  # an epoch long enough that shuffling and, on a GPU, dispatch count for little
LEARNING_RATE = 1e-4  # small enough that nothing diverges on random labels

# What `keep_freed_memory` does for our process.
ALLOCATOR = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "2147483647",
}
TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2}  # of the logits, as a share of the largest
CONTENDER = 1.5  # a mode whose trial is slower than the best by more than this is timed no further

# Takes that many steps, and returns their seconds.
Stepper = Callable[[int], float]


@dataclass(frozen=True)
class Case:
    """A recipe, the shape of its data, and the arms to time; PyTorch mirrors the first."""

    recipe: str
    channels: int = 3
    classes: int = 10
    arms: tuple[str, ...] = ("standard", "evolutional")


CASES = {
    "mnist": Case("mnist", channels=1),
    "svhn": Case("svhn"),
    "cifar10": Case("cifar10"),
    "cifar100": Case("cifar100", classes=100),
    "batchnorm": Case("batchnorm"),
    "batchnorm-dropout": Case("batchnorm", arms=("batchnorm-dropout",)),
}


def random_data(case: Case, side: int) -> ImageData:
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(BATCHES * BATCH, side, side, case.channels), dtype=np.uint8)
    labels = rng.integers(case.classes, size=len(images), dtype=np.int32)
    test = Split(images[:BATCH], labels[:BATCH])
    return ImageData("random", Split(images, labels), test, case.classes, {})


class Torch:
    """Calls the methods of `torch_modes.Peer` in its process."""

    def __init__(self, python: str, *, stock_allocator: bool) -> None:
        self._process = subprocess.Popen(
            [python, "-m", "experiments.benchmarks.torch_modes"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **({} if stock_allocator else ALLOCATOR)},
        )

    def __call__(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            sys.exit("PyTorch stopped, as it says above. `make benchmark` installs and finds it.")


def our_stepper(trainer: Trainer) -> Stepper:
    def run(steps: int) -> float:
        start, until = time.perf_counter(), trainer.step + steps
        while trainer.step < until:
            if trainer.advance(until):
                sys.exit("The run diverged, so its timing would mean nothing.")
        return time.perf_counter() - start

    return run


def gap_between(theirs: Any, ours: Any, mode: str) -> float:
    gap = float(abs(np.subtract(theirs, ours)).max() / np.abs(ours).max())
    if not gap < TOLERANCES[mode.split()[0]]:
        sys.exit(f"In the mode {mode}, PyTorch's logits are off by {gap:.1e} of the largest.")
    return gap


def build_twin(torch: Torch, settings: Settings, trainer: Trainer, data: ImageData) -> Any:
    """Give PyTorch our weights, and return how far each mode's logits are from ours."""
    network: Network = build_network(replace(settings, dtype="float32"), data.classes)
    state, side = trainer.snapshot(), network.table.side
    images = data.test.images[:, :side, :side].astype(np.float32) - 128
    ours = jax.jit(network.apply)({"params": state["params"], **state["model_state"]}, images)
    rows = [{"kind": type(row).__name__, **asdict(row)} for row in network.table.rows]
    twin = {
        "rows": [row for row in rows if network.batch_norm or row["kind"] != "BatchNorm"],
        "params": jax.tree.map(np.ndarray.tolist, state["params"]),
        "rate": settings.rate,
    }
    batch = (images * network.pixel_scale).tolist(), data.test.labels.tolist()
    logits = torch("build", twin, *batch, LEARNING_RATE)
    return {mode: gap_between(theirs, ours, mode) for mode, theirs in logits.items()}


def try_modes(torch: Torch, eager: list[str], steps: int) -> dict[str, float]:
    """Seconds a step in a short trial of every eager mode, and of the two best compiled."""

    def trial(mode: str, best: float) -> float:
        first = torch("train", mode, steps) / steps
        # A CPU that only emulates bfloat16 takes many seconds a step.
        repeats = 1 if first > 10 * best and "compiled" not in mode else 3
        return min(first, *(torch("train", mode, steps) / steps for _ in range(repeats)))

    seconds: dict[str, float] = {}
    for mode in eager:
        seconds[mode] = trial(mode, min(seconds.values(), default=np.inf))
    for mode in sorted(eager, key=seconds.__getitem__)[:2]:
        compiled, plain = torch("compile", mode)
        gap_between(compiled, plain, mode)
        seconds[f"{mode} compiled"] = trial(f"{mode} compiled", np.inf)
    return seconds


def time_in_turns(steppers: dict[str, Stepper], steps: int, seconds: float) -> dict[str, Any]:
    """Each stepper's seconds a step in every round, the order changing from round to round."""
    for run in steppers.values():
        run(2 * steps)
    times: dict[str, list[float]] = {name: [] for name in steppers}
    rng = np.random.default_rng(0)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times["standard"]) < 5:
        for name in rng.permutation(list(steppers)):
            time.sleep(0.02)  # idle OpenMP threads spin a while, and would slow whoever is next
            times[name].append(steppers[name](steps) / steps)
    return {name: np.array(values) for name, values in times.items()}


def ratio(times: np.ndarray, baseline: np.ndarray) -> dict[str, float]:
    """The median of the rounds' ratios, with its bootstrap standard error."""
    ratios = times / baseline
    resampled = np.random.default_rng(0).choice(ratios, (1000, len(ratios)))
    return {"median": float(np.median(ratios)), "error": float(np.median(resampled, axis=1).std())}


def measure(torch: Torch, case: Case, seconds: float) -> dict[str, Any]:
    settings = replace(
        RECIPES[case.recipe], batch_size=BATCH, learning_rate=LEARNING_RATE, activation="relu"
    ).on_this_device()
    data = random_data(case, settings.image_size)
    arms = [replace(settings, dropout=arm) for arm in case.arms]
    trainers = [Trainer(network_problem(arm, data, jax.devices()[:1])) for arm in arms]
    gaps = build_twin(torch, arms[0], trainers[0], data)
    steps = 2 if jax.default_backend() == "cpu" else BATCHES
    trials = try_modes(torch, list(gaps), max(1, steps // 10))

    contenders = [mode for mode in trials if trials[mode] < CONTENDER * min(trials.values())]
    steppers: dict[str, Stepper] = {m: functools.partial(torch, "train", m) for m in contenders}
    steppers |= dict(zip(("standard", "evolutional"), map(our_stepper, trainers), strict=False))
    times = time_in_turns(steppers, steps, seconds)
    modes = trials | {mode: float(np.median(times[mode])) for mode in contenders}
    fastest = min(contenders, key=modes.__getitem__)
    times = {"pytorch": times[fastest]} | {k: v for k, v in times.items() if k not in modes}
    return {
        "dtype": settings.dtype,
        "logit_gaps": gaps,
        "pytorch_modes_ms": {mode: 1e3 * taken for mode, taken in modes.items()},
        "pytorch_mode": fastest,
        "rounds": len(times["pytorch"]),
        "ms": {name: 1e3 * float(np.median(values)) for name, values in times.items()},
        "ratios": {
            f"{name} / {baseline}": ratio(times[name], times[baseline])
            for baseline, name in itertools.pairwise(times)
        },
    }


def show(results: dict[str, dict[str, Any]]) -> None:
    steppers = ("pytorch", "standard", "evolutional")
    ratios = [f"{name} / {baseline}" for baseline, name in itertools.pairwise(steppers)]
    columns = ("mode", *steppers, *ratios)
    table = Table("", *columns, title=f"Milliseconds a step, batch {BATCH}")
    for case, result in results.items():
        cells = {name: f"{ms:.2f}" for name, ms in result["ms"].items()}
        cells["mode"] = result["pytorch_mode"]
        for name, each in result["ratios"].items():
            cells[name] = f"{each['median']:.2f} ± {each['error']:.2f}"
        table.add_row(case, *(cells.get(name, "") for name in columns))
    Console(width=130).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--seconds", type=float, default=15, help="spent timing each case")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has torch")
    parser.add_argument(
        "--stock-allocator", action="store_true", help="leave malloc as it is, for both libraries"
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}. Choose from: {', '.join(CASES)}.")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
    if not options.stock_allocator:
        prepare_process()

    torch = Torch(options.torch_python, stock_allocator=options.stock_allocator)
    version = torch("start", "cpu" if jax.default_backend() == "cpu" else "cuda", usable_cores())
    results = {
        name: measure(torch, CASES[name], options.seconds) for name in options.cases or CASES
    }
    show(results)
    # Only a full, ordinary run replaces the recorded figures.
    if not options.cases and not options.stock_allocator:
        payload = {"batch": BATCH, "torch": version, "cases": results}
        record(f"step-{jax.default_backend()}", payload)


if __name__ == "__main__":
    main()
