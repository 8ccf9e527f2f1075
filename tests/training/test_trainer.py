import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from edropout import evolutional_dropout
from edropout._errors import InputError
from edropout.paper import RECIPES
from edropout.training import Trainer, build_network, network_problem
from edropout.training._layout import LAYOUTS
from edropout.training._network import network_learner
from edropout.training._settings import SCHEDULES, layerwise
from edropout.training._step import Flat, Inputs
from edropout.training._trainer import Batches
from tests.training.tiny import TINY, images

ONE_DEVICE = jax.devices()[:1]


def trainer_for(settings, data, devices=None):
    return Trainer(network_problem(settings, data, devices))


def trained(settings, data, devices=None, steps=3):
    trainer = trainer_for(settings, data, devices)
    while trainer.step < steps:
        trainer.advance(steps)
    return trainer


def assert_close(first, second, tolerance):
    def compare(a, b):
        np.testing.assert_allclose(a, b, atol=tolerance * np.abs(b).max() + 1e-7)

    jax.tree.map(compare, first, second)


def test_steps_match_momentum_sgd_by_hand():
    settings = replace(TINY, dropout="none", shift=0, steps=2, cut_at=0.5, bias_factor=2.0)
    settings, data = replace(settings, decay_fc=0.5, decay_conv=0.1), images(train=16)
    trainer = trainer_for(settings, data, ONE_DEVICE)
    params = trainer.snapshot()["params"]
    pixels = data.train.images[:, 2:26, 2:26] - np.float32(data.train.images.mean())

    @jax.jit
    @jax.grad
    def gradient(params):
        logits = build_network(settings.on_this_device(), 10).apply({"params": params}, pixels)
        return optax.softmax_cross_entropy_with_integer_labels(logits, data.train.labels).mean()

    velocity = jax.tree.map(np.zeros_like, params)
    for step_size in (0.01, 0.001):
        for name, slope in jax.device_get(gradient(params)).items():
            decay = 0.5 if name.startswith("fc") else 0.1
            push = {
                "kernel": slope["kernel"] + decay * params[name]["kernel"],
                "bias": 2 * slope["bias"],
            }
            velocity[name] = {k: 0.9 * velocity[name][k] - step_size * push[k] for k in push}
        params = jax.tree.map(np.add, params, velocity)
        trainer.advance(2)
    assert_close(jax.tree.leaves(trainer.state.opt_state), jax.tree.leaves(velocity), 1e-3)
    assert_close(trainer.snapshot()["params"], params, 1e-3)


@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_adam_matches_its_formula(name):
    weights, slope = np.array([1.0, -2.0]), np.array([0.1, 0.3])
    params, gradients = ({"fc1": {"kernel": x, "bias": x}} for x in (weights, slope))
    rule = layerwise(name, 0.01, 0.9, 2.0, {"fc1": 0.5})
    updates = rule.update(gradients, rule.init(params), params)[0]["fc1"]
    # Adam's first step is the sign of what it is given.
    step = np.sign(slope + 0.5 * weights) if name == "adam" else np.sign(slope) + 0.5 * weights
    np.testing.assert_allclose(updates["kernel"], -0.01 * step, 1e-4, 1e-6)
    np.testing.assert_allclose(updates["bias"], -0.02 * np.sign(slope), 1e-4)


def test_schedules():
    factors = {name: [float(f(t, 80, 100)) for t in (0, 50, 80)] for name, f in SCHEDULES.items()}
    assert factors["cut"] == pytest.approx([1, 1, 0.1])
    assert factors["constant"] == [1, 1, 1]
    assert factors["cosine"] == pytest.approx([1, 0.5, np.cos(0.4 * np.pi) ** 2], 1e-5)


@pytest.fixture(scope="module")
def batch_norm_case():
    settings = replace(RECIPES["batchnorm"], dropout="batchnorm", batch_size=8, shift=1, flip=True)
    settings, data = (
        replace(settings, learning_rate=1e-4),
        images(shape=(32, 32, 3), train=16, test=13),
    )
    single = trained(settings, data, ONE_DEVICE)
    return settings, data, single.snapshot(), single.evaluate(0)


@pytest.mark.parametrize("parallel", ["jit", "pmap"])
def test_four_devices_match_one(batch_norm_case, parallel):
    settings, data, state, metrics = batch_norm_case
    trainer = trained(replace(settings, parallel=parallel), data)
    assert len(trainer.state.step.sharding.device_set) == 4
    assert_close(trainer.snapshot(), state, 2e-3)
    line = trainer.evaluate(0)
    for name in ("train_loss", "test_loss", "test_error"):
        assert line[name] == pytest.approx(metrics[name], 1e-4)


def test_pmap_pools_the_moments_and_draws_a_mask_for_each_device(monkeypatch):
    seen = []

    def spy(key, x, rate, **options):
        """Give the real layer an input that has no zeros and differs between the devices."""
        device = jax.lax.axis_index("batch")
        probe = jnp.ones_like(x).at[:, device].set(50.0)
        mask = evolutional_dropout(key, probe, rate, **options) / probe
        jax.debug.callback(lambda *values: seen.append(jax.device_get(values)), probe, mask)
        return x

    trainer = trainer_for(replace(TINY, dropout="evolutional", parallel="pmap"), images())
    monkeypatch.setattr("edropout._core._modules.evolutional_dropout", spy)
    trainer.advance(1)
    jax.effects_barrier()
    probes, masks = (np.concatenate(part) for part in zip(*seen, strict=True))
    scales = np.sqrt((probes**2).mean(0))
    np.testing.assert_allclose(masks @ scales / scales.sum(), np.ones(16), 1e-3)
    assert len(np.unique(masks > 0, axis=0)) == 16


def test_an_epoch_visits_each_image_once():
    first, second = Batches(seed=0, rows=64, batch_size=16).starting_at(0, 8).reshape(2, -1)
    assert sorted(first.ravel()) == sorted(second.ravel()) == list(range(64))
    assert (first != second).any()


def test_many_steps_in_one_call_match_single_steps():
    fused = trainer_for(TINY, images())
    fused.steps_per_call = 3
    calls = 0
    while fused.step < 6:
        fused.advance(6)
        calls += 1
    assert calls == 2
    assert_close(fused.snapshot(), trained(TINY, images(), steps=6).snapshot(), 1e-3)


@pytest.mark.parametrize(("batch_size", "used"), [(16, 4), (9, 3), (10, 2), (7, 1)])
def test_one_process_uses_as_many_devices_as_divide_the_batch(batch_size, used):
    problem = network_problem(replace(TINY, batch_size=batch_size), images())
    assert problem.learner.layout.devices == tuple(jax.devices()[:used])


def test_several_processes_need_a_batch_that_divides(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(InputError, match="--batch-size 12"):
        network_problem(replace(TINY, batch_size=10), images())


def test_the_devices_hold_the_images_flat():
    data = images()
    (held,) = jax.tree.leaves(trainer_for(TINY, data).inputs.x)
    np.testing.assert_array_equal(held, data.train.images.reshape(64, 28 * 28))


@pytest.mark.parametrize(
    ("recipe", "arm", "parallel"),
    [
        *((recipe, "evolutional", "jit") for recipe in RECIPES),
        ("batchnorm", "batchnorm-dropout", "jit"),
        ("batchnorm", "batchnorm-dropout", "pmap"),
        ("mnist", "evolutional-bernoulli", "pmap"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*includes a pmap")  # only jit lowers for another platform
def test_training_and_scoring_lower_for_four_tpus(recipe, arm, parallel):
    settings = replace(RECIPES[recipe], dropout=arm, dtype="bfloat16")
    layout = LAYOUTS[parallel](tuple(jax.devices()))
    learner = network_learner(settings, 10, layout)
    array, size = jax.ShapeDtypeStruct, settings.image_size
    whole, real = array((), jnp.int32), array((), jnp.float32)
    data = (
        Flat(array((256, size * size * 3), jnp.uint8), (size, size, 3)),
        array((256,), jnp.int32),
        array((3,), jnp.float32),
    )
    constants = {"means": data[2], "learning_rate": real, "cut": whole, "steps": whole}
    inputs = Inputs(*data[:2], whole, constants)

    def program(inputs, batches, count):
        state = learner.steps(learner.initial_state(inputs), inputs, batches, count)
        return state, learner.score(state, inputs, batches[0])

    arguments = inputs, array((2, 128), jnp.int32), whole
    devices = (4,) if parallel == "pmap" else ()
    arguments = jax.tree.map(lambda leaf: array(devices + leaf.shape, leaf.dtype), arguments)
    traced = jax.jit(layout.compile(program)).trace(*arguments)
    text = traced.lower(lowering_platforms=("tpu",)).as_text()

    state, (scores, _) = traced.out_info
    assert (state.step.shape, scores.shape) == (devices, (*devices, 3))
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(state)} == {"float32", "int32"}
    assert re.search(r"num_(partitions|replicas) = 4", text)
    assert "callback" not in text
    convolutions = re.findall(r"stablehlo\.convolution.*-> tensor<(\S+)>", text)
    assert {result.split("x")[-1] for result in convolutions} == {"bf16"}
    # Under pmap the program sees one device's quarter of the batch, and pools by hand.
    batch_sizes = {result.split("x")[2] for result in convolutions}  # the layout is HWNC
    assert ("32" if parallel == "pmap" else "128") in batch_sizes
    if parallel == "pmap":
        pooled = re.findall(r"(?s)stablehlo\.all_reduce.*?\}\) : \(tensor<(\S+?)>", text)
        kernels = [leaf.shape[1:] for leaf in jax.tree.leaves(state.params) if leaf.ndim > 2]
        assert kernels
        assert {"x".join(map(str, shape)) + "xf32" for shape in kernels} <= set(pooled)


@pytest.mark.parametrize("rate", [0.5, 0.2])
def test_unscaled_dropout_masks_in_training_and_shrinks_in_scoring(rate):
    settings = replace(TINY, dropout="standard-unscaled", rate=rate, dtype="float32")
    network = build_network(settings, classes=150)
    pixels = 64 * jax.random.normal(jax.random.key(0), (64, 24, 24, 1))
    params = jax.jit(network.init)(jax.random.key(1), pixels)["params"]
    params["fc2"]["kernel"] = jnp.eye(150)  # so that the logits are the layer's output

    def through(train):
        rngs = {"dropout": jax.random.key(2)}
        y, sown = network.apply({"params": params}, pixels, train, rngs=rngs, mutable=True)
        return sown["intermediates"]["dropout_input"][0], y

    x, scored = jax.jit(through, static_argnums=0)(False)
    np.testing.assert_allclose(scored, (1 - rate) * x, rtol=1e-5)
    x, trained = map(np.asarray, jax.jit(through, static_argnums=0)(True))
    factors = trained[x > 0] / x[x > 0]
    np.testing.assert_allclose(factors, factors > 0.5, atol=1e-5)
    assert factors.mean() == pytest.approx(1 - rate, abs=0.03)
