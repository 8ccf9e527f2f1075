"""The methods that runs and studies compare. An arm is data: to add one, add a line here.

An arm at one rate is a function, and builds Flax modules. Flax is imported on first use.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from edropout._core import EVOLUTIONAL_OPTIONS, SchemeName, add_noise, evolutional_dropout
from edropout._errors import InputError

DropoutFunction = Callable[[Array, Array, float], Array]
"""A user's own arm: `(key, x, rate)` to the noisy `x`."""


@dataclass(frozen=True)
class Arm:
    """One way to regularise.

    Attributes:
        name: what commands and run folders call it.
        scheme: how masks are drawn, or None for no masks.
        weighted: whether the probabilities follow the second moments or are all equal.
        smoothing: the share of the probability that is spread evenly, unless a run sets its own.
        additive: whether it adds Gaussian noise.
        batch_norm: whether a network's batch-norm rows are switched on.
        unscaled: whether a network masks with 0 and 1, and multiplies by `1 - rate` in scoring.
    """

    name: str
    scheme: SchemeName | None = None
    weighted: bool = False
    smoothing: float = 0.0
    additive: bool = False
    batch_norm: bool = False
    unscaled: bool = False

    @property
    def is_standard(self) -> bool:
        return self.scheme == "bernoulli" and not self.weighted

    def smoothing_for(self, requested: float) -> float:
        """The smoothing in force. Equal probabilities are the same as full smoothing."""
        return (requested or self.smoothing) if self.weighted else 1.0


def _by_name(*arms: Arm) -> dict[str, Arm]:
    return {arm.name: arm for arm in arms}


_UNWEIGHTED = _by_name(Arm("none"), Arm("standard", "bernoulli"), Arm("uniform", "multinomial"))
_EVOLUTIONAL = _by_name(
    Arm("evolutional", "multinomial", weighted=True),
    Arm("evolutional-bernoulli", "bernoulli", weighted=True),
    Arm("evolutional-odds", "odds", weighted=True),
    Arm("evolutional-smoothed", "multinomial", weighted=True, smoothing=0.5),
)
_DATA_DEPENDENT = _by_name(
    Arm("data-dependent", "multinomial", weighted=True),
    Arm("data-dependent-bernoulli", "bernoulli", weighted=True),
    Arm("data-dependent-odds", "odds", weighted=True),
)
_BATCH_NORM = _by_name(
    Arm("batchnorm", batch_norm=True), Arm("batchnorm-dropout", "bernoulli", batch_norm=True)
)

_GAUSSIAN = _by_name(Arm("gaussian", additive=True))
_UNSCALED = _by_name(Arm("standard-unscaled", "bernoulli", unscaled=True))

NETWORK_ARMS = _UNWEIGHTED | _UNSCALED | _EVOLUTIONAL | _GAUSSIAN | _BATCH_NORM
LINEAR_ARMS = _UNWEIGHTED | _DATA_DEPENDENT
GENERAL_ARMS = _UNWEIGHTED | _EVOLUTIONAL | _DATA_DEPENDENT | _GAUSSIAN
"""Those that suit any model."""


def find_arm(name: str, arms: Mapping[str, Arm]) -> Arm:
    """Return the arm of that name, or say which names there are."""
    if name not in arms:
        raise InputError(f"There is no dropout arm {name!r}. Choose from: {', '.join(arms)}.")
    return arms[name]


Method = Arm | DropoutFunction


@dataclass(frozen=True)
class ArmDropout:
    """An arm at one rate, which is what `trial.dropout` holds.

    Call it as `(key, x)`, or build a module from it. The keywords are those of
    `edropout.evolutional_dropout` and its modules. An arm ignores the ones that it has no use for,
    so that one model serves every arm. All arms leave `x` unchanged wherever `where` is false.

    Attributes:
        method: A built-in arm, or your own function.
        options: Default keywords for the call and the modules.
    """

    method: Method
    rate: Any
    """The trial's dropout rate. In a factory of `make_train` it may be traced."""
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def has_rate(self) -> bool:
        """False for an arm that leaves its input alone."""
        method = self.method
        return not isinstance(method, Arm) or method.scheme is not None or method.additive

    @property
    def is_evolutional(self) -> bool:
        """Whether its modules are `EvolutionalDropout`."""
        method = self.method
        return isinstance(method, Arm) and method.scheme is not None and not method.is_standard

    def __call__(self, key: Array, x: Array | None = None, **options: Any) -> Array:
        """Return `x` with the arm's noise. Call it as `trial.dropout(key, x)`.

        Args:
            key: A JAX random key.
            x: A batch. It is required.
            **options: Keywords of `edropout.evolutional_dropout`, such as `where` or `moments`.
        """
        if x is None:
            raise TypeError(
                "dropout is called as (key, x). For a module, use dropout.linen() or "
                "dropout.nnx(rngs)."
            )
        options = {**self.options, **options}
        if options.pop("momentum", None) is not None and self.is_evolutional:
            raise InputError(
                "momentum needs a layer, to keep the moments in. In place of dropout(key, x), use "
                "dropout.linen() or dropout.nnx(rngs)."
            )
        if isinstance(self.method, Arm) and self.method.scheme is not None:
            return evolutional_dropout(key, x, self.rate, **self._with_scheme(options))
        if not self.noise:
            return x
        shared, where = options.get("broadcast_dims", ()), options.get("where")
        return add_noise(self.noise, lambda: key, x, self.rate, shared, where)

    def linen(self, **options: Any) -> Any:
        """Return a module to use as `flax.linen.Dropout` is used.

        Args:
            **options: Keywords of `edropout.linen.EvolutionalDropout`. The arm sets the rate and
                the scheme.
        """
        from edropout import linen

        options = {**self.options, **options}
        if self.is_evolutional:
            return linen.EvolutionalDropout(self.rate, **self._with_scheme(options))
        return linen.Dropout(self._rate_in_force, noise=self.noise, **_without_moments(options))

    def nnx(self, rngs: Any = None, **options: Any) -> Any:
        """Return a module to use as `flax.nnx.Dropout` is used.

        Args:
            rngs: Where the keys come from, such as an `nnx.Rngs`.
            **options: Keywords of `edropout.nnx.EvolutionalDropout`. The arm sets the rate and
                the scheme.
        """
        from edropout import nnx

        options = {"rngs": rngs, **self.options, **options}
        if self.is_evolutional:
            return nnx.EvolutionalDropout(self.rate, **self._with_scheme(options))
        layer = nnx.Dropout(self._rate_in_force, **_without_moments(options))
        layer.noise = self.noise
        return layer

    def replacement(self) -> dict[str, Any]:
        """Return the keywords with which `replace_dropouts` puts this arm into a model."""
        if self.is_evolutional:
            return {"rate": self.rate, **self._with_scheme(self.options)}
        return {"rate": self._rate_in_force, "scheme": self.noise or "standard"}

    @property
    def _rate_in_force(self) -> Any:
        return self.rate if self.has_rate else 0.0

    @property
    def noise(self) -> Callable[..., Array] | None:
        """The noise of an arm that draws no mask of ours."""
        if not isinstance(self.method, Arm):
            return self.method
        return _add_gaussian_noise if self.method.additive else None

    def _with_scheme(self, options: Mapping[str, Any]) -> dict[str, Any]:
        assert isinstance(self.method, Arm)
        smoothing = self.method.smoothing_for(options.get("smoothing", 0.0))
        return {**options, "scheme": self.method.scheme, "smoothing": smoothing}


def _without_moments(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in options if name not in ("scheme", *EVOLUTIONAL_OPTIONS)}


class _OwnNoise:
    """Pickled layers hold a user's function in this class."""

    function: DropoutFunction

    def __call__(self, key: Array, x: Array, rate: Any) -> Array:
        return self.function(key, x, rate)


def _add_gaussian_noise(
    key: Array, x: Array, rate: Any, where: Array | None, broadcast_dims: tuple[int, ...]
) -> Array:
    """Add as much noise in all as standard dropout does at this rate, alike on every feature."""
    x = jnp.asarray(x, jnp.result_type(x, float))
    counted = None if where is None else jnp.broadcast_to(where, x.shape)
    squares = jnp.square(jax.lax.stop_gradient(x).astype(jnp.promote_types(x.dtype, jnp.float32)))
    variance = jnp.mean(squares, where=counted) * rate / (1 - rate)
    shape = [1 if axis in broadcast_dims else size for axis, size in enumerate(x.shape)]
    return x + jnp.sqrt(variance).astype(x.dtype) * jax.random.normal(key, shape, x.dtype)


def arguments_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """For a class, those of `__init__`: NNX's metaclass hides them behind `*args, **kwargs`."""
    if isinstance(function, type):
        function = inspect.getattr_static(function, "__init__")
    return inspect.signature(function).parameters
