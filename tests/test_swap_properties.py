"""A swapped model equals the same model with our layers written by hand, however it is built."""

import copy
import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import edropout
from tests.oracles import batch

KEY, X = jax.random.key(0), batch(2, 3, 4)
KEYS = {"dropout": KEY}
OWN_RATE = 0.5

pytestmark = pytest.mark.filterwarnings("ignore:replace_dropouts reached no layer")


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=(Phase.explicit, Phase.generate),
    )


def shift(key, x, rate):
    return x + rate * jax.random.uniform(key)


def trees(*forms):
    """A model is None for a layer, or `(form, first, second)`, whose parts are named a and b."""
    form = st.sampled_from(forms)
    return st.tuples(form, st.none() | st.tuples(form, st.none(), st.none()), st.none())


SWAP = st.fixed_dictionaries(
    {},
    optional={
        "scheme": st.sampled_from(["odds", "bernoulli", "multinomial", "standard", shift]),
        "rate": st.just(0.25),
        "smoothing": st.just(0.5),
        "layers": st.sampled_from(["a", "b", "a/b", ("a/a", "b")]),
    },
)
SWAPS = st.lists(SWAP, min_size=1, max_size=2)


def by_hand(library, swaps, path):
    """The class and keywords of the layer that these swaps should leave at this path."""
    named, is_reached = {"rate": OWN_RATE}, False
    for swap in swaps:
        names = np.atleast_1d(swap.get("layers", "a"))
        if "layers" not in swap or any(f"/{name}/" in f"{path}/" for name in names):
            ignored = ("layers", "smoothing" if swap.get("scheme") in ("standard", shift) else "")
            named |= {name: value for name, value in swap.items() if name not in ignored}
            is_reached = True
    if not is_reached:
        return (nn if library is edropout.linen else nnx).Dropout, named
    if named.get("scheme") == "standard":
        return library.Dropout, {"rate": named["rate"]}
    if named.get("scheme") is shift:
        return library.Dropout, {"rate": named["rate"], "noise": shift}
    return library.EvolutionalDropout, named


@dataclasses.dataclass(frozen=True)
class Plan:
    """Parts of an unedited model have equal plans wherever they are, so `nn.jit` may share them."""

    tree: tuple | None
    swaps: tuple = ()
    path: str = ""

    def part(self, name, /, **keywords):
        tree = self.tree[1 + "ab".index(name)]
        return Plan(tree, self.swaps, f"{self.path}/{name}" * bool(self.swaps)).build(**keywords)

    def build(self, **keywords):
        if self.tree is None:
            kind, named = by_hand(edropout.linen, [dict(each) for each in self.swaps], self.path)
            return kind(**named, deterministic=False, **keywords)
        if self.tree[0] == "fields":
            return Fields(self.part("a", parent=None), self.part("b", parent=None), **keywords)
        return FORMS[self.tree[0]](self, **keywords)


class Fields(nn.Module):
    a: nn.Module
    b: nn.Module

    def __call__(self, x):
        return self.a(x) + 2 * self.b(x)


class Setup(nn.Module):
    plan: Plan

    def setup(self):
        self.a, self.b = self.plan.part("a"), self.plan.part("b")

    def __call__(self, x):
        return self.a(x) + 2 * self.b(x)


class Compact(nn.Module):
    plan: Plan

    @nn.compact
    def __call__(self, x):
        return self.plan.part("a", name="a")(x) + 2 * self.plan.part("b", name="b")(x)


class JittedMethod(Setup):
    @nn.jit
    def __call__(self, x):
        return self.a(x) + 2 * self.b(x)


class Scanned(Setup):
    def __call__(self, x):
        def step(module, carry, _):
            return module.a(carry) + 2 * module.b(x), None

        return nn.scan(step, split_rngs={"dropout": True}, length=2)(self, x, None)[0]


class Cell(Setup, nn.RNNCellBase):
    num_feature_axes = 1

    def __call__(self, carry, x):
        return carry, self.a(x) + 2 * self.b(x)


class Recurrent(nn.Module):
    plan: Plan

    @nn.compact
    def __call__(self, x):
        cell = Cell(self.plan)
        nn.share_scope(self, cell)
        return nn.RNN(cell, split_rngs={"dropout": True})(x, initial_carry=0.0)


class Branch(Setup):
    def __call__(self, x):
        return nn.remat(lambda self, a, x: a(x) + 2 * self.b(x))(self, self.a, x)


FORMS = {
    "setup": Setup,
    "compact": Compact,
    "remat": nn.remat(Compact),
    "vmap": nn.vmap(Compact, variable_axes={}, split_rngs={"dropout": True}),
    "jit": nn.jit(Compact),
    "jitted method": JittedMethod,
    "scan": Scanned,
    "rnn": Recurrent,
    "argument": Branch,
}
WITH_PARTS = ("fields", "setup", "jitted method", "scan", "argument")


class Parent(nn.Module):
    backbone: nn.Module

    def __call__(self, x):
        return self.backbone(x)

    def through_a_part(self, x):
        return self.backbone.a(x)


def applied(model, **keywords):
    return model.apply({}, X, rngs=KEYS, **keywords)


def in_a_thread(model):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(applied, model).result()


CALLS = {
    "apply": applied,
    "method": lambda model: applied(model, method=lambda bound, x: bound(x)),
    "bind": lambda model: model.bind({}, rngs=KEYS)(X),
    "unbind": lambda model: applied(model.bind({}).unbind()[0]),
    "clone": lambda model: applied(model.clone()),
    "replace": lambda model: applied(dataclasses.replace(model)),
    "deepcopy": lambda model: applied(copy.deepcopy(model)),
    "nn.apply": lambda model: nn.apply(lambda bound: bound(X), model)({}, rngs=KEYS),
    "thread": in_a_thread,
    "parent": lambda model: applied(Parent(model)),
    "jitted parent": lambda model, kind=nn.jit(Parent): applied(kind(model)),  # noqa: B008
}
CALLS_OF_A_PART = {
    "parent": lambda model: applied(Parent(model), method="through_a_part"),
    "bind": lambda model: model.bind({}, rngs=KEYS).a(X),
    "unbind": lambda model: applied(model.bind({}).a.unbind()[0]),
}
PAIR = ("jit", None, None)


@seeded(10)
@given(
    trees("fields", *FORMS),
    SWAPS,
    st.sampled_from(list(CALLS)),
    st.sampled_from(list(CALLS_OF_A_PART)),
)
@example(("compact", PAIR, PAIR), [{"scheme": shift, "layers": "a/b"}], "apply", "bind")
@example(("fields", PAIR, PAIR), [{"scheme": shift, "layers": "a/b"}], "jitted parent", "parent")
def test_linen(tree, swaps, call, call_of_a_part):
    model = swapped = Plan(tree).build()
    for swap in swaps:
        swapped = edropout.linen.replace_dropouts(swapped, **swap)
    written = Plan(tree, tuple(tuple(swap.items()) for swap in swaps)).build()
    for run in (CALLS[call], *[CALLS_OF_A_PART[call_of_a_part]] * (tree[0] in WITH_PARTS)):
        np.testing.assert_allclose(run(swapped), run(written), rtol=1e-5, atol=1e-6)
    assert model == Plan(tree).build()


class Pair(nnx.Module):
    def __init__(self, tree, swaps, rngs, path=""):
        self.form = tree[0]
        for name, part in zip("ab", tree[1:], strict=True):
            kind, named = by_hand(edropout.nnx, swaps, f"{path}/{name}")
            if part:
                layer = Pair(part, swaps, rngs, f"{path}/{name}")
            else:
                layer = kind(**{n: v for n, v in named.items() if n != "noise"}, rngs=rngs)
                if "noise" in named:
                    layer.noise = shift
            setattr(self, name, layer)

    def __call__(self, x):
        return NNX_FORMS[self.form](self, x)


def both(pair, x):
    return pair.a(x) + 2 * pair.b(x)


def scanned(pair, x):
    def step(carry, row):
        return carry, both(carry, row)

    return nnx.scan(step)(pair, x)[1]


NNX_FORMS = {
    "plain": both,
    "jit": nnx.jit(both),
    "remat": nnx.remat(both),
    "vmap": nnx.vmap(both, in_axes=(None, 0)),
    "scan": scanned,
}
NNX_COPIES = {
    "itself": lambda model: model,
    "clone": nnx.clone,
    "merge": lambda model: nnx.merge(*nnx.split(model)),
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "part": lambda model: model.a,
}


@seeded(5)
@given(trees(*NNX_FORMS), SWAPS, st.sampled_from(list(NNX_COPIES)))
def test_nnx(tree, swaps, way):
    swapped, written = Pair(tree, [], nnx.Rngs(0)), Pair(tree, swaps, nnx.Rngs(0))
    for swap in swaps:
        edropout.nnx.replace_dropouts(swapped, **swap)
    found, expected = (NNX_COPIES[way](model)(X) for model in (swapped, written))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
