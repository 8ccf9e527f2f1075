"""Time the training step of each recipe beside the same network in PyTorch.

Ours is the step that `edropout train` takes, with its batching, augmentation and weight decay.
PyTorch's is handed a ready batch, and has none of those.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import torch
from rich.console import Console
from rich.table import Table

from edropout._arms import NETWORK_ARMS
from edropout.cli._process import prepare_process
from edropout.data import ImageData, Split
from edropout.training._recipes import RECIPES
from edropout.training._trainer import Trainer
from experiments.benchmarks.torch_twin import twin
from experiments.recording import record

BATCH = 128
BATCHES = 200  # an epoch long enough that shuffling and, on a GPU, dispatch count for little
LEARNING_RATE = 1e-4  # small enough that nothing diverges on random labels

# Takes that many steps and waits for the last.
Stepper = Callable[[int], None]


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


def our_stepper(trainer: Trainer) -> Stepper:
    def run(steps: int) -> None:
        until = trainer.step + steps
        while trainer.step < until:
            if trainer.advance(until):
                raise SystemExit("The run diverged, so its timing would mean nothing.")

    return run


def torch_stepper(model: torch.nn.Module, images: np.ndarray, labels: np.ndarray) -> Stepper:
    on_gpu = jax.default_backend() == "gpu"
    device = "cuda" if on_gpu else "cpu"
    torch.backends.cudnn.benchmark = True
    model.to(device).train()
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=0.9, fused=True)
    x = torch.tensor(images, device=device).permute(0, 3, 1, 2)
    y = torch.tensor(labels, device=device, dtype=torch.int64)

    def run(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
                loss = torch.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
        if on_gpu:
            torch.cuda.synchronize()

    return run


def checked_twin(trainer: Trainer, images: np.ndarray) -> tuple[torch.nn.Module, float]:
    """The PyTorch twin, and how far its float32 logits are from ours as a share of the largest."""
    settings, state = trainer.settings, trainer.snapshot()
    network = trainer.learner.network.clone(dtype=np.float32)
    model = twin(
        network.table, state["params"], settings.rate, NETWORK_ARMS[settings.dropout].batch_norm
    )
    variables = {name: state[name] for name in ("params", "batch_stats")}
    with jax.default_matmul_precision("highest"):
        ours = np.asarray(jax.jit(network.apply)(variables, images))
    with torch.no_grad():
        theirs = model.eval()(
            torch.tensor(images * network.pixel_scale).permute(0, 3, 1, 2)
        ).numpy()
    gap = float(abs(ours - theirs).max() / abs(ours).max())
    if not gap < 1e-4:
        raise SystemExit(f"The twin of {settings.network} is off by {gap:.1e} of its logits.")
    return model, gap


def time_in_turns(steppers: dict[str, Stepper], seconds: float) -> dict[str, np.ndarray]:
    """Each stepper's seconds a step in every round, the order changing from round to round."""
    steps = 1 if jax.default_backend() == "cpu" else BATCHES
    for run in steppers.values():
        run(2 * steps)
    times: dict[str, list[float]] = {name: [] for name in steppers}
    rng = np.random.default_rng(0)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times["pytorch"]) < 5:
        for name in rng.permutation(list(steppers)):
            start = time.perf_counter()
            steppers[name](steps)
            times[name].append((time.perf_counter() - start) / steps)
    return {name: np.array(values) for name, values in times.items()}


def ratio(times: np.ndarray, baseline: np.ndarray) -> dict[str, float]:
    """The median of the rounds' ratios, with its bootstrap standard error."""
    ratios = times / baseline
    resampled = np.random.default_rng(0).choice(ratios, (1000, len(ratios)))
    return {"median": float(np.median(ratios)), "error": float(np.median(resampled, axis=1).std())}


def measure(case: Case, seconds: float) -> dict[str, Any]:
    settings = replace(
        RECIPES[case.recipe], batch_size=BATCH, learning_rate=LEARNING_RATE, activation="relu"
    )
    data = random_data(case, settings.image_size)
    trainers = [
        Trainer(replace(settings, dropout=arm), data, jax.devices()[:1]) for arm in case.arms
    ]
    network = trainers[0].learner.network
    side = network.table.side
    images = np.ascontiguousarray(data.test.images[:, :side, :side], np.float32) - 128
    model, gap = checked_twin(trainers[0], images[:8])

    steppers = {"pytorch": torch_stepper(model, images * network.pixel_scale, data.test.labels)}
    steppers |= dict(zip(("standard", "evolutional"), map(our_stepper, trainers), strict=False))
    times = time_in_turns(steppers, seconds)
    return {
        "dtype": trainers[0].settings.dtype,
        "logit_gap": gap,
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
    table = Table("", *steppers, *ratios, title=f"Milliseconds a step, batch {BATCH}")
    for case, result in results.items():
        cells = {name: f"{ms:.2f}" for name, ms in result["ms"].items()}
        for name, each in result["ratios"].items():
            cells[name] = f"{each['median']:.2f} ± {each['error']:.2f}"
        table.add_row(case, *(cells.get(name, "") for name in (*steppers, *ratios)))
    Console(width=110).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--seconds", type=float, default=5, help="spent timing each case")
    parser.add_argument(
        "--stock-allocator", action="store_true", help="leave malloc as it is, for both libraries"
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}. Choose from: {', '.join(CASES)}.")
    if not options.stock_allocator:
        prepare_process()
    if jax.default_backend() != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch has no GPU. Install its CUDA build, or set JAX_PLATFORMS=cpu.")

    results = {name: measure(CASES[name], options.seconds) for name in options.cases or CASES}
    show(results)
    # Only a full, ordinary run replaces the recorded figures.
    if not options.cases and not options.stock_allocator:
        payload = {"batch": BATCH, "torch": torch.__version__, "cases": results}
        record(f"step-{jax.default_backend()}", payload)


if __name__ == "__main__":
    main()
