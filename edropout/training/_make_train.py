"""A training function for `edropout.study.compare`, from a user's model, arrays and optimizer."""

import functools
import hashlib
import inspect
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax import nnx
from jax import Array

from edropout._dropout import Dropout, arguments_of
from edropout._errors import InputError
from edropout.data import split_indices
from edropout.runs import About, Line, Trial
from edropout.training._layout import MeshLayout
from edropout.training._loop import run
from edropout.training._models import LinenModel, Model, NnxModel, mode_arguments
from edropout.training._step import Constants, Learner, classification_scores
from edropout.training._trainer import Problem, Trainer

_Pair = tuple[np.ndarray, np.ndarray]
_Scores = Callable[[Array, Array], tuple[Array, Array]]


def make_train(
    model: Callable[..., Any],
    train: tuple[Any, Any],
    test: tuple[Any, Any],
    optimizer: Callable[..., optax.GradientTransformation] | optax.GradientTransformation,
    *,
    steps: int = 1000,
    batch_size: int = 128,
    evaluations: int = 20,
    validation: float | tuple[Any, Any] = 0.2,
    scores: _Scores | None = None,
) -> Callable[[Trial], Iterator[Line]]:
    """Return a `train` for `edropout.study.compare`, on the loop that trains the paper's networks.

    Args:
        model: takes `trial.dropout`, and returns a Linen module; or, if it also has an argument
            `rngs`, an NNX module. It is given the settings of the grid that it names.
        train, test: pairs `(x, y)` of arrays.
        optimizer: a function such as `optax.adam`, which is given the settings that it names; or
            a finished Optax optimizer.
        steps, batch_size: the length of a run. The grid may hold either instead.
        evaluations: how many times a run is scored.
        validation: the share of `train` that tuning holds out, or a pair `(x, y)` of its own.
        scores: from the outputs and `y` to each example's `(loss, error)`. By default these are
            cross-entropy and the error rate for integer `y`, and the squared error for real `y`.
    """
    whole, test = _checked("train", train), _checked("test", test, like=train)
    if isinstance(validation, tuple | list):
        tuning = whole, _checked("validation", validation, like=train)
    elif 0 < validation < 1:
        kept, held_out = split_indices(len(whole[1]), validation)
        tuning = (whole[0][kept], whole[1][kept]), (whole[0][held_out], whole[1][held_out])
    else:
        raise InputError(f"validation must be a share such as 0.2, or (x, y), not {validation!r}.")
    if isinstance(model, nn.Module | nnx.Module):
        raise InputError("model must build the module, as in: lambda dropout: MLP(dropout).")
    lengths = _counts(steps=steps, batch_size=batch_size, evaluations=evaluations)
    digest = hashlib.sha256()
    for array in (*whole, *test, *tuning[1]):
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    classes = 0
    if scores is None and not np.issubdtype(whole[1].dtype, np.floating):
        labels = np.concatenate([pair[1].ravel() for pair in (whole, test, tuning[1])])
        if labels.min() < 0:
            raise InputError(f"Labels must run from 0, but y holds {labels.min()}. Encode them.")
        scores, classes = classification_scores, int(labels.max()) + 1
    return _Train(
        _Recipe(model, optimizer, scores or _squared_errors, classes),
        {"validation": tuning, "test": (whole, test)},
        About(settings=lengths, data={"sha256": digest.hexdigest()}),
    )


@dataclass(frozen=True)
class _Recipe:
    """Known by its token, so that a worker that is sent it again need not compile again."""

    model: Callable[..., Any] = field(compare=False)
    optimizer: Any = field(compare=False)
    scores: _Scores = field(compare=False)
    classes: int
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True, eq=False)
class _Train:
    recipe: _Recipe
    splits: Mapping[str, tuple[_Pair, _Pair]]
    about: About

    def __call__(self, trial: Trial) -> Iterator[Line]:
        recipe, (train, scored) = self.recipe, self.splits[trial.split]
        settings = dict(trial.settings)
        lengths = _counts(**{k: settings.get(k, v) for k, v in self.about.settings.items()})
        taken = _named(recipe.model, settings) | _named(recipe.optimizer, settings)
        if unused := settings.keys() - taken - lengths.keys() - {"rate"}:
            raise InputError(
                f"Neither model nor optimizer has an argument {min(unused)!r}, so tuning it would "
                "change nothing. Add the argument, or take it out of the grid."
            )
        constants = {}
        if _takes_traced_step(recipe, settings):
            constants["learning_rate"] = np.float32(settings.pop("learning_rate"))
        learner = _learner(
            recipe,
            trial.dropout,
            tuple(settings.items()),
            min(lengths["batch_size"], len(train[1])),
            jax.ShapeDtypeStruct(train[0][:1].shape, jax.dtypes.canonicalize_dtype(train[0].dtype)),
        )
        problem = Problem(
            learner, train, scored, trial.seed, lengths["steps"], lengths["evaluations"], constants
        )
        return run(Trainer(problem), trial.folder, trial.facts)


@functools.lru_cache(maxsize=32)
def _learner(
    recipe: _Recipe, dropout: Dropout, fixed: tuple[Any, ...], batch_size: int, example: Any
) -> Learner:
    def optimizer(step: Array, constants: Constants) -> optax.GradientTransformation:
        if not callable(recipe.optimizer):
            return recipe.optimizer
        return recipe.optimizer(**_named(recipe.optimizer, dict(fixed) | dict(constants)))

    model = _model(recipe.model, _named(recipe.model, dict(fixed)), dropout)
    program, outputs = jax.make_jaxpr(
        lambda x: model.predict(*model.init(jax.random.key(0), x), x)[0], return_shape=True
    )(example)
    if recipe.classes and outputs.shape[-1] < max(recipe.classes, 2):
        raise InputError(
            f"The labels run up to {recipe.classes - 1}, but the model has {outputs.shape[-1]} "
            "outputs. Give it one for each class, or pass scores."
        )
    devices = jax.local_devices()[: math.gcd(batch_size, jax.local_device_count())]
    # XLA:CPU runs convolutions inside a compiled loop many times slower.
    loops = "conv_general_dilated" not in str(program)
    layout = MeshLayout(tuple(devices))
    return Learner(model, optimizer, batch_size, layout, recipe.scores, loops_on_cpu=loops)


def _model(build: Callable[..., Any], settings: Mapping[str, Any], dropout: Dropout) -> Model:
    factory = functools.partial(build, **settings)
    keys = {"rngs": None} if "rngs" in arguments_of(build) else {}
    try:
        inspect.signature(build).bind(dropout, **settings, **keys)
    except TypeError as error:
        raise InputError(
            f"model cannot be called ({error}). It takes (dropout) for Linen, or (dropout, rngs) "
            "for NNX, and any other argument needs a default or a place in the grid."
        ) from None
    if keys:
        return NnxModel(lambda rngs: factory(dropout, rngs=rngs))
    module = factory(dropout)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"model returned {type(module).__name__}, not a Linen module. For NNX, it must take "
            "(dropout, rngs)."
        )
    if mode_arguments(module, True):
        return LinenModel(module, module)
    return LinenModel(*(factory(replace(dropout, deterministic=off)) for off in (False, True)))


def _takes_traced_step(recipe: _Recipe, settings: Mapping[str, Any]) -> bool:
    """Whether all step sizes can share one program. Some of Optax's schedules need a number."""
    given = _named(recipe.optimizer, settings)
    if "learning_rate" not in given or "learning_rate" in _named(recipe.model, settings):
        return False

    def one_update(size: Array) -> Any:
        rule = recipe.optimizer(**given | {"learning_rate": size})
        return rule.init(size)

    try:
        jax.eval_shape(one_update, np.float32(1))
    except (TypeError, ValueError):
        return False
    return True


def _named(function: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that `function` has arguments for. With `**keywords` it takes all but `rate`."""
    taken = arguments_of(function) if callable(function) else {}
    takes_any = any(each.kind == each.VAR_KEYWORD for each in taken.values())
    own = ("rate", "steps", "batch_size", "evaluations")
    return {k: v for k, v in settings.items() if k in taken or (takes_any and k not in own)}


def _squared_errors(outputs: Array, targets: Array) -> tuple[Array, Array]:
    if outputs.size != targets.size:
        raise InputError(
            f"y is real, so the loss is the squared error, but the outputs have shape "
            f"{outputs.shape} and y {targets.shape}. For classes, pass y as integers."
        )
    squares = (outputs.reshape(targets.shape) - targets) ** 2
    return squares, squares


def _counts(**values: Any) -> dict[str, int]:
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < 1:
            raise InputError(f"{name} must be a whole number from 1, not {value!r}.")
    return {name: int(value) for name, value in values.items()}


def _checked(name: str, pair: Any, like: Any = None) -> _Pair:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a pair (x, y) of arrays.")
    x, y = map(np.asarray, pair)
    for part, array in (("x", x), ("y", y)):
        if array.dtype.kind in "OSUMm" or not array.ndim:
            raise InputError(
                f"{name}'s {part} must be a dense array of numbers, not of {array.dtype}. "
                "Encode text as integers, and call toarray() on a sparse matrix."
            )
        if not np.isfinite(array).all():
            raise InputError(f"{name}'s {part} holds NaN or infinity. Fill or drop those rows.")
    if len(x) != len(y) or len(x) < (2 if like is None else 1):
        raise InputError(f"{name} has {len(x)} examples and {len(y)} targets. Give one for each.")
    if like is not None and x.shape[1:] != np.shape(like[0])[1:]:
        raise InputError(f"{name}'s x has shape {x.shape}, but train's has {np.shape(like[0])}.")
    return x, y.astype(np.int32) if y.dtype == bool else y
