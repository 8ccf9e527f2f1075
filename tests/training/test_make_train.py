import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx

from edropout import InputError, theory
from edropout._arms import GENERAL_ARMS
from edropout._dropout import Dropout
from edropout.runs import load_checkpoint
from edropout.study import Trial, compare
from edropout.training import make_train

X = np.random.default_rng(0).normal(size=(120, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
DATA = (X[:80], Y[:80]), (X[80:], Y[80:])
SHORT = {"steps": 30, "batch_size": 15, "evaluations": 3}


def linear(dropout):
    return nn.Sequential([dropout.linen(), nn.Dense(2)])


def trial(method="none", split="test", folder=None, **settings):
    method = GENERAL_ARMS.get(method, method)
    return Trial("arm", 0, {"learning_rate": 0.1} | settings, split, Dropout(method, 0.5), folder)


def test_regression_matches_gradient_descent_by_hand():
    targets, zeros = X @ np.arange(4, dtype=np.float32), nn.initializers.zeros
    train = make_train(
        lambda dropout: nn.Dense(1, use_bias=False, kernel_init=zeros),
        (X[:81], targets[:81]),
        (X[81:], targets[81:]),
        optax.sgd,
        steps=3,
        evaluations=1,
    )
    weights = np.zeros(4)
    for _ in range(3):
        weights -= 0.1 * 2 * X[:81].T @ (X[:81] @ weights - targets[:81]) / 81
    (line,) = train(trial())
    assert line["error"] == pytest.approx(np.mean((X[81:] @ weights - targets[81:]) ** 2), 1e-4)


def test_tuning_never_sees_the_test_set():
    train = make_train(linear, DATA[0], (X[80:], 1 - Y[80:]), optax.adam, **SHORT)
    tuning, final = trial(split="validation"), trial()
    assert list(train(tuning))[-1]["error"] < 0.2 < 0.8 < list(train(final))[-1]["error"]
    assert [(t.facts["trained_on"], t.facts["scored_on"]) for t in (tuning, final)] == [
        (64, 16),
        (80, 40),
    ]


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


class WithFlag(nn.Module):
    dropout: Dropout

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.5)(nn.Dense(2)(x))
        return self.dropout.linen()(x, deterministic=not train)


class Stateful(nnx.Module):
    def __init__(self, dropout, rngs, width=2):
        self.dense, self.norm = (
            nnx.Linear(4, width, rngs=rngs),
            nnx.BatchNorm(width, momentum=0.5, rngs=rngs),
        )
        self.dropout = dropout.nnx(rngs)

    def __call__(self, x):
        return self.dropout(self.norm(self.dense(x)))


@pytest.mark.parametrize(
    "model", [WithFlag, Stateful, lambda d: nn.Sequential([nn.Dense(2), d.linen()])]
)
def test_dropout_acts_in_training_alone_and_state_is_kept(model, tmp_path):
    def shuffle_logits(key, x, rate):
        return x + 100 * jax.random.normal(key, x.shape)

    train = make_train(model, *DATA, optax.adam, **SHORT)
    last = list(train(trial(shuffle_logits, folder=tmp_path, learning_rate=1e-4)))[-1]
    assert last["loss"] < 3 < 20 < last["train_loss"]
    statistics = jax.tree.leaves(load_checkpoint(tmp_path)[0]["model_state"])
    assert len(statistics) == (2 if isinstance(model, type) else 0)
    assert not any(set(values) <= {0, 1} for values in statistics)


def test_a_study_tunes_the_model_and_the_optimizer_and_guards_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("edropout.study._report._figures.plot_study", lambda *_: [])
    seen = set()

    def model(dropout, rngs, width):
        seen.add(width)
        return Stateful(dropout, rngs, width)

    def optimizer(learning_rate):
        return optax.adam(optax.warmup_cosine_decay_schedule(0, learning_rate, 5, 30))

    grid = {"learning_rate": (0.1,), "width": (2, 3)}
    options = {"arms": ["evolutional-odds"], "grid": grid, "seeds": 1, "out": tmp_path}
    report = compare(make_train(model, *DATA, optimizer, **SHORT), repeat_ties=False, **options)
    assert (seen, report.rows()[0]["error"] < 0.2) == ({2, 3}, True)
    with pytest.raises(ValueError, match="data's hash"):
        compare(make_train(model, *DATA[::-1], optimizer, **SHORT), **options)


@pytest.mark.parametrize("arm", ["none", "standard", "uniform", "evolutional", "evolutional-odds"])
def test_an_arm_is_the_same_as_a_function_and_as_modules(arm):
    x = np.tile(np.float32([1, 1, 2, 8]), (4000, 1))
    method = GENERAL_ARMS[arm]
    dropout, key = Dropout(method, 0.5), jax.random.key(0)
    noise = method.scheme and theory.noise(
        x[0] ** 2, 0.5, scheme=method.scheme, smoothing=method.smoothing_for(0)
    )
    for y in (
        dropout(key, x, feature_axes=-1),
        dropout.linen(deterministic=False, feature_axes=-1).apply({}, x, rngs={"dropout": key}),
        dropout.nnx(nnx.Rngs(0), feature_axes=-1)(x),
    ):
        assert (y**2).sum() / (x**2).sum() == pytest.approx(float(noise or 1), 0.08)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": X}, "pair"),
        ({"train": (X, Y[:5])}, "120 examples and 5 targets"),
        ({"train": (X, Y.astype(str))}, "Encode text"),
        ({"train": (X * np.nan, Y)}, "NaN"),
        ({"train": (X, Y - 1)}, "from 0"),
        ({"train": (X, Y + 1)}, "has 2 outputs"),
        ({"train": (X, Y * 1.0)}, "pass y as integers"),
        ({"test": (X[:, :2], Y)}, "train's has"),
        ({"model": nn.Dense(2)}, "calls no flax.linen.Dropout"),
        ({"model": lambda dropout: abs}, "dropout, rngs"),
        ({"model": lambda dropout, rng: nn.Dense(2)}, "'rng'.*dropout, rngs"),
        ({"optimizer": optax.adam(0.1)}, "argument 'learning_rate'"),
        ({"steps": 0}, "from 1"),
        ({"validation": 0}, "share"),
    ],
)
def test_bad_input(changes, message):
    arguments = {"model": linear, "train": DATA[0], "test": DATA[1], "optimizer": optax.adam}
    with pytest.raises(ValueError, match=message):
        list(make_train(**arguments | changes)(trial()))


def test_the_arm_in_place_of_its_module():
    train = make_train(lambda dropout: nn.Sequential([dropout, nn.Dense(2)]), *DATA, optax.adam)
    with pytest.raises(TypeError, match=r"dropout\.linen\(\)"):
        list(train(trial()))
