"""Time a training step of each table beside the same network in PyTorch.

python -m experiments.benchmarks.step [CASE ...]
"""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from flax import linen as nn
from rich.console import Console
from rich.table import Table

from edropout.linen import EvolutionalDropout
from edropout.networks import TABLES, Network
from edropout.networks._allocator import keep_freed_memory
from experiments.benchmarks.torch_twin import twin
from experiments.recording import record

BATCH = 128
RATE = 0.5
LEARNING_RATE = 0.001
SAMPLE_SECONDS = 0.02  # steps shorter than this are timed several at a time

# Takes that many steps and waits for the last.
Stepper = Callable[[int], None]


@dataclass(frozen=True)
class Case:
    table: str
    channels: int = 3
    classes: int = 10
    batch_norm: bool = False


CASES = {
    "mnist": Case("mnist", channels=1),
    "svhn": Case("svhn"),
    "cifar10": Case("cifar10"),
    "cifar100": Case("cifar100", classes=100),
    "batchnorm": Case("batchnorm"),
    "batchnorm-on": Case("batchnorm", batch_norm=True),
}


def jax_stepper(
    network: Network, variables: Any, images: np.ndarray, labels: np.ndarray
) -> Stepper:
    optimizer = optax.sgd(LEARNING_RATE, momentum=0.9)

    @partial(jax.jit, donate_argnums=0)
    def step(state: Any, images: jax.Array, labels: jax.Array) -> Any:
        variables, momenta, key = state
        key, dropout_key = jax.random.split(key)

        def loss(params: Any) -> tuple[jax.Array, Any]:
            logits, stats = network.apply(
                variables | {"params": params},
                images,
                train=True,
                rngs={"dropout": dropout_key},
                mutable=["batch_stats"],
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), stats

        grads, stats = jax.grad(loss, has_aux=True)(variables["params"])
        updates, momenta = optimizer.update(grads, momenta)
        return stats | {"params": optax.apply_updates(variables["params"], updates)}, momenta, key

    variables = jax.tree.map(jnp.array, variables)
    state = variables, optimizer.init(variables["params"]), jax.random.key(0)
    batch = jax.device_put((images, labels))

    def run(steps: int) -> None:
        nonlocal state
        for _ in range(steps):
            state = step(state, *batch)
        jax.block_until_ready(state)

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


def logit_gap(
    network: Network, variables: Any, model: torch.nn.Module, images: np.ndarray
) -> float:
    """How far the twin's float32 logits are from ours, as a share of the largest."""
    with jax.default_matmul_precision("highest"):
        ours = np.asarray(jax.jit(network.apply)(variables, images))
    with torch.no_grad():
        theirs = model.eval()(torch.tensor(images).permute(0, 3, 1, 2)).numpy()
    return float(abs(ours - theirs).max() / abs(ours).max())


def time_in_turns(steppers: dict[str, Stepper], seconds: float) -> dict[str, np.ndarray]:
    """Each stepper's seconds a step in every round, the order changing from round to round."""

    def sample(name: str, steps: int) -> float:
        start = time.perf_counter()
        steppers[name](steps)
        return (time.perf_counter() - start) / steps

    for run in steppers.values():
        run(2)
    steps = {name: math.ceil(SAMPLE_SECONDS / sample(name, 1)) for name in steppers}
    times: dict[str, list[float]] = {name: [] for name in steppers}
    rng = np.random.default_rng(0)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or min(map(len, times.values())) < 5:
        for name in rng.permutation(list(steppers)):
            times[name].append(sample(name, steps[name]))
    return {name: np.array(values) for name, values in times.items()}


def ratio(times: np.ndarray, baseline: np.ndarray) -> dict[str, float]:
    """The median of the rounds' ratios, with its bootstrap standard error."""
    ratios = times / baseline
    resampled = np.random.default_rng(0).choice(ratios, (1000, len(ratios)))
    return {"median": float(np.median(ratios)), "error": float(np.median(resampled, axis=1).std())}


def measure(case: Case, seconds: float) -> dict[str, Any]:
    table = TABLES[case.table]
    rng = np.random.default_rng(0)
    images = rng.normal(0, 64, (BATCH, table.side, table.side, case.channels)).astype(np.float32)
    labels = rng.integers(case.classes, size=BATCH, dtype=np.int32)
    network = Network(table, case.classes, initializer="he", batch_norm=case.batch_norm)
    variables = jax.jit(network.init)(jax.random.key(0), images)

    model = twin(table, variables["params"], RATE, case.batch_norm)
    gap = logit_gap(network, variables, model, images[:8])
    if not gap < 1e-4:
        raise SystemExit(f"The PyTorch twin of {case.table} is off by {gap:.1e} of its logits.")

    dtype = jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
    steppers = {"pytorch": torch_stepper(model, images, labels)}
    for name, layer in (("standard", nn.Dropout), ("evolutional", EvolutionalDropout)):
        dropped = network.clone(dropout=partial(layer, RATE), dtype=dtype)
        steppers[name] = jax_stepper(dropped, variables, images, labels)
    times = time_in_turns(steppers, seconds)
    return {
        "dtype": jnp.dtype(dtype).name,
        "logit_gap": gap,
        "rounds": len(times["pytorch"]),
        "ms": {name: 1e3 * float(np.median(values)) for name, values in times.items()},
        "standard_to_pytorch": ratio(times["standard"], times["pytorch"]),
        "evolutional_to_standard": ratio(times["evolutional"], times["standard"]),
    }


def show(results: dict[str, dict[str, Any]]) -> None:
    table = Table("", "PyTorch", "standard", "evolutional", "std / PyTorch", "evol / std")
    table.title = f"Milliseconds a step, batch {BATCH}"
    for name, result in results.items():
        ratios = result["standard_to_pytorch"], result["evolutional_to_standard"]
        table.add_row(
            name,
            *(f"{ms:.2f}" for ms in result["ms"].values()),
            *(f"{each['median']:.2f} ± {each['error']:.2f}" for each in ratios),
        )
    Console(width=100).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--seconds", type=float, default=6, help="spent timing each case")
    parser.add_argument(
        "--stock-allocator", action="store_true", help="leave malloc as it is, for both libraries"
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}. Choose from: {', '.join(CASES)}.")
    if not options.stock_allocator:
        keep_freed_memory()
    if jax.default_backend() == "gpu" and not torch.cuda.is_available():
        parser.error("JAX has a GPU but PyTorch has none. Install PyTorch's CUDA build.")

    results = {name: measure(CASES[name], options.seconds) for name in options.cases or CASES}
    show(results)
    # Only a full, ordinary run replaces the recorded figures.
    if not options.cases and not options.stock_allocator:
        payload = {"batch": BATCH, "torch": torch.__version__, "cases": results}
        record(f"step-{jax.default_backend()}", payload)


if __name__ == "__main__":
    main()
