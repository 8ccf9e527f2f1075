"""`make_train`: its data, targets, optimizers and hashes."""

import functools
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx
from scipy import sparse, special

from edropout import InputError, theory
from edropout._arms import GENERAL_ARMS, ArmDropout
from edropout.runs import load_checkpoint
from edropout.study import Trial, compare
from edropout.training import make_train

X = np.random.default_rng(0).normal(size=(120, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
DATA = (X[:80], Y[:80]), (X[80:], Y[80:])
SHORT = {"steps": 30, "batch_size": 7, "evaluations": 3}  # this batch keeps to one device
FRAME = pd.DataFrame(X, np.arange(120)[::-1] * 7, list("abcd"))


def linear(dropout):
    return nn.Sequential([dropout.linen(), nn.Dense(2)])


def built():
    rngs = nnx.Rngs(0)
    return nnx.Sequential(nnx.Dropout(0.1, rngs=rngs), nnx.Linear(4, 2, rngs=rngs))


def task(model=linear, train=DATA[0], test=DATA[1], optimizer=optax.adam, **options):
    return make_train(model, train, test, optimizer, **SHORT | options)


def trial(method="none", split="test", folder=None, rate=0.5, seed=0, **settings):
    dropout = ArmDropout(GENERAL_ARMS.get(method, method), rate)
    return Trial("arm", seed, {"learning_rate": 0.1} | settings, split, dropout, folder)


def last(train, *arguments, **keywords):
    return list(train(trial(*arguments, **keywords)))[-1]


def loud(key, x, rate):
    return x + 200 * rate * jax.random.normal(key, x.shape)


def test_regression_matches_gradient_descent_by_hand():
    def model(dropout):
        dense = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros)
        return nn.Sequential([dropout.linen(), dense])

    targets = X @ np.arange(4, dtype=np.float32)
    pairs = (X[:81], targets[:81]), (X[81:], targets[81:])
    weights = np.zeros(4)
    for _ in range(3):
        weights -= 0.1 * 2 * X[:81].T @ (X[:81] @ weights - targets[:81]) / 81
    line = last(make_train(model, *pairs, optax.sgd, steps=3))
    assert line["error"] == pytest.approx(np.mean((X[81:] @ weights - targets[81:]) ** 2), 1e-4)


def test_tuning_never_sees_the_test_set():
    train = task(test=(X[80:], 1 - Y[80:]))
    tuning, final = trial(split="validation"), trial()
    assert list(train(tuning))[-1]["error"] < 0.2 < 0.8 < list(train(final))[-1]["error"]
    assert [(t.facts["trained_on"], t.facts["scored_on"]) for t in (tuning, final)] == [
        (64, 16),
        (80, 40),
    ]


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


def test_early_stopping_scores_the_test_set_at_the_best_validation_step():
    def lines(scored, **options):
        train = make_train(
            linear, DATA[0], scored, optax.sgd, steps=12, evaluations=12, batch_size=7, **options
        )
        return list(train(trial(learning_rate=0.3)))

    validation = X[80:], (X[80:, 1] > 0).astype(int)
    watched, tested = lines(validation), lines(DATA[1])
    best = int(np.argmin([line["error"] for line in watched]))
    end = lines(DATA[1], validation=validation, early_stopping=True)[-1]
    assert tested[best]["loss"] != tested[-1]["loss"]
    assert (end["best_step"], end["loss"]) == (best + 1, pytest.approx(tested[best]["loss"]))


def as_the_model_gets(train, test, **options):
    parts = task(train=train, test=test, **options).examples.parts("test", 0)
    return parts.train[0], parts.scored[0]


@pytest.mark.parametrize("preprocess", [None, lambda _: lambda x: x.to_numpy()])
def test_frames_are_matched_by_column_name(preprocess):
    train, test = (FRAME[:80], Y[:80]), FRAME[80:][list("dcab")]
    _, found = as_the_model_gets(train, (test, Y[80:]), preprocess=preprocess)
    np.testing.assert_array_equal(found, X[80:])
    with pytest.raises(InputError, match=r"only one of them has \['a', 'e'\]"):
        task(train=train, test=(test.rename(columns={"a": "e"}), Y[80:]), preprocess=preprocess)


@pytest.mark.parametrize("dtypes", ["bool bool", "bool int64", "boolean Float64", "Int64 float32"])
def test_boolean_and_nullable_columns_are_numbers(dtypes):
    signs = X[:, :2] > 0
    frame = pd.DataFrame(signs).astype(dict(enumerate(dtypes.split())))
    pair = frame, pd.Series(Y, dtype="Int64")
    found, _ = as_the_model_gets(pair, pair)
    assert (found.dtype.kind, task(train=pair, test=pair).metrics.name) == ("f", "error rate")
    np.testing.assert_array_equal(found, signs)


@pytest.mark.parametrize(
    ("given", "transform"),
    [
        (np.where(Y[:, None], 1.0, np.nan), np.nan_to_num),
        (["yes" if y else "no" for y in Y], lambda x: [[float(word == "yes")] for word in x]),
        ([[0] * y for y in Y], lambda x: [[float(len(row))] for row in x]),
        (FRAME.assign(y=Y, name="text"), lambda x: x[["y"]]),
        (sparse.coo_matrix(Y[:, None]), lambda x: x.toarray()),
    ],
    ids=["NaN", "text", "ragged", "names", "sparse"],
)
def test_preprocess_sees_the_data_as_it_was_given(given, transform):
    train = task(train=(given, Y), test=0.3, preprocess=lambda _: transform)
    for x, y in train.examples.parts("test", 1)[:2]:
        np.testing.assert_array_equal(x, y[:, None])


def test_preprocess_cannot_change_the_users_arrays():
    def in_place(x):
        x += 1
        return x

    x = X.copy()
    train = task(train=(x, Y), test=(x, Y), preprocess=lambda x: (in_place(x), in_place)[1])
    for seed in range(2):
        for found, _ in train.examples.parts("test", seed)[:2]:
            np.testing.assert_array_equal(found, X + 1)
    np.testing.assert_array_equal(x, X)


def test_rounding_that_hides_no_variation_is_accepted():
    x = np.stack([1e6 + Y, 1 + 1e-16 * X[:, 0], 1e-60 * Y, X[:, 0] / 3], 1, dtype=float)
    np.testing.assert_array_equal(as_the_model_gets((x, Y), (x, Y))[0], x)


def test_labels_in_a_column_or_one_hot_are_classes():
    one_hot, expected = np.eye(2)[Y], special.logsumexp(X[:, :2], 1) - X[np.arange(120), Y]
    for y in (Y, Y > 0, Y[:, None], one_hot, one_hot.astype(int), pd.get_dummies(Y)):
        train = task(train=(X, y), test=0.3)
        losses, _ = train.code.scores(X[:, :2], train.examples.whole.y)
        np.testing.assert_allclose(losses, expected, atol=1e-5)


TAGS = (X[:, :2] > 0).astype(float)
SMOOTHED = 0.9 * np.eye(2)[Y] + 0.05


@pytest.mark.parametrize(
    "y",
    [Y * 1.0, 2.0 * Y - 1, Y[:, None] + 1.0, 0.8 * TAGS + X[:1, :2], special.softmax(X[:, :2], 1)],
    ids=["0 and 1", "signs", "a column", "smoothed tags", "soft labels"],
)
def test_floats_that_look_like_classes_never_get_the_squared_error(y):
    with pytest.raises(InputError, match="look like classes"):
        task(train=(X, y), test=0.3)
    y = np.concatenate([np.full_like(y[:9], -100), y[9:]])
    with pytest.raises(InputError, match="look like classes"):
        task(train=(X, y), test=0.3, where=lambda x, y: y.reshape(len(y), -1)[:, 0] != -100)


@pytest.mark.parametrize("y", [X[:, :2].round(), np.c_[Y, X[:, 0]], special.expit(X[:, :2])])
def test_other_floats_get_the_squared_error(y):
    assert task(train=(X, y), test=0.3).metrics.name == "squared error"


@pytest.mark.parametrize(("y", "line"), [(TAGS, 0), (TAGS.astype(int), 0), (SMOOTHED, 1)])
def test_the_scores_that_a_refusal_offers_are_right(y, line):
    with pytest.raises(InputError) as refusal:
        task(train=(X, y), test=0.3)
    scores = eval(re.findall("scores=(.*)", str(refusal.value))[line])
    task(train=(X, y), test=0.3, scores=scores)
    z = X[:, 1:3]
    if line:
        expected = -(y * special.log_softmax(z, 1)).sum(1), z.argmax(1) != Y
    else:
        expected = -special.log_expit(np.where(y, z, -z)), (z > 0) != y
    np.testing.assert_allclose(scores(z, y), expected, atol=1e-5)


def unseeded_from(rows):
    """As scikit-learn's PCA, which draws only for data of some sizes."""
    return lambda x: functools.partial(np.add, np.random.default_rng().random() * (len(x) >= rows))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"preprocess": unseeded_from(0)}, "Seed it"),
        ({"preprocess": unseeded_from(80)}, "Seed it"),
        ({"preprocess": lambda _: np.float32, "test": (X * np.nan, Y)}, "test's x holds NaN"),
        ({"test": (X, Y * 1.0)}, "integer label"),
        ({"test": (X, 0 * Y), "where": lambda x, y: y > 0}, "no target in test"),
        ({"dropout_options": {"smoothing": 2}}, "smoothing"),
        ({"dropout_options": {"feature_axes": 5}}, "feature_axes"),
        ({"dropout_options": {"momentum": -1}, "model": built()}, "momentum"),
    ],
)
def test_what_only_a_late_run_would_meet_is_refused_at_once(changes, message):
    with pytest.raises(ValueError, match=message):
        task(**changes)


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


def ending_in(last_layer):
    return lambda dropout: nn.Sequential([linear(dropout), last_layer])


def subtracted(outputs, y):
    return (outputs[:, :1] - y[None]) ** 2, outputs[:, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": X}, "pair"),
        ({"train": (X, Y[:5])}, "120 examples and 5 targets"),
        ({"train": (X, Y.astype(str))}, "Encode text"),
        ({"train": (X * np.nan, Y)}, "NaN"),
        ({"train": (FRAME.convert_dtypes().mask(FRAME > 2), Y)}, "NaN"),
        ({"train": (X + np.array([[0, 0, 1.7e9, 0]]), Y)}, "column 2.*32 bits"),
        ({"train": (X.astype(float) * 1e40, Y)}, "32 bits"),
        ({"train": (X, Y * 2**32)}, "train's y.*32 bits"),
        ({"train": (X, Y - 1)}, "from 0"),
        ({"train": (X, Y + 1)}, "has 2 outputs"),
        ({"train": (X, Y + 1.0 * Y[::-1])}, "pass y as integers"),
        ({"train": (X, np.ones((120, 2), int)), "test": 0.3}, "or one-hot rows"),
        ({"train": (X, np.eye(3)[Y]), "test": 0.3}, "or one-hot rows"),
        ({"test": (X[:, :2], Y)}, "train's has"),
        ({"preprocess": lambda _: lambda x: x * np.nan}, "preprocessed train's x holds NaN"),
        ({"preprocess": lambda _: lambda x: x[1:]}, "preprocessed train has 63 examples"),
        ({"preprocess": lambda x: x}, "must return the function"),
        ({"model": lambda dropout: abs}, "dropout, rngs"),
        ({"model": lambda dropout, rng: nn.Dense(2)}, "'rng'(.|\n)*dropout, rngs"),
        ({"model": lambda dropout: nn.Dense(2)}, r"with dropout\.linen\(\)"),
        ({"model": lambda dropout: nn.Sequential([dropout, nn.Dense(2)])}, r"dropout\.linen\(\)"),
        ({"model": ending_in(nn.softmax)}, "probabilities"),
        ({"model": ending_in(lambda x: nn.softmax(x, where=x < 9))}, "probabilities"),
        ({"model": ending_in(lambda x: 0.5 * (nn.softmax(x) + nn.softmax(-x)))}, "probabilities"),
        ({"model": ending_in(lambda x: jnp.stack([nn.softmax(x)] * 2).mean(0))}, "probabilities"),
        (
            {"model": ending_in(lambda x: jnp.hstack([p := nn.sigmoid(x[:, :1]), 1 - p]))},
            "probabilities",
        ),
        ({"model": ending_in(lambda x: nn.softmax(x) + 1e-9)}, "probabilities"),
        ({"model": ending_in(lambda x: 1 / (1 + jnp.exp(-x)))}, "probabilities"),
        ({"model": ending_in(lambda x: jnp.clip(nn.softmax(x), 1e-7, 1))}, "probabilities"),
        ({"model": ending_in(jax.jit(lambda x: nn.sigmoid(x).astype(float)))}, "probabilities"),
        ({"model": ending_in(lambda x: (x, x))}, r"\(\*, \*\).*not one array"),
        ({"model": ending_in(lambda x: {"h": x, "logits": x})}, "'logits'.*apply="),
        ({"model": ending_in(jnp.transpose), "train": (X, X[:, :2]), "test": 0.3}, "have shape"),
        ({"scores": subtracted}, "for each example"),
        ({"scores": lambda outputs, y: (outputs.mean(), y.mean())}, "no mean"),
        ({"trainable": nnx.PathContains("head")}, "no weights to train"),
        ({"layers": nnx.PathContains("head")}, "leave out layers"),
        ({"optimizer": optax.contrib.schedule_free_adamw}, "schedule_free"),
        ({"optimizer": optax.contrib.sophia}, "obj_fn"),
        ({"optimizer": lambda learning_rate: optax.lookahead(optax.sgd(1), 2, 0.5)}, "lookahead"),
        ({"steps": 0}, "from 1"),
        ({"validation": 0}, "share"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(InputError, match=message):
        last(task(**changes))


@pytest.mark.parametrize(
    "ending",
    [
        nn.log_softmax,
        lambda x: x / jnp.exp(x.sum()),
        nn.silu,
        lambda x: x + nn.softmax(x),
        lambda x: 30 * nn.sigmoid(x),
    ],
)
def test_logits_are_not_taken_for_probabilities(ending):
    assert task(ending_in(ending)).metrics.name == "error rate"


@pytest.mark.parametrize(
    ("optimizer", "grid", "remedy"),
    [
        (optax.adam(0.1), {"learning_rate": (0.1,)}, "optax.adam without brackets"),
        (optax.adam, {"lr": (0.1,)}, "these: rate, steps, batch_size, evaluations, learning_rate"),
        (optax.adam, None, 'Put it in the grid, as in grid={"learning_rate"'),
    ],
)
def test_a_grid_that_does_not_fit_the_optimizer_gets_its_remedy(optimizer, grid, remedy):
    with pytest.raises(InputError, match=remedy):
        compare(make_train(linear, *DATA, optimizer, **SHORT), grid=grid)


@pytest.mark.parametrize("model", [nn.Dense(2), nnx.Sequential(nnx.relu)])
def test_a_model_in_place_of_a_task_is_sent_to_make_train(model):
    with pytest.raises(InputError, match=r"not a model\. Pass edropout\.training\.make_train"):
        compare(model)


def test_a_module_may_itself_run_the_trials():
    class Trainer(nnx.Module):
        def __call__(self, trial):
            yield {"step": 1, "error": 0.25}

    assert compare(Trainer(), seeds=1).rows()[0]["error"] == 0.25


def test_an_optimizer_may_need_the_loss():
    search = optax.scale_by_backtracking_linesearch(3)

    def optimizer(learning_rate):
        return optax.chain(optax.sgd(learning_rate), search)

    train = task(built(), (X[:81], Y[:81]), optimizer=optimizer, batch_size=81)
    assert last(train)["error"] < 0.3


def test_an_optimizer_gets_the_steps_and_takes_a_mask_of_nnx(tmp_path):
    model = built()
    kernels = nnx.map_state(lambda path, _: path[-1] == "kernel", nnx.state(model, nnx.Param))
    model.layers[1].bias[...] += 1

    def decay(learning_rate, steps):
        return optax.chain(optax.set_to_zero(), optax.add_decayed_weights(-1 / steps, kernels))

    train = task(model, optimizer=decay)
    assert last(train, folder=tmp_path) == last(train, folder=tmp_path)  # the second is restored
    found = load_checkpoint(tmp_path)[0]["params"]["layers"]["1"]
    np.testing.assert_allclose(found["kernel"], model.layers[1].kernel[...] * (29 / 30) ** 30, 1e-4)
    np.testing.assert_array_equal(found["bias"], 1)


@pytest.fixture
def compilations():
    names = []

    def note(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.clear_event_listeners()


@pytest.mark.parametrize(("model", "arm"), [(linear, "standard"), (built(), "evolutional-odds")])
def test_all_rates_step_sizes_and_splits_share_one_program(model, arm, compilations):
    train = task(model)
    losses = {
        last(train, arm, split, rate=rate, learning_rate=size)["loss"]
        for split, rate, size in [("validation", 0.1, 0.1), ("test", 0.1, 0.1), ("test", 0.3, 0.2)]
    }
    assert (len(losses), sum("steps" in name for name in compilations)) == (3, 1)


def test_a_model_may_need_its_rate_as_a_number():
    train = task(lambda dropout: nn.Dense(2) if dropout.rate > 0.9 else linear(dropout))
    assert last(train, loud, rate=0.5)["train_loss"] > 3 > last(train, loud, rate=1)["train_loss"]


@pytest.mark.parametrize("arm", ["none", "standard", "uniform", "evolutional", "evolutional-odds"])
def test_an_arm_is_the_same_as_a_function_and_as_modules(arm):
    x = np.tile(np.float32([1, 1, 2, 8]), (4000, 1))
    method = GENERAL_ARMS[arm]
    dropout, key = ArmDropout(method, 0.5), jax.random.key(0)
    noise = method.scheme and theory.noise(
        x[0] ** 2, 0.5, scheme=method.scheme, smoothing=method.smoothing_for(0)
    )
    for y in (
        dropout(key, x, feature_axes=-1),
        dropout.linen(deterministic=False, feature_axes=-1).apply({}, x, rngs={"dropout": key}),
        dropout.nnx(nnx.Rngs(0), feature_axes=-1)(x),
    ):
        assert (y**2).sum() / (x**2).sum() == pytest.approx(float(noise or 1), 0.08)


@pytest.mark.parametrize("arm", ["none", "standard", "evolutional-odds", "gaussian", loud])
def test_every_arm_leaves_padding_alone(arm):
    dropout, key = ArmDropout(GENERAL_ARMS.get(arm, arm), 0.5), jax.random.key(0)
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
    noise = ArmDropout(GENERAL_ARMS["gaussian"], 0.2)(jax.random.key(0), x) - x
    np.testing.assert_allclose(noise.var(0), 17.5 * 0.2 / 0.8, 0.08)


def mlp(dropout, init=nn.initializers.normal(1), momentum=0.9, shift=0, bias=0):  # noqa: B008
    offsets = np.eye(1, 2000, 999, np.float32)
    hidden = (
        nn.Dense(2000, kernel_init=init),
        lambda x: jax.jit(lambda x: x + offsets * shift)(x) + offsets * bias,
        nn.BatchNorm(momentum=momentum),
    )
    return nn.Sequential([*hidden, dropout.linen(), nn.Dense(2)])


def sgd(learning_rate, late=0.1):
    return optax.sgd(optax.piecewise_constant_schedule(learning_rate, {29: late}))


def hashes(model=mlp, optimizer=sgd, arm=loud, **options):
    return task(model, optimizer=optimizer, **options).program_hashes(trial(arm))


@pytest.fixture(scope="module")
def original():
    return hashes()


STEP, SCORING, WEIGHTS = "the training step", "the scoring", "the starting weights"


@pytest.mark.parametrize(
    ("edit", "parts"),
    [
        ({}, set()),
        ({"model": functools.partial(mlp, momentum=0.91)}, {STEP}),
        ({"model": functools.partial(mlp, shift=1e-6)}, {STEP, SCORING}),
        ({"model": functools.partial(mlp, bias=1e-6)}, {STEP, SCORING}),
        ({"model": functools.partial(mlp, init=nn.initializers.normal(1.01))}, {WEIGHTS}),
        ({"optimizer": functools.partial(sgd, late=0.1001)}, {STEP}),
        ({"arm": lambda key, x, rate: loud(key, x, 2 * rate)}, {STEP}),
        ({"preprocess": lambda _: np.negative}, {"the data"}),
    ],
)
def test_an_edit_changes_the_hashes_of_its_parts(original, edit, parts):
    assert {part for part, found in hashes(**edit).items() if found != original[part]} == parts


def test_a_setting_in_the_optimizers_state_counts_and_python_code_cannot_be_hashed():
    def decayed(decay):
        rule = functools.partial(optax.inject_hyperparams(optax.adamw), weight_decay=decay)
        return hashes(linear, lambda learning_rate: rule(learning_rate))[STEP]

    assert decayed(0.1) != decayed(0.2)
    assert hashes(linear, arm=lambda key, x, rate: jax.pure_callback(np.sin, x, x)) is None


def test_a_built_models_hashes_follow_its_weights_and_not_its_use():
    model = built()
    before = hashes(model)
    model(X)
    assert hashes(model) == before
    model.layers[1].bias[0] = 1e-9
    assert [part for part, found in hashes(model).items() if found != before[part]] == [WEIGHTS]


def test_a_task_that_is_used_again_sees_an_edit(tmp_path):
    def mine(key, x, rate):
        return scale * x

    train, options = task(), {"arms": {"mine": mine}, "grid": {"learning_rate": (0.1,)}, "seeds": 1}
    scale = 1
    compare(train, out=tmp_path, **options)
    scale = -1
    with pytest.raises(InputError, match="a change in the training step"):
        compare(train, out=tmp_path, **options)


def test_a_study_tunes_a_factorys_settings():
    seen = set()

    def model(dropout, rngs, width):
        seen.add(width)
        return nnx.Sequential(dropout.nnx(rngs), nnx.Linear(4, width, rngs=rngs))

    def optimizer(learning_rate, steps):
        return optax.adam(optax.warmup_cosine_decay_schedule(0, learning_rate, 5, steps))

    grid = {"learning_rate": (0.1,), "width": (2, 3)}
    options = {"arms": ["standard"], "grid": grid, "seeds": 1, "repeat_ties": False}
    report = compare(task(model, optimizer=optimizer), **options)
    assert (seen, report.rows()[0]["error"] < 0.3) == ({2, 3}, True)


def test_what_another_process_trained_resumes_here_until_it_is_edited(tmp_path, monkeypatch):
    monkeypatch.setattr("edropout.study._figures.save_figures", lambda *_: [])
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", str(jax.device_count()))

    def study(size, **options):
        train = task(built(), test=0.3, optimizer=optax.adam(size))
        return compare(train, arms=["standard"], seeds=2, out=tmp_path, **options)

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = study(0.1, executor=pool)
    assert "layers/0 (Dropout, own rate 0.1)" in " ".join(str(there).split())
    assert study(0.1, on_run=lambda *_: pytest.fail("ran again")).rows() == there.rows()
    with pytest.raises(InputError, match="change in the training step"):
        study(-0.1)


def test_each_study_fits_the_preprocessing_as_it_is_then():
    scale = [1]
    train = task(preprocess=lambda _: lambda x: x * scale[0])

    def error(train):
        report = compare(train, arms=["none"], grid={"learning_rate": [0.1]}, seeds=1)
        return report.arms["none"].mean_error

    before, scale[0] = error(train), 0
    assert error(train) == error(task(preprocess=lambda _: lambda x: x * 0)) > before


class CallsItsDropout(nn.Module):
    dropout: ArmDropout

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(2)(self.dropout(self.make_rng("dropout"), x) if train else x)


def test_dropout_options_reach_a_plain_call():
    def with_options(**options):
        return task(lambda dropout: CallsItsDropout(dropout), dropout_options=options)

    uniform = last(with_options(), "uniform")
    assert last(with_options(smoothing=1.0), "evolutional") == uniform
    assert last(with_options(), "evolutional") != uniform
    with pytest.raises(InputError, match="momentum needs a layer"):
        last(with_options(momentum=0.9), "evolutional")
