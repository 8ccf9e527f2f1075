"""`make_train` on models as people already have them."""

import dataclasses
import pickle
import subprocess
import sys
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import special

import edropout
from edropout import InputError
from edropout.runs import load_checkpoint
from tests.training.test_make_train import X, Y, built, last, loud, task, trial


class Scanned(nnx.Module):
    def __init__(self):
        @nnx.vmap
        def block(key):
            rngs = nnx.Rngs(key)
            return nnx.Sequential(nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.1, rngs=rngs))

        self.blocks = block(jax.random.split(jax.random.key(0), 2))
        self.head = nnx.Linear(4, 2, rngs=nnx.Rngs(0))

    def __call__(self, x):
        through = nnx.scan(lambda x, b: x + b(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        return self.head(through(x, self.blocks))


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dropout(0.1)(nn.Dense(4)(x))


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
    train = task(build())
    noisy, quiet = (last(train, loud, rate=rate, learning_rate=1e-4) for rate in (0.5, 0.0))
    assert max(noisy["loss"], quiet["train_loss"]) < 3 < 10 < noisy["train_loss"]


@pytest.mark.parametrize("name", ["nnx", "linen"])
def test_running_moments_reach_the_swapped_layers(name, tmp_path):
    train = task(MODELS[name](), dropout_options={"momentum": 0.9})
    assert last(train, "evolutional-odds", rate=0.1, folder=tmp_path)["error"] < 0.2
    (moments,) = jax.tree.leaves(load_checkpoint(tmp_path)[0]["model_state"])
    assert moments.shape[-1] == 4
    assert not np.allclose(moments, 1)


def test_a_built_model_keeps_its_weights_and_only_the_chosen_ones_train(tmp_path):
    model = Scanned()
    before = jax.tree.map(np.array, nnx.state(model, nnx.Param))
    train = task(model, optimizer=optax.sgd, trainable=nnx.PathContains("head"))
    logits = np.asarray(evaluating(nnx.clone(model))(X[80:]))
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
    last(task(model, trainable=head), folder=tmp_path)
    stored = load_checkpoint(tmp_path)[0]
    assert list(stored["params"]) == ["head"]
    body = stored["model_state"]["frozen_params"]["body"]["kernel"]
    np.testing.assert_array_equal(body, variables["params"]["body"]["kernel"])


def test_an_unedited_linen_module_can_be_pickled():
    train = task(nn.Sequential([nn.Dropout(0.1), nn.Dense(2)]))
    assert last(train) == last(pickle.loads(pickle.dumps(train)))


def test_a_model_that_has_our_layer_and_a_variable_rate_runs_as_the_plain_one():
    swapped = edropout.nnx.replace_dropouts(built(), scheme="odds")
    edropout.nnx.set_rate(swapped, 0.1)
    swapped.eval()
    own = trial("evolutional", rate=None)
    assert task(swapped).program_hashes(own) == task(built()).program_hashes(own)


class Form(NamedTuple):
    """How an author wrote a model. `default` is the mode that the flag's default stands for."""

    is_nnx: bool
    flag: str = "train"
    default: bool | None = None
    marks: str = "{}"
    frozen: bool = False
    ending: str = "logits"
    in_sequential: bool = False
    has_apply: bool = False


FLAGS = {
    "train": (False, True),
    "deterministic": (True, False),
    "is_train": (False, True),
    "mode": ("eval", "train"),
}
ENDINGS = {"logits": lambda z: z, "softmax": nn.softmax, "pair": lambda z: (z, z)}


def shrink(key, x, rate):
    """Noise that a plain loop can repeat without the keys."""
    return x * (0.9 - rate)


def forward(form, layers, x, train):
    norm, first, drop, off, head = layers
    x = first(norm(x, use_running_average=form.frozen or not train))
    x = off(drop(x, deterministic=not train), deterministic=not train)
    return ENDINGS[form.ending](head(x))


def written(form, first, head):
    values = FLAGS[form.flag]
    flag = form.flag if form.default is None else f"{form.flag}={values[form.default]!r}"
    body = f"forward(form, self.parts(), x, {form.flag} == {values[True]!r})"
    call = eval(f"lambda self, x, {form.marks.format(flag)}: {body}", globals() | {"form": form})
    flax, rngs = (nnx, {"rngs": nnx.Rngs(0)}) if form.is_nnx else (nn, {})

    def layers():
        def dense(kernel):
            start = {"use_bias": False, "kernel_init": lambda *_: jnp.asarray(kernel)}
            if form.is_nnx:
                return nnx.Linear(*kernel.shape, **start, **rngs)
            return nn.Dense(kernel.shape[1], **start)

        options = {"momentum": 0.5, "use_scale": False, "use_bias": False, **rngs}
        norm = flax.BatchNorm(*[4] * form.is_nnx, **options)
        return [norm, dense(first), *(flax.Dropout(r, **rngs) for r in (0.3, 0.0)), dense(head)]

    if form.is_nnx:
        methods = {"__call__": call, "parts": lambda self: self.layers}
        model = type("Net", (nnx.Module,), methods)()
        model.layers = nnx.List(layers())
        return nnx.Sequential(model) if form.in_sequential else model
    methods = {"__call__": nn.compact(call), "parts": nn.nowrap(lambda self: layers())}
    model = type("Net", (nn.Module,), methods)()
    return nn.Sequential([model]) if form.in_sequential else model


def plain_loop(frozen, first, head, x, y, steps):
    """The test loss after full-batch gradient descent, in NumPy."""
    mean, variance, rows = np.zeros(4), np.ones(4), np.arange(len(y))
    for _ in range(steps):
        own = (mean, variance) if frozen else (x.mean(0), x.var(0))
        mean, variance = (mean + own[0]) / 2, (variance + own[1]) / 2
        normal = shrink(None, (x - own[0]) / np.sqrt(own[1] + 1e-5), 0.3)
        slope = (special.softmax(normal @ first @ head, 1) - np.eye(2)[y]) / len(y)
        first, head = (
            first - 0.1 * normal.T @ slope @ head.T,
            head - 0.1 * (normal @ first).T @ slope,
        )
    logits = (x - mean) / np.sqrt(variance + 1e-5) @ first @ head
    return np.mean(special.logsumexp(logits, 1) - logits[rows, y])


FORMS = st.builds(
    Form,
    st.booleans(),
    st.sampled_from(list(FLAGS)),
    st.sampled_from([None, False, True]),
    st.sampled_from(["{}", "*, {}", "{}, /"]),
    st.booleans(),
    st.sampled_from(["logits", *ENDINGS]),
    st.booleans(),
    st.booleans(),
)


@settings(max_examples=30, derandomize=True, database=None, deadline=None)
@given(FORMS)
@example(Form(is_nnx=True, flag="is_train", default=True))
@example(Form(is_nnx=True, frozen=True))
@example(Form(is_nnx=False, flag="is_train", default=False))
@example(Form(is_nnx=False, flag="mode", marks="{}, /", ending="pair", has_apply=True))
def test_a_model_is_refused_or_scored_as_a_plain_loop_scores_it(form):
    def apply(model, x, train):
        inner, flag = model.layers[0] if form.in_sequential else model, FLAGS[form.flag][train]
        outputs = inner(x, flag) if "/" in form.marks else inner(x, **{form.flag: flag})
        return outputs[0] if form.ending == "pair" else outputs

    first, head, x, y = X[:4, :3], X[4:7, :2], 2 + 3 * X[:11], Y[:11]
    options = {"steps": 3, "batch_size": 11, "apply": apply if form.has_apply else None}
    is_plain = form.flag in ("train", "deterministic") and "/" not in form.marks
    is_plain = is_plain and form.ending == "logits" and not form.in_sequential
    try:
        train = task(written(form, first, head), (x, y), (x, y), optax.sgd, **options)
    except InputError:
        assert form.frozen or form.ending == "softmax" or not (form.has_apply or is_plain)
    else:
        expected = plain_loop(False, first, head, x, y, 3)
        assert last(train, shrink, rate=None)["loss"] == pytest.approx(expected, 1e-4)


def linen_model(call):
    return type("Net", (nn.Module,), {"__call__": nn.compact(call)})()


def after(layer):
    """A sound model, behind `layer(self, x, train)`."""
    return linen_model(lambda self, x, train: Flagged(name="rest")(layer(self, x, train), train))


def attend(x, deterministic):
    attention = nn.MultiHeadAttention(1, dropout_rate=0.2, deterministic=deterministic, name="look")
    return attention(x[..., None])[..., 0]


class DropPath(nn.Dropout):
    pass


class Rows(nnx.Module):
    """Dropout by hand, which takes no notice of the mode."""

    def __init__(self):
        self.rngs = nnx.Rngs(0)

    def __call__(self, x):
        return x * jax.random.bernoulli(self.rngs.dropout(), 0.9, (len(x), 1))


class Normed(nnx.Module):
    def __init__(self):
        self.norm = nnx.BatchNorm(4, rngs=nnx.Rngs(0))

    def __call__(self, x, train=False):
        return self.norm(x, use_running_average=not train)


class Ported(Normed):
    def __init__(self):
        super().__init__()
        self.rest, self.training = built(), False

    def __call__(self, x):
        return self.rest(super().__call__(x, self.training))


def normed(x, train):
    return nn.Dense(2)(nn.Dropout(0.1)(nn.BatchNorm(use_running_average=not train)(x)))


class Inferring(nn.Module):
    inference: bool = True

    @nn.compact
    def __call__(self, x):
        return normed(x, not self.inference)


@dataclasses.dataclass(frozen=True)
class Config:
    learns: bool = False


class Configured(nn.Module):
    config: Config = Config()

    @nn.compact
    def __call__(self, x):
        return normed(x, self.config.learns)


class ScannedNorm(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return nn.BatchNorm(True)(x), None


def stacked_norms(self, x, train):
    axes = {"params": 0, "batch_stats": 0}
    return nn.scan(ScannedNorm, axes, split_rngs={"params": True}, length=2)()(x, None)[0]


def bridged(deterministic):
    module = nn.Sequential([nn.Dropout(0.3, deterministic=deterministic)])
    return nnx.bridge.ToNNX(module, rngs=nnx.Rngs(0)).lazy_init(X)


def evaluating(model):
    model.eval()
    return model


def by_hand(self, x, train):
    return x * jnp.floor(0.9 + jax.random.uniform(self.make_rng("dropout"), x.shape))


REFUSED = {
    r"scored, at look": lambda: after(lambda _, x, train: attend(x, False)),
    r"scored, at DropPath_0": lambda: after(lambda _, x, train: DropPath(0.1)(x, False)),
    r"scored, at Dropout_0": lambda: after(lambda _, x, t: edropout.linen.Dropout(0.1)(x, t)),
    r"scored, at the model itself": lambda: after(by_hand),
    r"scored, at layers/0 \(Rows": lambda: nnx.Sequential(Rows(), built()),
    r"scored, at layers/0/layers_0": lambda: nnx.Sequential(bridged(False), built()),
    "norm BatchNorm_0 uses the batch's": lambda: after(lambda _, x, train: nn.BatchNorm(False)(x)),
    "layers/0/norm .*never trains": lambda: nnx.Sequential(Normed(), built()),
    r"norm norm .*initial statistics": Ported,
    r"initial statistics.*call takes \(x, is_train\)": lambda: linen_model(
        lambda _, x, is_train=None: normed(x, is_train)
    ),
    "initial statistics.*in a field": Inferring,
    "initial statistics.*or a config": Configured,
    "BatchNorm_0 .*initial statistics": lambda: Configured().bind({}),
    "ScanScannedNorm_0/BatchNorm_0 .*initial statistics": lambda: after(stacked_norms),
    r"Call model\.train": lambda: evaluating(nnx.Sequential(Normed(), built())),
    "Add Flax's Dropout": lambda: nnx.Linear(4, 2, rngs=nnx.Rngs(0)),
    "rate 0 stays off": lambda: nn.Sequential([nn.Dropout(0.0), nn.Dense(2)]),
    "layers_0 .*is off": lambda: nn.Sequential([nn.Dropout(0.1, (), True), nn.Dense(2)]),
    "goes unused": lambda: linen_model(lambda _, x: (nn.Dropout(0.1)(x), nn.Dense(2)(x))[1]),
    "same mask": lambda: linen_model(
        lambda _, x: nn.Dense(2)(nn.Dropout(0.1)(x, rng=jax.random.key(0)))
    ),
    r"failed with TypeError(.|\n)*takes \(ids, lengths\)": lambda: linen_model(
        lambda _, ids, lengths: ids
    ),
    r"argument mode='eval'.*takes \(x, mode\)": lambda: linen_model(lambda _, x, mode="eval": x),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_layer_or_the_line_to_write(message):
    with pytest.raises(InputError, match=message):
        task(REFUSED[message]())


def test_no_apply_excuses_statistics_that_were_never_trained():
    with pytest.raises(InputError, match="initial statistics"):
        task(Configured(), apply=lambda model, x, train: model(x))


@pytest.mark.parametrize("is_nnx", [False, True])
def test_a_batch_norm_with_trained_statistics_may_stay_frozen(is_nnx):
    first, head, x, y = X[:4, :3], X[4:7, :2], 2 + 3 * X[:11], Y[:11]
    model = written(Form(is_nnx, frozen=True), first, head)
    if is_nnx:
        model.layers[0].mean[...] += 2
    else:
        variables = model.init(jax.random.key(0), x, False)
        variables["batch_stats"]["BatchNorm_0"]["mean"] += 2
        model = model.bind(variables)
    train = task(model, (x, y), (x, y), optax.sgd, steps=3, batch_size=11)
    assert "stays frozen" in train.wording.opening[2]
    expected = plain_loop(True, first, head, x - 2, y, 3)
    assert last(train, shrink, rate=None)["loss"] == pytest.approx(expected, 1e-4)


class Pretrained:
    """Holds a module and its weights, as a model of transformers does."""

    def __init__(self):
        self.module = Flagged()
        self.params = self.module.init(jax.random.key(0), X, False)["params"]

    def __call__(self, inputs, params=None, train=False, **options):
        return self.module.apply({"params": params or self.params}, jnp.array(inputs), train)


@pytest.mark.parametrize(
    "mistake", [lambda model: model, lambda model: model.module.apply, lambda model: model.params]
)
def test_what_is_no_factory_is_refused_at_once_with_a_way_that_works(mistake):
    model = Pretrained()
    with pytest.raises(InputError, match="bound module") as refusal:
        task(mistake(model))
    way = str(refusal.value).partition("bound module: ")[2].partition("})")
    assert "Dropout_0" in task(eval(way[0] + way[1])).wording.opening[0]


def test_a_factory_may_be_an_object_that_needs_the_grid():
    class Factory:
        def __call__(self, dropout, width):
            return nn.Sequential([dropout.linen(), nn.Dense(width)])

    assert task(Factory()).program_hashes(trial(width=2))


def attention(x, shared, on_weights, on_features):
    tokens = shared(x[..., None])
    weights = nn.softmax(tokens * tokens.mT)
    return on_features((shared(weights) + on_weights(weights)) @ tokens)[..., 0]


class Attending(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.both, self.weights, self.features = (nnx.Dropout(0.1, rngs=rngs) for _ in range(3))
        self.head = nnx.Linear(4, 2, rngs=rngs)

    def __call__(self, x):
        return self.head(attention(x, self.both, self.weights, self.features))


def attending(self, x):
    layers = [nn.Dropout(0.1, name=name) for name in ("both", "weights", "features")]
    return nn.Dense(2)(attention(x, *layers))


@pytest.mark.parametrize("build", [Attending, lambda: linen_model(attending)])
def test_the_opening_names_the_layers_on_attention_weights(build):
    _, on_weights, on_both = task(build()).wording.opening[:3]
    assert on_weights.startswith("At both, weights (Dropout, own rate 0.1), the input is att")
    assert on_both.startswith("At both (Dropout, own rate 0.1), other calls get features")


def test_a_model_may_print_what_it_computes():
    def call(self, x):
        jax.debug.print("{}", (x := nn.Dropout(0.1)(x)).sum())
        return nn.Dense(2)(x)

    assert "Dropout_0" in task(linen_model(call)).wording.opening[0]


def test_the_opening_says_what_the_arms_do_to_each_layer():
    def layers(self, x, train):
        for _ in range(4):
            x = nn.Dropout(0.3)(x)
        x = nn.remat(nn.Dropout)(0.0, name="zero")(x)
        x = edropout.linen.Dropout(0.4, name="skipped")(x)
        return DropPath(0.5)(attend(x, not train))

    assert task(after(layers), layers=nnx.Not(nnx.PathContains("skipped"))).wording.opening[:3] == (
        "The arms replace the dropout at 4 like Dropout_* (Dropout, own rate 0.3); "
        "rest/Dropout_0 (Dropout, own rate 0.1).",
        "They leave alone the dropout or noise of skipped (Dropout, own rate 0.4); "
        "look (MultiHeadAttention, own rate 0.2); DropPath_0 (DropPath, own rate 0.5).",
        "In every arm, the dropout at zero (Dropout, own rate 0) stays off.",
    )


@pytest.mark.parametrize("flax", [nn, nnx])
def test_a_tuned_rate_reaches_only_the_chosen_layers_that_are_on(flax):
    widths = []

    def note(key, x, rate):
        widths.append(x.shape[1])
        return x

    rngs = {"rngs": nnx.Rngs(0)} if flax is nnx else {}
    first, zero, skipped = (flax.Dropout(rate, **rngs) for rate in (0.1, 0, 0.1))
    frozen = flax.Dropout(0.1, deterministic=True, **rngs)
    layers = [first, lambda x: x[:, :3], zero, frozen, skipped]
    if flax is nn:
        model = nn.Sequential([*layers, nn.Dense(2)])
    else:
        model = nnx.Sequential(*layers, nnx.Linear(3, 2, **rngs))
    train = task(model, layers=lambda path, _: not str(path[-1]).endswith("4"))
    train.program_hashes(trial(note))
    assert set(widths) == {4}


def test_a_filter_may_be_a_name_and_one_that_matches_nothing_is_refused():
    model = after(lambda _, x, train: nn.Dropout(0.3)(x))
    assert "dropout at rest/Dropout_0 (" in task(model, layers="rest").wording.opening[0]
    with pytest.raises(InputError, match="The filter layers must choose"):
        task(model, layers="best")


WITHOUT_NNX = """
import sys
sys.modules["flax.nnx"] = None  # importing it now fails, as with some releases of JAX
import flax.linen as nn, numpy as np, optax
import edropout.cli, edropout.paper
from edropout.training import make_train

model = nn.Sequential([nn.Dense(2), nn.Dropout(0.1), nn.Dense(2)])
task = make_train(model, (np.eye(9), np.arange(9) % 2), 0.3, optax.sgd(1), trainable="layers_2")
print(task.wording.opening[0])
"""


def test_the_command_and_a_linen_models_task_need_no_nnx():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_NNX], text=True)
    assert "replace the dropout at layers_1" in printed


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, carry, x):
        return carry, x + jax.random.normal(self.make_rng("noise"), x.shape)


@pytest.mark.parametrize("lift", [lambda layer: layer, nn.jit, nn.remat])
def test_a_swapped_layer_may_draw_from_a_stream_of_its_own(lift):
    block = lift(type(linen_model(lambda _, x: nn.Dropout(0.1, rng_collection="mine")(x))))
    assert "Dropout_0" in task(nn.Sequential([block(), nn.Dense(2)])).wording.opening[0]


def test_a_linen_models_other_streams_sown_values_and_state_work(tmp_path):
    def layers(self, x, train):
        scan = nn.scan(Noisy, split_rngs={"noise": True}, in_axes=1, out_axes=1)
        _, noise = scan()(None, 0 * x)
        self.sow("losses", "size", x.mean())
        self.sow("latest", "input", x, reduce_fn=lambda _, new: new)
        if train:
            passes = self.variable("counts", "passes", lambda: jnp.float32(0))
            passes.value += jnp.all(noise[:, 0] != noise[:, 1])
        return x + 0.01 * noise

    train = task(after(layers))
    assert last(train, folder=tmp_path)["error"] < 0.3
    assert load_checkpoint(tmp_path)[0]["model_state"] == {"counts": {"passes": 31}}
    assert "is also drawn in scoring" in train.wording.opening[2]


class Sampling(nnx.Module):
    def __init__(self, dropout, rngs):
        self.drop, self.head = dropout.nnx(), nnx.Linear(4, 2, rngs=rngs)
        self.rngs, self.total = rngs, nnx.BatchStat(jnp.zeros((2, 2)))

    def __call__(self, x, *, rngs, scale):
        draws = jnp.stack([self.rngs.normal(()), rngs.normal(())])
        self.total[...] += jnp.stack([draws, draws**2])
        self.seen = nnx.Intermediate(x)
        return self.head(self.drop(x, rngs=rngs) + scale * draws.sum())


def test_an_nnx_models_streams_are_fresh_at_every_step(tmp_path):
    train = task(Sampling, apply=lambda model, x, train, rngs: model(x, rngs=rngs, scale=0.01))
    assert last(train, "standard", folder=tmp_path)["error"] < 0.3
    means, squares = load_checkpoint(tmp_path)[0]["model_state"]["total"] / 30
    assert means[0] != means[1]
    assert (squares - means**2 > 0.3).all()
    with pytest.raises(InputError, match="same mask"):
        task(Sampling, apply=lambda model, x, train: model(x, rngs=nnx.Rngs(0), scale=0.01))


def test_an_nnx_batch_norm_trains_unless_its_author_froze_it(tmp_path):
    norms = [nnx.BatchNorm(4, use_running_average=off, rngs=nnx.Rngs(0)) for off in (True, False)]
    norms[0].var[...] *= 2
    last(task(nnx.Sequential(*norms, built())), folder=tmp_path)
    frozen, _, trained, _ = load_checkpoint(tmp_path)[0]["model_state"].values()
    assert not frozen.any()
    assert trained.all()


def test_dropout_inside_a_scan_is_replaced_and_its_attention_weights_are_named():
    class Block(nn.Module):
        train: bool

        @nn.compact
        def __call__(self, x, _):
            return nn.Dropout(0.1, deterministic=not self.train)(nn.softmax(nn.Dense(4)(x))), None

    class Stack(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            rngs = {"params": True, "dropout": True}
            blocks = nn.scan(Block, {"params": 0}, split_rngs=rngs, length=2)(train)
            return nn.Dense(2)(blocks(jnp.stack([x, x], 1), None)[0].mean(1))

    opening = " ".join(task(Stack()).wording.opening)
    assert "ScanBlock_0/Dropout_0" in opening
    assert "attention weights" in opening
