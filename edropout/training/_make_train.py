"""A task for `edropout.study.compare`, from a user's model, arrays and optimizer."""

import functools
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from edropout._arms import GENERAL_ARMS, Arm, ArmDropout, Method, arguments_of
from edropout._core import find_scheme
from edropout._errors import InputError
from edropout._limits import require
from edropout.runs import DATA_PART, Identity, Line, Metrics, Task, Trial, Wording
from edropout.training._examples import UserData
from edropout.training._hashes import contents_of, sha256_of
from edropout.training._layout import MeshLayout, devices_for
from edropout.training._loop import run
from edropout.training._models import UserModel
from edropout.training._step import Constants, Counted, Inputs, Learner, Scores
from edropout.training._survey import equations, survey
from edropout.training._trainer import Pair, Problem, Trainer

_LENGTHS = ("steps", "batch_size", "evaluations")
_SPLITS = ("validation", "test")
_OUR_SETTINGS = ("rate", *_LENGTHS)
# Where a value is traced, these stand in for it, so that all its values find the same learner.
_ANY_RATE, _ANY_STEP_SIZE = 0.5, 0.1
_SURVEYED_ROWS = 7  # a size that another axis is unlikely to have
# Their weights in training are not the ones to score.
_UNSUPPORTED_STATES = {
    optax.LookaheadState: "lookahead",
    optax.contrib.ScheduleFreeState: "schedule_free",
}

_Settings = tuple[tuple[str, Any], ...]


def make_train(
    model: Any,
    train: tuple[Any, Any],
    test: tuple[Any, Any] | float,
    optimizer: Callable[..., optax.GradientTransformation] | optax.GradientTransformation,
    *,
    apply: Callable[..., Any] | None = None,
    layers: Any = None,
    steps: int = 1000,
    batch_size: int = 128,
    evaluations: int = 20,
    validation: tuple[Any, Any] | float = 0.2,
    scores: Callable[[Array, Array], tuple[Array, Array]] | None = None,
    metrics: Metrics | None = None,
    where: Callable[[Any, Any], Any] | None = None,
    early_stopping: bool = False,
    trainable: Any = None,
    dropout_options: Mapping[str, Any] | None = None,
    preprocess: Callable[[Any], Callable[[Any], Any]] | None = None,
    train_size: int | None = None,
) -> Task:
    """Return a task that trains your Flax model, for `edropout.study.compare`.

    Args:
        model: A built NNX model, or a Linen module. Each trial trains a copy whose Flax `Dropout`
            layers are the arm's. An NNX model starts from its own weights, and so does a Linen
            module that is bound to variables. `model` may also be a factory that takes
            `trial.dropout` and returns a Linen module, or takes `(dropout, rngs)` and returns an
            NNX model. If a factory has an argument named like a setting of the grid, it gets that
            setting.
        train: A pair `(x, y)`. `x` may be any pytree of arrays, and the model gets it as it is.
        test: A pair `(x, y)`, or a share such as 0.3. With a share, each seed draws its own test
            rows from `train`, and never draws the rows that tuning scores.
        optimizer: A function such as `optax.adam`, which gets the settings of the grid that it has
            arguments for, and `steps` if it has that argument. Or a finished Optax optimizer.
        apply: A function `(model, x, train)` that calls the model, an NNX copy or a bound Linen
            module, and returns its outputs. For NNX it may also take `rngs`. Without it the call
            is `model(x)`, with any of the flags `train`, `training`, `is_training` and
            `deterministic`.
        layers: The dropout layers that the arms replace, such as `"head"`, in any form that
            `replace_dropouts` takes. By default, all whose rate is not 0.
        steps: The length of a run. The grid may hold it instead.
        batch_size: The examples in a step. The grid may hold it instead.
        evaluations: How many times a run is scored.
        validation: The share of `train` that tuning holds out, or a pair `(x, y)`.
        scores: A function from the outputs and `y` to each example's `(loss, error)`. By default,
            integer labels and one-hot rows get cross-entropy and the error rate, and real `y` the
            squared error. Tags, smoothed labels and two classes as floats need it.
        metrics: What to call the error of your own `scores`, as in `Metrics("loss")`.
        where: A function from `(x, y)` to a mask of the targets that count, to leave out padding.
        early_stopping: Whether to score each run at the step of its least validation error. Final
            runs then hold the validation rows out too.
        trainable: An NNX filter of the weights that train, such as `nnx.LoRAParam`. For Linen,
            use one on the path, such as `nnx.PathContains("head")`.
        dropout_options: `momentum`, `moments`, `feature_axes` or `smoothing` for the arms' layers.
            An arm ignores those that it has no use for.
        preprocess: A function that is fitted to each run's training `x`, and returns the transform
            for all of that run's `x`, such as `lambda x: StandardScaler().fit(x).transform`. Both
            get a copy of `x` as you gave it, with any names, NaN or text. It must be repeatable.
        train_size: The most rows that a run trains on.

    Raises:
        InputError: If the data or an argument is unusable, or a layer would be in the wrong mode.
    """
    lengths = _counts(steps=steps, batch_size=batch_size, evaluations=evaluations)
    require("flag", early_stopping=early_stopping)
    examples = UserData(
        train,
        test,
        validation,
        train_size=0 if train_size is None else _counts(train_size=train_size)["train_size"],
        early_stopping=bool(early_stopping),
        preprocess=preprocess,
    )
    _check_splits(examples, where)
    default = Metrics()
    if scores is None:
        scores, default = examples.default_scores(where)
    user = UserModel(model, apply, layers, trainable, dropout_options)
    code = _Code(user, optimizer, scores, where)
    return _FlaxTask(code, examples, lengths, metrics or default)


def _check_splits(examples: UserData, counted: Counted | None) -> None:
    """Prepare both now, so that no fault waits for the end of tuning, or for a resume."""
    for split in _SPLITS:
        parts = examples.parts(split, 0)
        if examples.preprocess and sha256_of(parts) != sha256_of(examples.fresh_parts(split, 0)):
            raise InputError(
                "preprocess gave other numbers when it was fitted to the same rows again, so no "
                "run could be repeated or resumed. Seed it, as in PCA(48, random_state=0)."
            )
        for name, pair in (("train", parts.train), (split, parts.scored)):
            if counted and not np.any(counted(*pair)):
                raise InputError(f"where leaves no target in {name}. Mark real ones as True.")


@dataclass(frozen=True)
class _Code:
    """Known by its token, so that a worker that is sent it again need not compile again."""

    model: UserModel = field(compare=False)
    optimizer: Any = field(compare=False)
    scores: Scores = field(compare=False)
    counted: Counted | None = field(compare=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def rule(self, settings: Mapping[str, Any]) -> optax.GradientTransformation:
        if not callable(self.optimizer):
            return self.optimizer
        given = _named_by(self.optimizer, settings)
        try:
            return self.optimizer(**given)
        except TypeError as error:
            if "learning_rate" in arguments_of(self.optimizer).keys() - given.keys():
                raise InputError(
                    f'{error}. Put it in the grid, as in grid={{"learning_rate": (0.001, 0.01)}}.'
                ) from error
            raise


@dataclass(frozen=True)
class _Sample:
    """A few rows of a pair. Samples are equal if their shapes and types are."""

    structure: Any
    rows: tuple[tuple[tuple[int, ...], Any], ...]
    pair: Pair = field(compare=False)

    @classmethod
    def of(cls, pair: Pair) -> "_Sample":
        leaves, structure = jax.tree.flatten(pair)
        rows = ((leaf.shape[1:], jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf in leaves)
        first = jax.tree.map(lambda leaf: leaf[np.arange(_SURVEYED_ROWS) % len(leaf)], pair)
        return cls(structure, tuple(rows), first)

    def batch(self, size: int) -> Any:
        leaves = [jax.ShapeDtypeStruct((size, *shape), dtype) for shape, dtype in self.rows]
        return jax.tree.unflatten(self.structure, leaves)


class _FlaxTask(Task):
    def __init__(
        self, code: _Code, examples: UserData, lengths: dict[str, int], metrics: Metrics
    ) -> None:
        self.code, self.examples = code, examples
        self.metrics = replace(metrics, key="error", test_share=examples.test_share)
        protocol = {
            "drawn_test_rows": examples.drawn_test_rows,
            "train_size": examples.train_size,
            "early_stopping": examples.early_stopping,
        }
        self.identity = Identity(
            lengths | protocol, {"sha256": examples.sha256}, defaults=dict.fromkeys(protocol, 0)
        )
        self.has_own_rates = code.model.factory is None
        self.wording = Wording(opening=self._opening(lengths["batch_size"]))
        self._data: dict[tuple[str, int], tuple[_Sample, int, str]] = {}

    def start_afresh(self) -> None:
        self.code, self._data = replace(self.code, token=uuid.uuid4().hex), {}
        self.examples.forget_parts()

    def __call__(self, trial: Trial) -> Iterator[Line]:
        train, scored, validation = self.examples.parts(trial.split, trial.seed)
        lengths = self._lengths(trial)
        program, constants = self._program(trial, _Sample.of(train), len(train[1]))
        problem = Problem(
            program.learner,
            train,
            scored,
            trial.seed,
            lengths["steps"],
            lengths["evaluations"],
            program.constants | constants,
            stop_on=validation,
            capacity=self.examples.capacity,
        )
        return run(Trainer(problem), trial.folder, trial.facts)

    def program_hashes(self, trial: Trial) -> dict[str, str] | None:
        if (place := (trial.split, trial.seed)) not in self._data:
            parts = self.examples.parts(*place)
            self._data[place] = _Sample.of(parts.train), len(parts.train[1]), sha256_of(parts)
        sample, rows, sha256 = self._data[place]
        hashes = self._program(trial, sample, rows)[0].hashes
        return hashes and hashes | {DATA_PART: sha256}

    def __getstate__(self) -> bytes:
        """Flax's layers hold local functions, which a process pool's own pickle refuses."""
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def _opening(self, batch_size: int) -> tuple[str, ...]:
        if self.code.model.tunable:
            # The grid may change the model, so each of its forms is checked before its first run.
            sentences: tuple[str, ...] = ("The arms act where the model's factory puts them.",)
        else:
            tuning, final = (self.examples.parts(split, 0) for split in _SPLITS)
            pairs = tuning.train, tuning.scored, final.scored  # their types may differ
            sentences, *_ = (_checked(self.code, (), _Sample.of(pair)) for pair in pairs)
        if (used := len(devices_for(batch_size, alone=True))) < jax.local_device_count():
            sentences += (
                f"A batch of {batch_size} divides among only {used} of the "
                f"{jax.local_device_count()} devices.",
            )
        return sentences

    def _lengths(self, trial: Trial) -> dict[str, int]:
        given = {**self.identity.settings, **trial.settings}
        return _counts(**{name: given[name] for name in _LENGTHS})

    def _program(
        self, trial: Trial, sample: _Sample, rows: int
    ) -> tuple["_Program", dict[str, Any]]:
        """Return the trial's program, and the values of its traced settings.

        The step size and the rate are traced wherever the user's code can take them so. One
        compiled program then serves all their values.
        """
        code, dropout, lengths = self.code, trial.dropout, self._lengths(trial)
        for_model = _named_by(code.model.factory, trial.settings)
        # A `functools.partial` may have set its own.
        is_set = "steps" in getattr(code.optimizer, "keywords", ())
        steps = {} if is_set else {"steps": lengths["steps"]}
        for_optimizer = _named_by(code.optimizer, {**steps, **trial.settings})
        if unused := trial.settings.keys() - for_model - for_optimizer.keys() - {*_OUR_SETTINGS}:
            raise InputError(
                f"Neither model nor optimizer has an argument {min(unused)!r}, so tuning it would "
                f"change nothing. {_how_to_tune(code)}"
            )
        _checked(code, (*for_model.items(),), sample)
        values: dict[str, Any] = {}
        if isinstance(size := for_optimizer.get("learning_rate"), int | float):
            general = for_optimizer | {"learning_rate": _ANY_STEP_SIZE}
            if _takes_traced_step_size(code, (*general.items(),)):
                values["learning_rate"], for_optimizer = np.float32(size), general
        batch_size = min(lengths["batch_size"], rows)
        blueprint = _Blueprint(
            code, (*for_model.items(),), (*for_optimizer.items(),), bool(values), batch_size, sample
        )
        if _may_trace_rate(dropout) and (program := _at_traced_rate(dropout.method, blueprint)):
            return program, values | {"rate": np.float32(dropout.rate)}
        return _at_fixed_rate(dropout, blueprint), values


def _counts(**values: Any) -> dict[str, int]:
    require("count", **values)
    return {name: int(value) for name, value in values.items()}


@functools.lru_cache(maxsize=32)
def _checked(code: _Code, for_model: _Settings, sample: _Sample) -> tuple[str, ...]:
    (x, y), settings = sample.pair, dict(for_model)
    sentences = survey(code.model, settings, x, y, code.scores)
    if code.model.options:  # which the first arms ignore
        armed = code.model.armed(ArmDropout(GENERAL_ARMS["evolutional-odds"], 0.5), settings, x)
        jax.eval_shape(armed.one_pass, {"weights": armed.weights}, x)
    return sentences


class _Blueprint(NamedTuple):
    """All that decides a program, beside the arm."""

    code: _Code
    for_model: _Settings
    for_optimizer: _Settings
    traces_step_size: bool
    batch_size: int
    sample: _Sample


class _Program:
    """A learner, which as many trials as possible share. Building it traces the model."""

    def __init__(self, dropout: ArmDropout, blueprint: _Blueprint, rate: Constants) -> None:
        code, settings = blueprint.code, dict(blueprint.for_optimizer)
        self._batch = blueprint.sample.batch(blueprint.batch_size)
        armed = code.model.armed(dropout, dict(blueprint.for_model), self._batch[0])
        self.constants = {"weights": armed.weights, **rate}
        if blueprint.traces_step_size:
            self.constants["learning_rate"] = np.float32(_ANY_STEP_SIZE)

        def optimizer(step: Array, constants: Constants) -> optax.GradientTransformation:
            size = {name: constants[name] for name in constants.keys() & {"learning_rate"}}
            return code.rule(settings | size)

        trace = jax.make_jaxpr(armed.one_pass, return_shape=True)
        traced, params = trace(self.constants, blueprint.sample.batch(1)[0])
        operations = {equation.primitive.name for equation, _ in equations(traced.jaxpr)}
        self.learner = Learner(
            armed.build,
            optimizer,
            blueprint.batch_size,
            MeshLayout(devices_for(blueprint.batch_size, alone=True)),
            code.scores,
            code.counted,
            optimizer_needs_loss=_needs_loss(code.rule(settings), params),
            # XLA:CPU runs convolutions inside a compiled loop many times slower.
            loops_on_cpu="conv_general_dilated" not in operations,
        )

    @functools.cached_property
    def hashes(self) -> dict[str, str] | None:
        """None if a program calls back into Python, where nothing can be seen."""
        learner, (x, y) = self.learner, self._batch
        inputs = Inputs(x, y, jnp.int32(0), self.constants)
        state = jax.eval_shape(learner.initial_state, inputs)
        rows = np.zeros(learner.batch_size, np.int32)

        def start_optimizer(params: Any, constants: Constants) -> Any:
            """Its state may hold its settings."""
            return learner.optimizer(jnp.int32(0), constants).init(params)

        start = contents_of(learner.starting_weights, inputs)
        step = contents_of(learner.step, state, inputs, rows)
        score = contents_of(learner.score, state, inputs, rows)
        optimizer = contents_of(start_optimizer, state.params, self.constants)
        if not (start and step and score and optimizer):
            return None
        return {
            "the starting weights": sha256_of((start, self.constants["weights"])),
            "the training step": sha256_of((step, optimizer)),
            "the scoring": sha256_of(score),
        }


def _may_trace_rate(dropout: ArmDropout) -> bool:
    """A multinomial arm's rate fixes the number of draws, and so the shape of the program."""
    scheme = dropout.method.scheme if isinstance(dropout.method, Arm) else None
    has_rate = dropout.has_rate and dropout.rate is not None
    return has_rate and not (scheme and find_scheme(scheme).counts_draws)


@functools.lru_cache(maxsize=32)
def _at_traced_rate(method: Method, blueprint: _Blueprint) -> _Program | None:
    try:
        return _Program(ArmDropout(method, _ANY_RATE), blueprint, {"rate": np.float32(_ANY_RATE)})
    except (TypeError, ValueError):
        # The model needs its rate as a number. Any other fault is raised again at a fixed rate.
        return None


@functools.lru_cache(maxsize=32)
def _at_fixed_rate(dropout: ArmDropout, blueprint: _Blueprint) -> _Program:
    return _Program(dropout, blueprint, {})


@functools.lru_cache(maxsize=32)
def _takes_traced_step_size(code: _Code, settings: _Settings) -> bool:
    """Some of Optax's schedules need a number."""

    def build(size: Array) -> None:
        code.rule(dict(settings) | {"learning_rate": size})

    try:
        jax.eval_shape(build, np.float32(1))
    except (TypeError, ValueError):
        return False
    return True


def _how_to_tune(code: _Code) -> str:
    if not callable(code.optimizer):
        return (
            "The optimizer is already built. To tune it, pass the function that builds it, such as "
            "optax.adam without brackets. Or take the setting out of the grid."
        )
    names = ", ".join([*_OUR_SETTINGS, *arguments_of(code.optimizer)])
    return f"The grid may hold the arguments of a model's factory, and these: {names}."


def _named_by(function: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that `function` has arguments for. `**keywords` takes all but our own."""
    taken = arguments_of(function) if callable(function) else {}
    takes_any = any(each.kind == each.VAR_KEYWORD for each in taken.values())
    return {
        name: value
        for name, value in settings.items()
        if name in taken or (takes_any and name not in _OUR_SETTINGS)
    }


def _needs_loss(rule: Any, params: Any) -> bool:
    """Whether its update takes the loss. One that needs still more is refused.

    `params` has the shapes of the weights.
    """
    if not (hasattr(rule, "init") and hasattr(rule, "update")):
        raise InputError(
            "optimizer must be an Optax optimizer, or a function such as optax.adam that returns "
            f"one. It gave {type(rule).__name__}."
        )
    state = jax.eval_shape(rule.init, params)
    for node in jax.tree.leaves(state, lambda node: type(node) in _UNSUPPORTED_STATES):
        if name := _UNSUPPORTED_STATES.get(type(node)):
            raise InputError(
                f"make_train cannot use Optax's {name}, which keeps other weights for scoring "
                "than for training. Choose another optimizer, or write your own training function."
            )

    def loss(params: Any) -> Array:
        return jnp.float32(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params)))

    def update(params: Any, state: Any, with_loss: bool) -> None:
        more = {"value": loss(params), "grad": params, "value_fn": loss} if with_loss else {}
        rule.update(params, state, params, **more)

    try:
        jax.eval_shape(functools.partial(update, with_loss=False), params, state)
    except (TypeError, ValueError):
        try:
            jax.eval_shape(functools.partial(update, with_loss=True), params, state)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The optimizer's update failed: {error}. make_train gives it the gradients, the "
                "weights, value, grad and value_fn. For more, write your own training function."
            ) from error
        return True
    return False
