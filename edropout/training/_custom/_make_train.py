"""A task for `edropout.study.compare`, from a user's model, arrays and optimizer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import cloudpickle
import optax
from jax import Array

from edropout._errors import InputError
from edropout.runs import Identity, Line, Metrics, Task, Trial
from edropout.training._custom._examples import Examples
from edropout.training._custom._learners import LENGTHS, UserCode, learner_for
from edropout.training._custom._probes import fingerprint
from edropout.training._custom._scores import default_scores
from edropout.training._custom._user_model import user_model
from edropout.training._loop import run
from edropout.training._trainer import Problem, Trainer


def make_train(
    model: Any,
    train: tuple[Any, Any],
    test: tuple[Any, Any] | float,
    optimizer: Callable[..., optax.GradientTransformation] | optax.GradientTransformation,
    *,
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
            arguments for. Or a finished Optax optimizer.
        steps: The length of a run. The grid may hold it instead.
        batch_size: The examples in a step. The grid may hold it instead.
        evaluations: How many times a run is scored.
        validation: The share of `train` that tuning holds out, or a pair `(x, y)`.
        scores: A function from the outputs and `y` to each example's `(loss, error)`. By default,
            integer `y` gets cross-entropy and the error rate, and real `y` the squared error.
        metrics: What to call the error of your own `scores`, as in `Metrics("loss")`.
        where: A function from `(x, y)` to a mask of the targets that count, to leave out padding.
        early_stopping: Whether to score each run at the step of its least validation error. Final
            runs then hold the validation rows out too.
        trainable: An NNX filter of the weights that train, such as `nnx.LoRAParam`. For Linen,
            use one on the path, such as `nnx.PathContains("head")`.
        dropout_options: `momentum`, `moments`, `feature_axes` or `smoothing` for the arms' layers.
            An arm ignores those that it has no use for.
        preprocess: A function that is fitted to each run's training `x`, and returns the transform
            for all of that run's `x`. For example, `lambda x: PCA(48).fit(x).transform`.
        train_size: The most rows that a run trains on.

    Raises:
        InputError: If the data or an argument is unusable, or an NNX model has no dropout layer.
    """
    lengths = _counts(steps=steps, batch_size=batch_size, evaluations=evaluations)
    examples = Examples(
        train,
        test,
        validation,
        train_size=0 if train_size is None else _counts(train_size=train_size)["train_size"],
        early_stopping=bool(early_stopping),
        preprocess=preprocess,
    )
    scores, default = (scores, Metrics()) if scores else default_scores(examples.pairs, where)
    code = UserCode(user_model(model, trainable, dropout_options), optimizer, scores, where)
    return _FlaxTask(code, examples, lengths, metrics or default)


class _FlaxTask(Task):
    def __init__(
        self, code: UserCode, examples: Examples, lengths: dict[str, int], metrics: Metrics
    ) -> None:
        self.code, self.examples = code, examples
        self.metrics = replace(metrics, key="error", test_share=examples.test_share)
        protocol = {
            "drawn_test_rows": examples.drawn_test_rows,
            "train_size": examples.train_size,
            "early_stopping": examples.early_stopping,
        }
        self.identity = Identity(
            lengths | protocol, {"sha256": examples.sha256()}, defaults=dict.fromkeys(protocol, 0)
        )

    def __call__(self, trial: Trial) -> Iterator[Line]:
        lengths = self._lengths(trial.settings)
        train, scored, validation = self.examples.parts(trial.split, trial.seed)
        batch_size = min(lengths["batch_size"], len(train[1]))
        learner, constants = learner_for(
            self.code, trial.dropout, trial.settings, batch_size, train[0]
        )
        problem = Problem(
            learner,
            train,
            scored,
            trial.seed,
            lengths["steps"],
            lengths["evaluations"],
            constants,
            stop_on=validation,
            capacity=self.examples.capacity,
        )
        return run(Trainer(problem), trial.folder, trial.facts)

    def fingerprint(self, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        return fingerprint(self.code, self.examples, settings, self.identity.settings["steps"])

    def __getstate__(self) -> bytes:
        """Flax's layers hold local functions, which a process pool's own pickle refuses."""
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def _lengths(self, settings: Mapping[str, Any]) -> dict[str, int]:
        given = {**self.identity.settings, **settings}
        return _counts(**{name: given[name] for name in LENGTHS})


def _counts(**values: Any) -> dict[str, int]:
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < 1:
            raise InputError(f"{name} must be a whole number from 1, not {value!r}.")
    return {name: int(value) for name, value in values.items()}
