"""What a model's layers really do in each mode, read from its traced programs before any run."""

import contextlib
import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal, Var
from jax.interpreters.partial_eval import dce_jaxpr

from edropout import linen
from edropout._arms import ArmDropout
from edropout._core import are_attention_weights, path_name
from edropout._errors import InputError
from edropout.training._examples import ClassScores, squared_errors
from edropout.training._models import ArmedModel, Keys, UserModel, call_template, nnx_class
from edropout.training._step import Scores

_DROPOUT = ("Dropout", "MultiHeadDotProductAttention", "MultiHeadAttention")
# The names of the scopes that mark, in a traced program, a module's call and the arm's draws.
_CALL, _ARM = "edropout_call_", "edropout_arm"
# Operations that keep probabilities, or mix them. A softmax ends in a division.
_KEEP_PROBABILITIES = {
    *("broadcast_in_dim", "convert_element_type", "copy", "reshape", "slice", "squeeze"),
    *("transpose", "reduce_sum", "max", "min", "concatenate", "stack", "add", "sub", "div"),
}
_MOST_NAMED = 3  # of the layers whose paths differ only in their numbers


@dataclass(frozen=True)
class _Call:
    """One call of a module. A batch norm `is_frozen` if it uses its stored statistics."""

    path: str
    module: Any
    rate: Any = None
    is_frozen: bool | None = None


def survey(
    user: UserModel, settings: Mapping[str, Any], x: Any, y: Any, scores: Scores
) -> tuple[str, ...]:
    """Refuse a model that a run would misuse. Otherwise say what the arms do to it.

    `settings` are for a factory, and `x` and `y` are a batch.
    """
    armed = user.armed(ArmDropout(_marked_noise, 0.5 if user.factory else None), settings, x)
    scoring, training = (_Pass(armed, x, mode, not user.factory) for mode in (False, True))
    remedy = training.remedy
    drawing = scoring.arms + (scoring.others if scoring.uses_dropout_key else scoring.masks)
    if drawing:
        raise InputError(
            f"Dropout still draws while the model is scored, at {_listed(drawing)}. {remedy} A "
            "layer whose deterministic is left unset is told the mode."
        )
    frozen = [call for call in training.calls if call.is_frozen]
    # Running costs a compilation, which most small models can be spared.
    signs = _Watcher(armed, True).signs_on(x) if frozen or training.drops_many_axes else set()
    marked = {path for path, sign in signs if sign}
    untrained = marked - {call.path for call in training.calls if call.is_frozen is False}
    if unset := [call for call in frozen if call.path in untrained]:
        raise InputError(
            f"The batch norm {_listed(unset)} never trains, so it would keep its initial "
            f"statistics. {remedy} To keep it frozen, load trained statistics first."
        )
    active = {call.path for call in training.arms + training.others}
    layers = [call for call in training.calls if _is_flax(call.module, "Dropout")]
    idle = [call for call in layers if call.path not in active]
    if not training.arms:
        left = f" They leave alone {_listed(training.others)}." if training.others else ""
        raise InputError(
            "No layer that the arms replace draws in training, so every arm would be the same."
            f"{left} {_why_no_arm_acts(user, idle, training.others, remedy)}"
        )
    if not training.has_fresh_masks:
        raise InputError(
            f"The dropout of {_listed(training.arms)} would draw the same mask at every step, "
            "because its keys are fixed. They must come from the model's own streams or, in NNX, "
            "from the rngs that apply= gets if it takes (model, x, train, rngs)."
        )
    for traced in (training, scoring):
        _check_outputs(traced, y, scores)
    on_weights = [call for call in training.arms if call.path in marked and not user.factory]
    on_both = [call for call in on_weights if (call.path, False) in signs]
    sentences = {
        "The arms replace the dropout at {}.": training.arms,
        "They leave alone the dropout or noise of {}.": training.others,
        "At {}, the input is attention weights, which keep even probabilities.": on_weights,
        "At {}, other calls get features, and there the arms act as usual.": on_both,
        "In every arm, the dropout at {} stays off.": idle,
        "The batch norm at {} stays frozen in training.": frozen,
        "The noise of {} is also drawn in scoring.": scoring.others,
    }
    return tuple(text.format(_listed(calls)) for text, calls in sentences.items() if calls)


def _check_outputs(traced: "_Pass", y: Any, scores: Scores) -> None:
    outputs = traced.outputs
    is_default = isinstance(scores, ClassScores) or scores is squared_errors
    if is_default and not isinstance(outputs, jax.ShapeDtypeStruct):
        raise InputError(
            f"The model gives {jax.tree.structure(outputs)}, not one array. Pass scores, or pick "
            f"the one to score in {call_template(traced.calls[0].module)}."
        )
    # Read from the program, because logits may sum to 1 by chance.
    makers = _makers(traced.program, traced.program.outvars[0])
    if isinstance(scores, ClassScores) and makers and makers <= {"exp", "logistic"}:
        raise InputError(
            "The model's outputs are probabilities, from a softmax or a sigmoid, but the loss "
            "takes logits. Leave out that last step, or pass scores. For a softmax, an apply= that "
            "takes the logarithm works too."
        )
    most = max(leaf.size for leaf in jax.tree.leaves((outputs, y)))
    for part in jax.eval_shape(scores, outputs, y):
        if part.size % y.shape[0] or part.size > most:
            raise InputError(
                "scores must give a loss and an error for each example or target, but it gives "
                f"shape {part.shape} for y of shape {y.shape}. Take no mean over the batch, and "
                "give the outputs the shape of y before you subtract."
            )


def _marked_noise(key: Array, x: Array, rate: float) -> Array:
    with jax.named_scope(_ARM):
        return x * jax.random.bernoulli(key, 0.5, x.shape)


def _arm_draws_from(program: Any, sources: set[Any], within: str = "") -> bool:
    """Whether any draw of the arm depends on one of those variables."""
    for equation in program.eqns:
        reached = [isinstance(each, Var) and each in sources for each in equation.invars]
        scope = f"{within}/{equation.source_info.name_stack}"
        if not any(reached):
            continue
        if equation.primitive.name == "random_bits" and _ARM in scope:
            return True
        for inner in inner_programs(equation):
            body = getattr(inner, "jaxpr", inner)
            passed = zip(body.invars[::-1], reached[::-1], strict=False)
            if _arm_draws_from(body, {each for each, is_reached in passed if is_reached}, scope):
                return True
        sources.update(equation.outvars)
    return False


def _why_no_arm_acts(user: UserModel, idle: list[_Call], others: list[_Call], remedy: str) -> str:
    if user.layers is not None and others:
        return "The filter layers must choose one of Flax's own Dropout layers."
    if any(call.rate != 0 for call in idle):
        return f"The dropout at {_listed(idle)} is off, or goes unused. {remedy}"
    if user.factory:
        return "Build the layers with dropout.linen() or dropout.nnx(rngs)."
    if idle:
        return f"A layer at rate 0 stays off, so give {_listed(idle)} another rate."
    return f"Add Flax's Dropout where dropout should act, if it has none. {remedy}"


class _Watcher:
    """Makes a pass, and marks each of its `calls` of a module. The first stands for the whole."""

    def __init__(self, armed: ArmedModel, training: bool, has_own_rates: bool = False) -> None:
        self.armed, self.training, self.has_own_rates = armed, training, has_own_rates
        self.calls: list[_Call] = []
        self._open: list[_Call] = []
        self._signs: set[tuple[str, bool]] | None = None

    @property
    def remedy(self) -> str:
        return (
            "The mode must reach that layer. If the model has an argument for it, set that in "
            f"{call_template(self.calls[0].module)}. If it is in a field or a config, wrap the "
            "model in a module that takes (x, train)."
        )

    def signs_on(self, x: Any) -> set[tuple[str, bool]]:
        """Run on real rows, and return layers' paths, each with what only values can tell.

        That is whether a dropout gets attention weights, or a batch norm has initial statistics.
        """
        signs = self._signs = set()

        run = jax.jit(functools.partial(self._run, Keys.of(jax.random.key(0))))
        jax.block_until_ready(run(self.armed.weights, x))
        return signs

    def _run(self, keys: Keys, weights: Any, x: Any) -> Any:
        model: Any = self.armed.build({"weights": weights})
        model = replace(model, apply=functools.partial(self._apply, model.apply))
        init = functools.partial(model.init, jax.random.key(0), jax.tree.map(lambda a: a[:1], x))
        if self._signs is None:
            # Only their shapes, because the draws and effects of initialising are not the pass's.
            params, state = jax.tree.map(jnp.zeros_like, jax.eval_shape(init))
        else:
            params, state = init()
        if not jax.tree.leaves(params):
            raise InputError("The model has no weights to train. Check the filter trainable.")
        with linen.intercepting(self._watch_linen):
            return model.run(params, state, x, keys, self.training)[0]

    def _apply(self, apply: Any, model: Any, x: Any, train: bool, rngs: Any) -> Any:
        if not isinstance(model, nn.Module):
            from flax import nnx

            from edropout.nnx import intercept_calls

            for path, node in list(nnx.iter_graph(model)):
                if isinstance(node, nnx.Module) and callable(node):
                    intercept_calls(node, functools.partial(self._watch, path_name(path)))
        with self._inside(_Call("", model)):
            return apply(model, x, train, rngs)

    def _watch_linen(self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.module.name and not context.module.path:  # a copy, whose setup Linen tries
            return call(*args, **kwargs)
        # A bridged module's path starts anew.
        bridge = [each.path for each in self._open if not isinstance(each.module, nn.Module)][-1:]
        path = path_name([*filter(None, bridge), *context.module.path])
        return self._watch(path, call, context.module, args, kwargs)

    def _watch(self, path: str, call: Any, module: Any, args: Any, kwargs: Any) -> Any:
        given = inspect.signature(call).bind_partial(*args, **kwargs)
        is_frozen = None
        if _is_flax(module, "BatchNorm") and "use_running_average" in given.signature.parameters:
            told = given.arguments.get("use_running_average"), module.use_running_average
            is_frozen = bool(next((each for each in told if each is not None), not self.training))
            if not (is_frozen or self.training):
                raise InputError(
                    f"The batch norm {path} uses the batch's own statistics while the model is "
                    f"scored. {self.remedy}"
                )
        x = given.arguments.get("inputs") if _is_flax(module, "Dropout") else None
        rate = vars(module).get("rate", vars(module).get("dropout_rate"))
        rate = rate if self.has_own_rates else None
        with self._inside(_Call(path, module, rate, is_frozen)):
            y = call(*args, **kwargs)
        if (signs := self._signs) is None or not (is_frozen or x is not None):
            return y

        def note(sign: Any) -> np.bool_:
            signs.add((path, bool(sign)))
            return np.True_

        # The output depends on the callback, because `nn.scan` refuses a body that has an effect.
        sign = _is_initial(module) if is_frozen else are_attention_weights(x)
        noted = jax.pure_callback(note, np.True_, sign, vmap_method="sequential")
        return jnp.where(noted, y, jnp.zeros_like(y))

    @contextlib.contextmanager
    def _inside(self, call: _Call) -> Iterator[None]:
        self.calls.append(call)
        self._open.append(call)
        try:
            with jax.named_scope(f"{_CALL}{len(self.calls) - 1}"):
                yield
        finally:
            self._open.pop()


class _Pass(_Watcher):
    """One traced pass, and what its program shows.

    Attributes:
        arms: the calls in which the arm draws, and its draws reach the outputs.
        others: those in which anything else does.
        masks: those of either kind whose draws are surely dropout.
        drops_many_axes: whether the arm meets three axes or more, as attention weights have.
    """

    def __init__(self, armed: ArmedModel, x: Any, training: bool, has_own_rates: bool) -> None:
        super().__init__(armed, training, has_own_rates)
        self.arms: list[_Call] = []
        self.others: list[_Call] = []
        self.masks: list[_Call] = []
        trace, key = jax.make_jaxpr(self._run, return_shape=True), jax.eval_shape(jax.random.key, 0)
        try:
            traced, self.outputs = trace(Keys(key, key), armed.weights, x)
        except Exception as error:
            if isinstance(error, InputError) or not self.calls:
                raise
            raise InputError(
                f"Calling the model failed with {type(error).__name__}: {error}\nIf it needs "
                f"another call, write that into {call_template(self.calls[0].module)}."
            ) from error
        # The inputs begin with the two keys.
        self.program, for_outputs = dce_jaxpr(traced.jaxpr, [True] * len(traced.jaxpr.outvars))
        self.uses_dropout_key = for_outputs[0]
        self.has_fresh_masks = _arm_draws_from(traced.jaxpr, set(traced.jaxpr.invars[:2]))
        self.drops_many_axes = False
        for equation, scope in equations(self.program):
            self.drops_many_axes |= _ARM in scope and equation.outvars[0].aval.ndim > 2
            if equation.primitive.name in ("random_bits", "random_gamma"):
                call = self.calls[int(re.findall(rf"{_CALL}(\d+)", scope)[-1])]
                (self.arms if _ARM in scope else self.others).append(call)
                if "bernoulli" in scope or _is_flax(call.module, *_DROPOUT):
                    self.masks.append(call)


def _is_initial(norm: Any) -> Array:
    stored = norm.variables["batch_stats"] if isinstance(norm, nn.Module) else vars(norm)
    mean, variance = jax.tree.leaves((stored["mean"], stored["var"]))
    return jnp.all(mean == 0) & jnp.all(variance == 1)


def _is_flax(module: Any, *classes: str) -> bool:
    """Whether it is of one of these classes, in Linen or in NNX."""
    return any(isinstance(module, (getattr(nn, name), nnx_class(name))) for name in classes)


def _listed(calls: list[_Call]) -> str:
    """The paths, by class and own rate. Many that are alike are counted."""
    kinds: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for call in calls:
        rate = f", own rate {call.rate:g}" if isinstance(call.rate, int | float) else ""
        patterns = kinds[type(call.module).__name__ + rate]
        patterns[re.sub(r"\d+", "*", call.path)][call.path or "the model itself"] = None

    def named(pattern: str, paths: Collection[str]) -> str:
        return ", ".join(paths) if len(paths) <= _MOST_NAMED else f"{len(paths)} like {pattern}"

    return "; ".join(
        f"{', '.join(named(*group) for group in patterns.items())} ({kind})"
        for kind, patterns in kinds.items()
    )


def equations(program: Any, within: str = "") -> Iterator[tuple[Any, str]]:
    """Every equation of a jaxpr and of those inside it, with the names of the scopes around it."""
    for equation in program.eqns:
        scope = f"{within}/{equation.source_info.name_stack}/{equation.params.get('name', '')}"
        yield equation, scope
        for inner in inner_programs(equation):
            yield from equations(inner, scope)


def inner_programs(equation: Any) -> list[Any]:
    values = jax.tree.leaves(list(equation.params.values()))
    return [value for value in values if hasattr(value, "eqns")]


def _makers(program: Any, output: Any) -> set[Any]:
    """The last operations that could turn logits into the output, and any inputs that reach it."""
    made_by = {value: equation for equation in program.eqns for value in equation.outvars}
    makers: set[Any] = set()
    waiting, seen = [output], set()
    while waiting:
        value = waiting.pop()
        if not isinstance(value, Var) or value in seen or value.aval.size == 1:  # type: ignore[attr-defined]
            continue
        seen.add(value)
        if not (equation := made_by.get(value)):
            makers.add(value)
        elif inner := inner_programs(equation):
            body = getattr(inner[-1], "jaxpr", inner[-1])
            outputs = dict(zip(equation.outvars, body.outvars, strict=False))
            passed = dict(zip(body.invars[::-1], equation.invars[::-1], strict=False))
            found = _makers(body, outputs[value]) if value in outputs else {equation.primitive.name}
            waiting += [passed[each] for each in found & passed.keys()]
            makers |= found - passed.keys()
        elif (operands := _mixed_by(equation)) is None:
            makers.add(equation.primitive.name)
        else:
            waiting += operands
    return makers


def _mixed_by(equation: Any) -> list[Any] | None:
    """The operands that must be probabilities for the result to be, or None if that will not do."""
    name, operands = equation.primitive.name, equation.invars
    if name == "mul":  # a larger factor may make logits of a sigmoid
        is_share = any(isinstance(each, Literal) and np.all(each.val <= 1) for each in operands)
        return operands if is_share else None
    if name == "div" and operands[0].aval.size > 1:
        return operands[:1]
    if name == "select_n":
        return operands[1:]  # the first is the condition
    return operands if name in _KEEP_PROBABILITIES else None
