"""`make_train` on models and data as people already have them."""

import functools
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy import special

import edropout
from edropout import InputError
from edropout._arms import GENERAL_ARMS
from edropout._dropout import Dropout
from edropout.runs import changed_parts, load_checkpoint
from edropout.study import Trial, compare
from edropout.training import make_train

X = np.random.default_rng(0).normal(size=(120, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
DATA = (X[:80], Y[:80]), (X[80:], Y[80:])
SHORT = {"steps": 30, "batch_size": 15, "evaluations": 3}


def trial(method="none", split="test", folder=None, rate=0.5, seed=0, **settings):
    dropout = Dropout(GENERAL_ARMS.get(method, method), rate)
    return Trial("arm", seed, {"learning_rate": 0.1} | settings, split, dropout, folder)


def last(train, *arguments, **keywords):
    return list(train(trial(*arguments, **keywords)))[-1]


def loud(key, x, rate):
    return x + 200 * rate * jax.random.normal(key, x.shape)


class Scanned(nnx.Module):
    def __init__(self):
        @nnx.vmap
        def block(key):
            rngs = nnx.Rngs(key)
            return nnx.Sequential(nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.0, rngs=rngs))

        self.blocks = block(jax.random.split(jax.random.key(0), 2))
        self.head = nnx.Linear(4, 2, rngs=nnx.Rngs(0))

    def __call__(self, x):
        through = nnx.scan(lambda x, b: x + b(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        return self.head(through(x, self.blocks))


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dropout(0.1, deterministic=False)(nn.Dense(4)(x))


class Flagged(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        if train:
            x = nn.Dropout(0.1)(x, deterministic=False)
        return nn.Dense(2, name="head")(nn.Dense(4, name="body")(x))


MODELS = {
    "nnx": Scanned,
    "linen": Flagged,
    "linen-jit": lambda: nn.Sequential([nn.jit(Block)(), nn.Dense(2)]),
}


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_the_arm_replaces_the_models_dropout_in_training_alone(build):
    train = make_train(build(), *DATA, optax.adam, **SHORT)
    noisy, quiet = (last(train, loud, rate=rate, learning_rate=1e-4) for rate in (0.5, 0.0))
    assert noisy["loss"] < 3 < 10 < noisy["train_loss"]
    assert quiet == pytest.approx(last(train, "none", learning_rate=1e-4), 1e-4)


@pytest.mark.parametrize("name", ["nnx", "linen"])
def test_running_moments_reach_the_swapped_layers(name, tmp_path):
    train = make_train(
        MODELS[name](), *DATA, optax.adam, dropout_options={"momentum": 0.9}, **SHORT
    )
    assert last(train, "evolutional-odds", rate=0.1, folder=tmp_path)["error"] < 0.2
    (moments,) = jax.tree.leaves(load_checkpoint(tmp_path)[0]["model_state"])
    assert moments.shape[-1] == 4
    assert not np.allclose(moments, 1)


def test_a_built_model_keeps_its_weights_and_only_the_chosen_ones_train(tmp_path):
    model = Scanned()
    before = jax.tree.map(np.array, nnx.state(model, nnx.Param))
    train = make_train(model, *DATA, optax.sgd, trainable=nnx.PathContains("head"), **SHORT)
    logits = np.asarray(model(X[80:]))
    loss = np.mean(special.logsumexp(logits, 1) - logits[np.arange(40), Y[80:]])
    assert last(train, "standard", learning_rate=0.0)["loss"] == pytest.approx(loss, 1e-5)
    assert last(train, "standard", folder=tmp_path)["loss"] < loss
    assert list(load_checkpoint(tmp_path)[0]["params"]) == ["head"]
    assert last(train, "standard", seed=1) != last(train, "standard", seed=0)
    jax.tree.map(np.testing.assert_array_equal, nnx.state(model, nnx.Param), before)
    assert type(model.blocks.layers[1]) is nnx.Dropout


def test_a_bound_linen_module_starts_from_its_variables(tmp_path):
    variables = Flagged().init(jax.random.key(7), X, False)
    model, head = Flagged().bind(variables), nnx.PathContains("head")
    last(make_train(model, *DATA, optax.adam, trainable=head, **SHORT), folder=tmp_path)
    stored = load_checkpoint(tmp_path)[0]
    assert list(stored["params"]) == ["head"]
    body = stored["model_state"]["frozen_params"]["body"]["kernel"]
    np.testing.assert_array_equal(body, variables["params"]["body"]["kernel"])


def test_an_nnx_model_without_dropout_is_refused():
    with pytest.raises(InputError, match=r"no flax\.nnx\.Dropout"):
        make_train(nnx.Linear(4, 2, rngs=nnx.Rngs(0)), *DATA, optax.adam)


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, x):
        embedded = nn.Embed(5, 3, embedding_init=lambda *_: jnp.arange(15.0).reshape(5, 3) % 4)
        return nn.Dropout(0.1)(embedded(x["ids"]))


def test_padding_is_left_out_of_the_loss_and_the_error():
    ids = np.random.default_rng(0).integers(0, 5, (30, 6))
    mask = np.arange(6) < np.arange(30)[:, None] % 7
    x, y = {"ids": ids.tolist(), "mask": mask}, np.where(mask, ids % 3, -100)
    train = make_train(Tagger(), (x, y), (x, y), optax.sgd, where=lambda x, y: x["mask"], steps=1)
    logits = (np.arange(15.0).reshape(5, 3) % 4)[ids[mask]]
    losses = special.logsumexp(logits, 1) - logits[np.arange(mask.sum()), y[mask]]
    line = last(train, learning_rate=0.0)
    assert [line["train_loss"], line["loss"]] == pytest.approx([losses.mean()] * 2, 1e-5)
    assert line["error"] == pytest.approx(np.mean(logits.argmax(1) != y[mask]), 1e-5)
    with pytest.raises(InputError, match="pass where="):
        make_train(Tagger(), (x, y), (x, y), optax.sgd)


@pytest.mark.parametrize("arm", [*list(GENERAL_ARMS)[:6], "gaussian", loud])
def test_every_arm_leaves_padding_alone(arm):
    dropout, key = Dropout(GENERAL_ARMS.get(arm, arm), 0.5), jax.random.key(0)
    where = np.arange(120)[:, None] < 100
    x = np.where(where, X, np.nan)
    for y in (
        dropout(key, x, where=where),
        dropout.linen(deterministic=False).apply({}, x, where=where, rngs={"dropout": key}),
        dropout.nnx(nnx.Rngs(0))(x, where=where),
    ):
        np.testing.assert_array_equal(np.isnan(y), np.isnan(x))
        assert np.array_equal(y[:100], X[:100]) == (arm == "none")


def test_gaussian_noise_is_as_large_as_standard_dropouts():
    x = np.tile(np.float32([1, 1, 2, 8]), (4000, 1))
    noise = Dropout(GENERAL_ARMS["gaussian"], 0.2)(jax.random.key(0), x) - x
    np.testing.assert_allclose(noise.var(0), 17.5 * 0.2 / 0.8, 0.08)


def linear(dropout):
    return nn.Sequential([dropout.linen(), nn.Dense(2)])


def test_labels_in_a_column_or_one_hot_train_as_classes():
    def task(y):
        return make_train(linear, (X[:80], y[:80]), (X[80:], y[80:]), optax.adam, **SHORT)

    one_hot = np.eye(2, dtype=int)[Y]
    assert last(task(Y[:, None])) == last(task(one_hot)) == last(task(Y))
    assert (task(one_hot).metrics.name, task(one_hot * 1.0).metrics.name) == (
        "error rate",
        "squared error",
    )
    with pytest.raises(InputError, match="or be one-hot"):
        last(task(np.ones_like(one_hot)))


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda learning_rate: optax.polyak_sgd(learning_rate),
        lambda learning_rate: optax.lbfgs(),
        lambda learning_rate: optax.chain(
            optax.adam(learning_rate), optax.contrib.reduce_on_plateau()
        ),
    ],
)
def test_an_optimizer_may_need_the_loss(optimizer):
    options = SHORT | {"batch_size": 81}
    assert last(make_train(linear, (X[:81], Y[:81]), DATA[1], optimizer, **options))["error"] < 0.3


@pytest.mark.parametrize(
    ("optimizer", "name"),
    [
        (optax.contrib.schedule_free_adamw, "schedule_free"),
        (optax.contrib.sophia, "obj_fn"),
        (lambda learning_rate: optax.lookahead(optax.sgd(learning_rate), 2, 0.5), "lookahead"),
    ],
)
def test_one_that_needs_more_is_refused_by_name(optimizer, name):
    with pytest.raises(InputError, match=name):
        last(make_train(linear, *DATA, optimizer))


def test_early_stopping_scores_the_test_set_at_the_best_validation_step():
    def lines(scored, **options):
        train = make_train(
            linear, DATA[0], scored, optax.sgd, steps=12, evaluations=12, batch_size=15, **options
        )
        return list(train(trial(learning_rate=0.3)))

    validation = X[80:], (X[80:, 1] > 0).astype(int)
    watched, tested = lines(validation), lines(DATA[1])
    best = int(np.argmin([line["error"] for line in watched]))
    end = lines(DATA[1], validation=validation, early_stopping=True)[-1]
    assert tested[best]["loss"] != tested[-1]["loss"]
    assert (end["best_step"], end["loss"]) == (best + 1, pytest.approx(tested[best]["loss"]))


@pytest.mark.parametrize("early_stopping", [False, True])
def test_fresh_splits_keep_tuning_rows_out_of_every_test_set(early_stopping):
    fitted = []

    def preprocess(x):
        fitted.append(set(x[:, 0]))
        return lambda x: x

    ids = np.arange(100.0)[:, None]
    train = make_train(
        linear,
        (ids, Y[:100]),
        0.3,
        optax.adam,
        early_stopping=early_stopping,
        preprocess=preprocess,
    )
    tuned = set(train.examples.parts("validation", 0).scored[0][:, 0])
    tests = []
    for seed in range(5):
        parts = train.examples.parts("test", seed)
        trained, tested = (set(x[:, 0]) for x, _ in parts[:2])
        assert (len(trained), len(tested)) == (50 if early_stopping else 70, 30)
        assert not tested & (tuned | trained)
        assert fitted[-1] == trained
        tests.append(frozenset(tested))
    assert (len(set(tests)), train.metrics.test_share) == (5, 30 / 80)


@pytest.fixture
def compilations():
    names = []

    def note(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.clear_event_listeners()


@pytest.mark.parametrize("arm", ["standard", "evolutional-odds", "gaussian"])
def test_all_rates_step_sizes_and_splits_share_one_program(arm, compilations):
    train = make_train(linear, *DATA, optax.adam, **SHORT)
    losses = {
        last(train, arm, split, rate=rate, learning_rate=size)["loss"]
        for split, rate, size in [("validation", 0.1, 0.1), ("test", 0.1, 0.1), ("test", 0.3, 0.2)]
    }
    assert (len(losses), sum("steps" in name for name in compilations)) == (3, 1)


def test_a_model_may_need_its_rate_as_a_number():
    def model(dropout):
        return nn.Dense(2) if dropout.rate > 0.9 else linear(dropout)

    fixed, traced = (make_train(m, *DATA, optax.adam, **SHORT) for m in (model, linear))
    assert last(fixed, "standard") == pytest.approx(last(traced, "standard"), 1e-5)


def mlp(dropout, activation=nn.relu, init=nn.initializers.lecun_normal(), late=False):  # noqa: B008
    hidden = [nn.Dense(64, kernel_init=init), activation]
    layers = [*hidden, dropout.linen()] if late else [dropout.linen(), *hidden]
    return nn.Sequential([*layers, nn.Dense(2)])


def adamw(learning_rate, decay=1e-4, end=20):
    schedule = optax.piecewise_constant_schedule(learning_rate, {end: 0.1})
    return optax.adamw(schedule, weight_decay=decay)


def fingerprint(model=mlp, optimizer=adamw, **options):
    return make_train(model, *DATA, optimizer, **SHORT | options).fingerprint(
        {"learning_rate": 0.1}
    )


@pytest.fixture(scope="module")
def original():
    found = fingerprint()
    assert None not in found.values()
    return found


def smoothed(logits, y):
    targets = optax.smooth_labels(jax.nn.one_hot(y, 2), 0.1)
    return optax.softmax_cross_entropy(logits, targets), logits.argmax(-1) != y


@pytest.mark.parametrize(
    ("edit", "part"),
    [
        ({"model": functools.partial(mlp, activation=nn.gelu)}, "the model"),
        ({"model": functools.partial(mlp, init=nn.initializers.normal(0.01))}, "the model"),
        ({"model": functools.partial(mlp, late=True)}, "the model"),
        ({"optimizer": functools.partial(adamw, decay=2e-4)}, "the optimizer"),
        ({"optimizer": functools.partial(adamw, end=27)}, "the optimizer"),
        ({"scores": smoothed}, "the loss"),
        ({"dropout_options": {"momentum": 0.9}}, "dropout_options"),
    ],
)
def test_an_edit_is_named(original, edit, part):
    assert changed_parts(original, fingerprint(**edit)) == [part]


def test_other_random_bits_and_other_rounding_are_no_edit(original):
    def rewritten(dropout):
        return mlp(dropout, activation=lambda x: (x + abs(x)) * 0.5000001)

    with jax.threefry_partitionable(False):
        assert changed_parts(original, fingerprint(rewritten)) == []


@pytest.mark.parametrize("name", ["nnx", "linen"])
def test_an_unedited_model_has_a_fingerprint(name):
    assert None not in fingerprint(MODELS[name]()).values()


def test_the_manuals_pool_trains_a_built_model(tmp_path, monkeypatch):
    monkeypatch.setattr("edropout.study._report._figures.plot_study", lambda *_: [])
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Dropout(0.1, rngs=rngs), nnx.Linear(4, 2, rngs=rngs))
    train = make_train(model, DATA[0], 0.3, lambda: optax.adam(0.1), **SHORT)
    study = functools.partial(compare, train, arms=["standard"], seeds=2, out=tmp_path)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = study(executor=pool).rows()[0]["error"]
    assert study().rows()[0]["error"] == there == pytest.approx(study(out=None).rows()[0]["error"])


def test_an_unedited_linen_module_can_be_pickled():
    train = make_train(nn.Sequential([nn.Dropout(0.1), nn.Dense(2)]), *DATA, optax.adam, **SHORT)
    assert last(train) == last(pickle.loads(pickle.dumps(train)))


@pytest.mark.parametrize("arm", ["standard", "evolutional"])
def test_a_model_that_already_has_our_layer_and_a_variable_rate(arm):
    def model():
        rngs = nnx.Rngs(0)
        return nnx.Sequential(nnx.Dropout(0.1, rngs=rngs), nnx.Linear(4, 2, rngs=rngs))

    swapped = edropout.nnx.replace_dropouts(model(), scheme="odds")
    edropout.nnx.set_rate(swapped, 0.9)
    plain, ours = (make_train(each, *DATA, optax.adam, **SHORT) for each in (model(), swapped))
    assert last(ours, arm) == pytest.approx(last(plain, arm))
