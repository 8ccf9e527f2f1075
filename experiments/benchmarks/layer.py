"""Time the whole layer beside Flax's Dropout and a layer built on `jax.random.multinomial`."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable, Collection
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table

import edropout
from experiments.recording import record

Layer = Callable[[Array, Array], Array]

SHAPES = [(128, 128), (128, 1152), (128, 4096), (2048, 4096)]
ACCELERATOR_SHAPE = (16384, 4096)
SCALING = {"base": (128, 1152), "10 x batch": (1280, 1152), "10 x features": (128, 11520)}
FLAX, STOCK = "flax.linen.Dropout", "jax.random.multinomial"
SCHEMES = ("multinomial", "odds", "bernoulli")
STANDARD = "standard"
OURS = (STANDARD, *SCHEMES)
TURN_SECONDS = 0.02


def flax_layer(key: Array, x: Array) -> Array:
    return jnp.asarray(nn.Dropout(0.5, deterministic=False).apply({}, x, rng=key))


def standard_layer(key: Array, x: Array) -> Array:
    return jnp.asarray(edropout.linen.Dropout(0.5, deterministic=False).apply({}, x, rng=key))


def stock_layer(key: Array, x: Array) -> Array:
    probs = edropout.optimal_probabilities(edropout.second_moments(x))[None]
    k = x.shape[1] // 2
    return x * jax.random.multinomial(key, k, jnp.broadcast_to(probs, x.shape)) / (k * probs)


LAYERS: dict[str, Layer] = {
    FLAX: flax_layer,
    STANDARD: standard_layer,
    **{name: functools.partial(edropout.evolutional_dropout, scheme=name) for name in SCHEMES},  # type: ignore[arg-type]
    STOCK: stock_layer,
}


def forward(layer: Layer, key: Array, x: Array, cotangent: Array) -> Array:
    return layer(key, x)


def forward_and_backward(layer: Layer, key: Array, x: Array, cotangent: Array) -> Any:
    y, pullback = jax.vjp(functools.partial(layer, key), x)
    return y, pullback(cotangent)


PASSES = {"forward": forward, "forward and backward": forward_and_backward}


def arguments(shape: tuple[int, int]) -> tuple[Array, ...]:
    """A key, ReLU outputs with log-normal scales, and a cotangent."""
    rng = np.random.default_rng(0)
    x = np.maximum(rng.normal(size=shape), 0) * rng.lognormal(size=shape[1])
    return jax.random.key(0), jnp.array(x, jnp.float32), jnp.ones(shape)


def compile_afresh(function: Callable[..., Any], inputs: tuple[Array, ...]) -> tuple[Any, float]:
    """Return the program, and the seconds spent tracing, lowering and compiling it."""
    started = time.perf_counter()
    program = jax.jit(function).lower(*inputs).compile()
    return program, time.perf_counter() - started


def time_in_turns(
    calls: dict[str, Callable[[], Any]], rounds: int, slow: float = 1
) -> dict[str, float]:
    """Median seconds a call. Taking turns spreads the machine's noise over all alike.

    A call that takes `slow` seconds gets only one turn.
    """

    def seconds(call: Callable[[], Any], repeats: int) -> float:
        started = time.perf_counter()
        for _ in range(repeats):
            jax.block_until_ready(call())
        return (time.perf_counter() - started) / repeats

    times: dict[str, list[float]] = {name: [seconds(call, 1)] for name, call in calls.items()}
    for turn in range(rounds):
        for name, call in calls.items():
            if times[name][-1] < slow or turn == 0:
                times[name].append(seconds(call, max(1, int(TURN_SECONDS / times[name][-1]))))
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def measure_shape(
    shape: tuple[int, int], direction: str, rounds: int, names: Collection[str] = (*OURS, STOCK)
) -> dict[str, Any]:
    inputs = arguments(shape)
    compiled = {
        name: compile_afresh(functools.partial(PASSES[direction], LAYERS[name]), inputs)
        for name in (FLAX, *names)
    }
    calls = {name: functools.partial(program, *inputs) for name, (program, _) in compiled.items()}
    times = time_in_turns(dict(calls), rounds)
    return {
        "shape": "x".join(map(str, shape)),
        "pass": direction,
        "flax_ms": 1e3 * times[FLAX],
        "ratios": {name: times[name] / times[FLAX] for name in names},
        "compile_seconds": {name: seconds for name, (_, seconds) in compiled.items()},
    }


def measure_scaling(layer: Layer, rounds: int) -> dict[str, dict[str, float]]:
    calls: dict[str, Callable[[], Any]] = {}
    memory = {}
    for name, shape in SCALING.items():
        inputs = arguments(shape)[:2]
        program, _ = compile_afresh(layer, inputs)
        analysis = program.memory_analysis()
        calls[name] = functools.partial(program, *inputs)
        memory[name] = analysis.temp_size_in_bytes + analysis.output_size_in_bytes
    times = time_in_turns(calls, rounds)
    return {
        name: {"time": times[name] / times["base"], "memory": memory[name] / memory["base"]}
        for name in SCALING
        if name != "base"
    }


def plot(rows: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(6.5, 7), layout="constrained")
    for axes, direction in zip(figure.subplots(2, 1, sharey=True), PASSES, strict=True):
        own = [row for row in rows if row["pass"] == direction]
        for place, name in enumerate((*OURS, STOCK)):
            bars = axes.bar(
                np.arange(len(own)) + 0.18 * (place - 2),
                [row["ratios"][name] for row in own],
                0.18,
                color=("#56B4E9", "#D55E00", "#009E73", "#E69F00", "#999999")[place],
                label=name if name == STOCK else f"edropout, {name}",
            )
            axes.bar_label(bars, fmt=lambda x: f"{x:.{2 if x < 10 else 0}f}", fontsize=6)
        axes.axhline(1, color="#0072B2", ls="--", lw=1, label=FLAX, zorder=0)
        axes.set(yscale="log", title=direction, xlabel="Batch x features", ylabel="Time ratio")
        axes.set_xticks(range(len(own)), [row["shape"] for row in own])
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.suptitle("Each layer's time over that of Flax's Dropout")
    return figure


def tabulate(rows: list[dict[str, Any]]) -> Table:
    table = Table(
        "Shape", "Pass", "Flax, ms", *rows[0]["ratios"], "Compiling, s", title="Time over Flax's"
    )
    for row in rows:
        ratios = (f"{ratio:.2f}" for ratio in row["ratios"].values())
        compiling = ", ".join(f"{row['compile_seconds'][name]:.2f}" for name in OURS)
        table.add_row(row["shape"], row["pass"], f"{row['flax_ms']:.3f}", *ratios, compiling)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="turns for each layer")
    rounds = parser.parse_args().rounds
    shapes = SHAPES if jax.default_backend() == "cpu" else [*SHAPES, ACCELERATOR_SHAPE]
    # This starts the compiler, which is no layer's cost.
    compile_afresh(flax_layer, arguments((2, 2))[:2])
    rows = [measure_shape(shape, direction, rounds) for direction in PASSES for shape in shapes]
    scaling = {name: measure_scaling(LAYERS[name], 2 * rounds) for name in (FLAX, *OURS)}
    means = {name: statistics.geometric_mean(row["ratios"][name] for row in rows) for name in OURS}

    table = tabulate(rows)
    table.add_row("geometric mean", "", "", *(f"{mean:.2f}" for mean in means.values()))
    Console(width=150).print(table)
    for name, growth in scaling.items():
        for case, cost in growth.items():
            print(f"{name}, {case}: {cost['time']:.1f} x time, {cost['memory']:.1f} x memory")
    payload = {"rows": rows, "geometric_means": means, "scaling": scaling}
    path = record(f"layer-{jax.default_backend()}", payload)
    plot(rows).savefig(path.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()
