"""What XLA's GPU compiler makes of the layers and the training loops.

Only `make check-gpu` runs these, since they need the extra `gpu-compiler`.
"""

import functools
import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from edropout.data import ImageData, Split
from edropout.networks import TABLES, Network
from edropout.paper import RECIPES
from edropout.training import network_problem
from edropout.training._step import Flat, Inputs
from experiments.benchmarks import layer, memory
from experiments.benchmarks.cards import CARDS, cards, compile_for

DTYPES = {"H100": "bfloat16", "T4": "float32"}  # what `edropout train` picks on each
# For 128 by 128, with the gradient.
MOST_KERNELS = {"standard": 2, "odds": 11, "bernoulli": 16, "multinomial": 24}
KERNELS = "fusion|custom-call|copy|sort"
GATHERS = "all-gather|all-to-all|collective-permute"


def count(operations, program):
    return len(re.findall(rf" (?:{operations})(?:-start)?\(", program.as_text()))


@pytest.mark.parametrize("name", layer.OURS)
@pytest.mark.parametrize("card", CARDS)
def test_a_layer_and_its_gradient(card, name):
    step = functools.partial(layer.forward_and_backward, layer.LAYERS[name])
    program = compile_for(cards(card), jax.jit(step), *layer.arguments((128, 128)))
    assert 0 < count(KERNELS, program) <= MOST_KERNELS[name]
    assert count("while|conditional", program) == 0
    # Only "bernoulli" sorts, and only its probabilities.
    assert (count("sort", program) > 0) == (name == "bernoulli")


@pytest.mark.parametrize("dtype", memory.DTYPES)
def test_every_layer_adds_at_most_half_of_flaxs_memory(dtype):
    found = memory.measure("residual blocks", dtype, cards("H100"))
    assert found["added_bytes"][layer.FLAX] > 0
    assert max(found["ratios"].values()) <= 0.5, found["ratios"]


def training_loop(table, devices, **changes):
    recipe = next(recipe for recipe in RECIPES.values() if recipe.network == table)
    settings = replace(recipe, **{"dropout": "evolutional"} | changes)
    side, channels = settings.image_size, 1 if table == "mnist" else 3
    split = Split(np.zeros((1000, side, side, channels), np.uint8), np.zeros(1000, np.int32))
    problem = network_problem(settings, ImageData("zeros", split, split, 10, {}), devices)
    inputs = Inputs(*map(Flat.of, problem.train), np.int32(0), problem.constants)
    state = jax.eval_shape(problem.learner.initial_state, inputs)
    arguments = state, inputs, np.zeros((200, settings.batch_size), np.int32), np.int32(0)
    if stacked := settings.parallel == "pmap":
        arguments = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((len(devices), *leaf.shape), leaf.dtype), arguments
        )
    return compile_for(devices, problem.learner.programs.steps, *arguments, split=stacked)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """A network keeps its maps in float32 where the default device is a CPU."""
    monkeypatch.setattr(Network, "_map_dtype", property(lambda network: network.dtype))


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("card", CARDS)
def test_a_training_loop(card, table):
    with_batch_norm = TABLES[table].has_batch_norm and card == "T4"
    arm = "batchnorm-dropout" if with_batch_norm else "evolutional"
    program = training_loop(table, cards(card), dtype=DTYPES[card], dropout=arm)
    assert "__cudnn$convBackwardFilter" in program.as_text()
    assert count("sort|conditional", program) == 0
    assert program.memory_analysis().temp_size_in_bytes < 2**30


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("parallel", ["jit", "pmap"])
def test_four_cards_pool_their_gradients_and_never_gather_the_batch(parallel):
    program = training_loop("cifar100", cards("H100", 4), dtype="bfloat16", parallel=parallel)
    assert count("all-reduce", program) > 0
    assert count(GATHERS, program) == 0
    outputs = re.findall(r"= \(bf16\[([\d,]+)\].*__cudnn\$convForward", program.as_text())
    assert "32,32,32,64" in outputs  # conv1's, for a quarter of the 128 images


def test_a_gather_would_be_found():
    devices = cards("H100", 4)
    gather = jax.jit(
        jnp.negative, out_shardings=NamedSharding(Mesh(devices, "batch"), PartitionSpec())
    )
    program = compile_for(devices, gather, np.zeros(8, np.float32), split=True)
    assert count(GATHERS, program) > 0
