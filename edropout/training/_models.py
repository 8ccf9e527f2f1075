"""Models behind one pure interface, and a user's model with an arm's dropout."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import errors, traverse_util
from flax.core import DenyList, unfreeze
from jax import Array

from edropout import linen
from edropout._arms import GENERAL_ARMS, ArmDropout, arguments_of
from edropout._core import Swap
from edropout._errors import InputError

if TYPE_CHECKING:
    from edropout.training._nnx_models import NnxModel

# The arguments by which a model is told its mode, and their values in training.
_FLAGS = {"train": True, "training": True, "is_training": True, "deterministic": False}
# Those of Flax's own layers, which are true when they score.
SWITCHES = ("deterministic", "use_running_average")
_FROZEN = "frozen_params"
_DROPOUT_OPTIONS = ("feature_axes", "moments", "momentum", "smoothing")
_KINDS_OF_MODEL = (
    "It must be an NNX model, a Linen module, or a factory: (dropout) to a Linen module, or "
    "(dropout, rngs) to an NNX model. Of an object that wraps a Linen module, as those of "
    'transformers do, pass the bound module: model.module.bind({"params": model.params}).'
)

Model: TypeAlias = "LinenModel | NnxModel"
Apply = Callable[[Any, Any, bool, Any], Any]
"""`(model, x, train, rngs)` to the outputs. Only an NNX model has `rngs`."""


class Keys(NamedTuple):
    """The keys of one pass: for the stream named "dropout", and for all others."""

    dropout: Array
    others: Array

    @classmethod
    def of(cls, key: Array) -> "Keys":
        return cls(key, jax.random.fold_in(key, 1))


def nnx_class(name: str) -> Any:
    """For `isinstance`. It imports nothing, since NNX fails to import with some releases of JAX."""
    return getattr(sys.modules.get("flax.nnx"), name, ())


def _chooses(chooser: Any, path: tuple[Any, ...], value: Any) -> bool:
    """Read a filter as `replace_dropouts` does, which needs no NNX. None chooses all."""
    return Swap(None, chooser, None, {}).chooses(path, value)


def call_plainly(model: Any, x: Any, train: bool, rngs: Any) -> Any:
    """`model(x)`, with the mode flags that we know. Any other option may be a mode too."""
    keywords: dict[str, Any] = {}
    for each in _call_arguments(model)[1:]:
        if each.name in _FLAGS:
            # Linen refuses a flag that is given both as a field and to the call.
            is_field = isinstance(model, nn.Module) and vars(model).get(each.name) is not None
            if not (is_field and each.default is None):
                keywords[each.name] = _FLAGS[each.name] == train
        elif each.name == "rngs" and rngs is not None:
            keywords["rngs"] = rngs
        elif each.default is not None and each.default is not each.empty:
            raise InputError(
                f"The model's call has the argument {each.name}={each.default!r}, and it may "
                f"depend on the mode. Say how to call the model, with {call_template(model)}."
            )
    return model(x, **keywords)


def call_template(model: Any) -> str:
    """An `apply=` for the model's author to fill in, since only they know what its options mean."""
    names = ", ".join(each.name for each in _call_arguments(model))
    return f"apply=lambda model, x, train: model(...), whose call takes ({names})"


def _call_arguments(model: Any) -> list[inspect.Parameter]:
    """Without `self`."""
    return list(arguments_of(type(model).__call__).values())[1:]


@dataclass(frozen=True)
class LinenModel:
    """One module for training and one for scoring, which may be the same.

    Its `params` are the weights that train, and its `state` is whatever it keeps beside them.

    Attributes:
        trainable: an NNX filter that picks the weights that train, or None for all.
        variables: those to start from. Any others are initialised.
    """

    training: nn.Module
    scoring: nn.Module
    trainable: Any = None
    apply: Apply = call_plainly
    variables: Mapping[str, Any] = field(default_factory=dict)

    def init(self, key: Array, x: Any) -> tuple[Any, Any]:
        # In training mode, because a model may build some of its layers only then.
        fresh = self._call(self.training.init, x, {"params": key, "dropout": key}, key, True)
        # Copied, because a step gives its state's memory away.
        given = jax.tree.map(jnp.copy, traverse_util.flatten_dict(self.variables))
        flat = self._without_sown(traverse_util.flatten_dict(fresh) | given, x)
        for (kind, *path), value in list(flat.items()):
            if kind == "params" and not _chooses(self.trainable, tuple(path), value):
                flat[_FROZEN, *path] = flat.pop((kind, *path))
        state = traverse_util.unflatten_dict(flat)
        return state.pop("params", {}), state

    def train(self, params: Any, state: Any, x: Any, key: Array) -> tuple[Any, Any]:
        """Return the outputs and the next state."""
        outputs, changed = self.run(params, state, x, Keys.of(key), True)
        before, after = map(traverse_util.flatten_dict, (state, changed))
        return outputs, traverse_util.unflatten_dict({p: after.get(p, before[p]) for p in before})

    def predict(self, params: Any, state: Any, x: Any) -> tuple[Any, Array | None]:
        """Return the outputs, and the dropout layer's input if the model sows it."""
        outputs, sown = self.run(params, state, x, Keys.of(jax.random.key(0)), False)
        return outputs, sown.get("intermediates", {}).get("dropout_input", [None])[0]

    def run(self, params: Any, state: Any, x: Any, keys: Keys, training: bool) -> tuple[Any, Any]:
        """Return the outputs, and the collections that the pass wrote to."""
        variables = {"params": params, **state}
        if frozen := variables.pop(_FROZEN, None):
            flat = traverse_util.flatten_dict(frozen) | traverse_util.flatten_dict(params)
            variables["params"] = traverse_util.unflatten_dict(flat)
        module = self.training if training else self.scoring
        mutable = DenyList("params" if training else tuple(variables))
        apply = functools.partial(module.apply, variables, mutable=mutable)
        return self._call(apply, x, {"dropout": keys.dropout}, keys.others, training)

    def _call(
        self, entry: Callable[..., Any], x: Any, rngs: dict[str, Array], spare: Array, train: bool
    ) -> Any:
        """Call a module's `init` or `apply`. Each stream that it turns out to miss is added."""
        guide = _LayerGuide(train)
        while True:
            try:
                with linen.intercepting(guide):
                    return entry(rngs=rngs, method=lambda bound: self.apply(bound, x, train, None))
            except errors.InvalidRngError:
                # Within a transform that does not pass it on, a stream falls back on "params".
                named = [*guide.streams[-1:], "params"]
                if not (missing := [name for name in named if name not in rngs]):
                    raise
                rngs = rngs | {missing[0]: jax.random.fold_in(spare, len(rngs))}

    def _without_sown(self, flat: dict[Any, Any], x: Any) -> dict[Any, Any]:
        """A sown value is no state. It grows with each pass, or has the size of the batch."""
        if {kind for kind, *_ in flat} <= {"params", "batch_stats"}:
            return flat

        def second_pass() -> Any:
            state = traverse_util.unflatten_dict(flat)
            twice = jax.tree.map(lambda leaf: jnp.concatenate([leaf, leaf]), x)
            return self.train(state.pop("params", {}), state, twice, jax.random.key(0))[1]

        after = traverse_util.flatten_dict(jax.eval_shape(second_pass))
        return {path: old for path, old in flat.items() if is_like(old, after.get(path, old))}


@dataclass(frozen=True)
class _LayerGuide:
    """Tells the mode to each Linen layer that its author told none, as in an `nn.Sequential`.

    It also notes the streams that the layers ask for, which Linen does not report.
    """

    training: bool
    streams: list[str] = field(default_factory=list, compare=False)

    def __call__(self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        def make_rng(name: str = "params") -> Any:
            self.streams.append(name)
            return type(context.module).make_rng(context.module, name)

        if context.module.scope is not None:  # else it is the user's own object, and no copy
            vars(context.module)["make_rng"] = make_rng
        for name in SWITCHES:
            if vars(context.module).get(name, False) is None:
                given = inspect.signature(context.orig_method).bind_partial(*args, **kwargs)
                if name in given.signature.parameters and given.arguments.get(name) is None:
                    given.arguments[name] = not self.training
                    args, kwargs = given.args, given.kwargs
        return call(*args, **kwargs)


def is_like(old: Any, new: Any) -> bool:
    old, new = ([jnp.shape(leaf) for leaf in jax.tree.leaves(tree)] for tree in (old, new))
    return bool(old == new)


class ArmedModel(NamedTuple):
    """`build` takes a run's constants, which hold `weights` and perhaps a traced `rate`."""

    build: Callable[[Mapping[str, Any]], Model]
    weights: Any

    def one_pass(self, constants: Mapping[str, Any], x: Any) -> Any:
        """Initialise the model and call it, for a trace. Return the weights that train."""
        model, key = self.build(constants), jax.random.key(0)
        params, state = model.init(key, x)
        model.train(params, state, x, key)
        return params


class UserModel:
    """A factory, a built NNX model or a Linen module. The arguments are those of `make_train`."""

    def __init__(
        self,
        model: Any,
        apply: Callable[..., Any] | None,
        layers: Any,
        trainable: Any,
        dropout_options: Mapping[str, Any] | None,
    ) -> None:
        self.given_apply, self.layers, self.trainable = apply, layers, trainable
        self.options = dict(dropout_options or {})
        if unknown := self.options.keys() - _DROPOUT_OPTIONS:
            raise InputError(
                f"dropout_options cannot hold {min(unknown)!r}. It takes: "
                f"{', '.join(_DROPOUT_OPTIONS)}."
            )
        self.factory: Callable[..., Any] | None = None
        self.module: Any = model
        self.variables: Any = {}
        if isinstance(model, nnx_class("Module")):
            from edropout.training._nnx_models import BuiltNnx

            self.module = BuiltNnx(model, trainable, self.apply, self._is_replaced)
        elif isinstance(model, nn.Module):
            if model.scope is not None:
                self.module, variables = model.unbind()
                self.variables = unfreeze(dict(variables))
        elif not callable(model):
            raise InputError(f"model is of type {type(model).__name__}. {_KINDS_OF_MODEL}")
        elif layers is not None:
            raise InputError("A factory puts the arm where it likes, so leave out layers.")
        else:
            self.factory = model
            bare = [each for each in self.tunable if each.default is each.empty]
            if all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in bare):
                jax.eval_shape(self._try_factory)  # since it needs nothing from the grid

    @property
    def tunable(self) -> list[inspect.Parameter]:
        """The arguments of a factory that the grid may set."""
        arguments = arguments_of(self.factory) if self.factory else {}
        ours = ("self", "rngs", "parent", "name")
        return [each for name, each in arguments.items() if name not in ours][1:]

    def armed(self, dropout: ArmDropout, settings: Mapping[str, Any], x: Any) -> ArmedModel:
        """`settings` are for a factory, and `x` has the shapes of a batch."""
        dropout = replace(dropout, options=self.options)
        build: Callable[[ArmDropout, Any], Model]
        weights: Any
        if self.factory:
            build, weights = functools.partial(self._from_factory, settings), {}
        elif isinstance(self.module, nn.Module):
            build, weights = self._from_linen, self.variables
        else:
            build, weights = self.module.armed, self.module.weights
            dropout = self.module.with_moments(dropout, x)

        def from_constants(constants: Mapping[str, Any]) -> Model:
            rate = constants.get("rate", dropout.rate)
            return build(replace(dropout, rate=rate), constants["weights"])

        return ArmedModel(from_constants, weights)

    def apply(self, model: Any, x: Any, train: bool, rngs: Any) -> Any:
        if self.given_apply is None:
            return call_plainly(model, x, train, rngs)
        asked = {"rngs": rngs} if "rngs" in arguments_of(self.given_apply) else {}
        return self.given_apply(model, x, train, **asked)

    def _is_replaced(self, path: tuple[Any, ...], layer: Any) -> bool:
        """A layer at rate 0 is one that its author switched off."""
        is_number = not isinstance(layer.rate, (nnx_class("Variable"), jax.core.Tracer))
        return _chooses(self.layers, path, layer) and not (is_number and layer.rate == 0)

    def _from_linen(self, dropout: ArmDropout, variables: Any) -> Model:
        keywords = dropout.replacement()
        module = linen.replace_dropouts(self.module, layers=self._is_replaced, **keywords)
        return LinenModel(*_in_both_modes(module), self.trainable, self.apply, variables)

    def _from_factory(self, settings: Mapping[str, Any], dropout: ArmDropout, _: Any) -> Model:
        assert self.factory
        build = functools.partial(_call_factory, self.factory, dropout, **settings)
        if "rngs" not in arguments_of(self.factory):
            return LinenModel(*_in_both_modes(build()), self.trainable, self.apply)
        from edropout.training._nnx_models import NnxModel

        return NnxModel(lambda rngs: build(rngs=rngs), self.trainable, self.apply)

    def _try_factory(self) -> None:
        model = self._from_factory({}, ArmDropout(GENERAL_ARMS["standard"], 0.5), None)
        if not isinstance(model, LinenModel):
            model.init(jax.random.key(0), None)  # which builds it


def _call_factory(factory: Callable[..., Any], dropout: ArmDropout, /, **keywords: Any) -> Any:
    try:
        module = factory(dropout, **keywords)
    except Exception as error:
        raise InputError(
            f"model was called as a factory, and failed with {type(error).__name__}: {error}\n"
            f"{_KINDS_OF_MODEL} A factory's other arguments need a default or a place in the grid."
        ) from error
    if not isinstance(module, nnx_class("Module") if "rngs" in keywords else nn.Module):
        raise InputError(f"model returned {type(module).__name__}. {_KINDS_OF_MODEL}")
    return module


def _in_both_modes(module: nn.Module) -> tuple[nn.Module, nn.Module]:
    """For training and for scoring. A field that is unset leaves the flag to the call."""
    called = {each.name for each in _call_arguments(module)}
    fields = {each.name for each in dataclasses.fields(module)} & _FLAGS.keys()
    fields -= {name for name in fields & called if getattr(module, name) is None}

    def in_mode(training: bool) -> nn.Module:
        values: dict[str, Any] = {name: _FLAGS[name] == training for name in fields}
        return module.clone(**values)

    return in_mode(True), in_mode(False)
