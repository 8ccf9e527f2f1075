"""From a user's model and optimizer to a learner, which as many trials as possible share."""

import functools
import math
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from edropout._arms import Arm
from edropout._core import find_scheme
from edropout._dropout import Dropout, Method, arguments_of
from edropout._errors import InputError
from edropout.training._custom._optimizer_needs import needs_loss
from edropout.training._custom._user_model import ArmedModel, UserModel
from edropout.training._layout import MeshLayout
from edropout.training._step import Constants, Counted, Learner, Scores

LENGTHS = ("steps", "batch_size", "evaluations")
_OUR_SETTINGS = ("rate", *LENGTHS)
# Where a value is traced, these stand in for it, so that all its values find the same learner.
_ANY_RATE, _ANY_STEP_SIZE = 0.5, 0.1


@dataclass(frozen=True)
class UserCode:
    """Known by its token, so that a worker that is sent it again need not compile again."""

    model: UserModel = field(compare=False)
    optimizer: Any = field(compare=False)
    scores: Scores = field(compare=False)
    counted: Counted | None = field(compare=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def rule(self, settings: Mapping[str, Any]) -> optax.GradientTransformation:
        if not callable(self.optimizer):
            return self.optimizer
        given = named_by(self.optimizer, settings)
        try:
            return self.optimizer(**given)
        except TypeError as error:
            if "learning_rate" in arguments_of(self.optimizer).keys() - given.keys():
                raise InputError(
                    f'{error}. Put it in the grid, as in grid={{"learning_rate": (0.001, 0.01)}}.'
                ) from error
            raise


class Example(NamedTuple):
    """The shapes of one input, in a form that can be hashed."""

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @property
    def tree(self) -> Any:
        return jax.tree.unflatten(self.structure, self.leaves)


def example_of(x: Any) -> Example:
    leaves, structure = jax.tree.flatten(x)
    shapes = (
        jax.ShapeDtypeStruct((1, *leaf.shape[1:]), jax.dtypes.canonicalize_dtype(leaf.dtype))
        for leaf in leaves
    )
    return Example(structure, tuple(shapes))


def learner_for(
    code: UserCode, dropout: Dropout, settings: Mapping[str, Any], batch_size: int, x: Any
) -> tuple[Learner, dict[str, Any]]:
    """Return a trial's learner and constants.

    The step size and the rate are constants wherever the user's code can take them as traced
    values, so that one compiled program serves them all.
    """
    for_model = named_by(code.model.factory, settings)
    for_optimizer = named_by(code.optimizer, settings)
    if unused := settings.keys() - for_model - for_optimizer.keys() - set(_OUR_SETTINGS):
        raise InputError(
            f"Neither model nor optimizer has an argument {min(unused)!r}, so tuning it would "
            f"change nothing. {_how_to_tune(code)}"
        )
    constants: dict[str, Any] = {}
    if _takes_traced_step_size(code, for_optimizer):
        constants["learning_rate"] = np.float32(for_optimizer["learning_rate"])
        for_optimizer["learning_rate"] = _ANY_STEP_SIZE
    shared = code, (*for_model.items(),), (*for_optimizer.items(),), batch_size, example_of(x)
    found = _at_traced_rate(dropout.method, *shared) if _may_trace_rate(dropout) else None
    if found:
        constants["rate"] = np.float32(dropout.rate)
    learner, weights = found or _at_fixed_rate(dropout, *shared)
    return learner, constants | {"weights": weights}


def _how_to_tune(code: UserCode) -> str:
    if not callable(code.optimizer):
        return (
            "The optimizer is already built. To tune it, pass the function that builds it, such as "
            "optax.adam without brackets. Or take the setting out of the grid."
        )
    names = ", ".join([*_OUR_SETTINGS, *arguments_of(code.optimizer)])
    return f"The grid may hold the arguments of a model's factory, and these: {names}."


def named_by(function: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that `function` has arguments for. `**keywords` takes all but our own."""
    taken = arguments_of(function) if callable(function) else {}
    takes_any = any(each.kind == each.VAR_KEYWORD for each in taken.values())
    return {
        name: value
        for name, value in settings.items()
        if name in taken or (takes_any and name not in _OUR_SETTINGS)
    }


def _may_trace_rate(dropout: Dropout) -> bool:
    """A multinomial arm's rate fixes the number of draws, and so the shape of the program."""
    scheme = dropout.method.scheme if isinstance(dropout.method, Arm) else None
    return dropout.has_rate and not (scheme and find_scheme(scheme).counts_draws)


@functools.lru_cache(maxsize=32)
def _at_traced_rate(method: Method, *shared: Any) -> tuple[Learner, Any] | None:
    try:
        return _learner(Dropout(method, _ANY_RATE), {"rate": np.float32(_ANY_RATE)}, *shared)
    except Exception:
        # The model needs its rate as a number. Any other fault is raised again at a fixed rate.
        return None


@functools.lru_cache(maxsize=32)
def _at_fixed_rate(dropout: Dropout, *shared: Any) -> tuple[Learner, Any]:
    return _learner(dropout, {}, *shared)


def _learner(
    dropout: Dropout,
    traced: Constants,
    code: UserCode,
    for_model: tuple[tuple[str, Any], ...],
    for_optimizer: tuple[tuple[str, Any], ...],
    batch_size: int,
    example: Example,
) -> tuple[Learner, Any]:
    def optimizer(step: jax.Array, constants: Constants) -> optax.GradientTransformation:
        step_size = {name: constants[name] for name in constants.keys() & {"learning_rate"}}
        return code.rule(dict(for_optimizer) | step_size)

    model = code.model.armed(dropout, dict(for_model), example.tree)
    program, params = _trace_one_pass(model, {**traced, "weights": model.weights}, example)
    rule = code.rule(dict(for_optimizer))
    devices = jax.local_devices()[: math.gcd(batch_size, jax.local_device_count())]
    learner = Learner(
        model.build,
        optimizer,
        batch_size,
        MeshLayout(tuple(devices)),
        code.scores,
        code.counted,
        optimizer_needs_loss=needs_loss(rule, params),
        # XLA:CPU runs convolutions inside a compiled loop many times slower.
        loops_on_cpu="conv_general_dilated" not in program,
    )
    return learner, model.weights


def _trace_one_pass(armed: ArmedModel, constants: Constants, example: Example) -> tuple[str, Any]:
    """Return the program of a pass in each mode, and the shapes of the weights that train."""

    def one_pass(constants: Constants, x: Any) -> Any:
        model, key = armed.build(constants), jax.random.key(0)
        params, state = model.init(key, x)
        if not jax.tree.leaves(params):
            raise InputError("The model has no weights to train. Check the filter trainable.")
        return params, model.train(params, state, x, key)[0], model.predict(params, state, x)[0]

    program, (params, *_) = jax.make_jaxpr(one_pass, return_shape=True)(constants, example.tree)
    return str(program), params


def _takes_traced_step_size(code: UserCode, settings: Mapping[str, Any]) -> bool:
    """Some of Optax's schedules need a number, and some optimizers take None."""
    if not isinstance(settings.get("learning_rate"), int | float):
        return False
    others = tuple(item for item in settings.items() if item[0] != "learning_rate")
    return _builds_from_traced_step_size(code, others)


@functools.lru_cache(maxsize=32)
def _builds_from_traced_step_size(code: UserCode, others: tuple[tuple[str, Any], ...]) -> bool:
    def build(size: jax.Array) -> None:
        code.rule(dict(others) | {"learning_rate": size})

    try:
        jax.eval_shape(build, np.float32(1))
    except (TypeError, ValueError):
        return False
    return True
