"""An arm at one rate, as a function and as Flax modules. Flax is imported on first use."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from edropout._arms import Arm
from edropout._core import Axes, evolutional_dropout, standard_dropout

DropoutFunction = Callable[[Array, Array, float], Array]
"""A user's own arm: `(key, x, rate)` to the noisy `x`."""

Method = Arm | DropoutFunction


@dataclass(frozen=True)
class Dropout:
    """An arm at one rate, which is what `trial.dropout` holds.

    Call it as `(key, x)`, or build a module from it. The keywords are those of
    `edropout.evolutional_dropout` and its modules. An arm ignores the ones that it has no use for,
    so that one model serves every arm. All arms leave `x` unchanged wherever `where` is false.

    Attributes:
        method: A built-in arm, or your own function.
        deterministic: The default for the Linen modules' argument of that name.
        options: Default keywords for the modules.
    """

    method: Method
    rate: Any
    """The trial's dropout rate. In a factory of `make_train` it may be traced."""
    deterministic: bool | None = None
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def has_rate(self) -> bool:
        """False for an arm that leaves its input alone."""
        method = self.method
        return not isinstance(method, Arm) or method.scheme is not None or method.additive

    @property
    def uses_our_layer(self) -> bool:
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
        if isinstance(self.method, Arm) and self.method.scheme is not None:
            return evolutional_dropout(key, x, self.rate, **self.keywords(options))
        return self.without_moments(key, x, self.rate, (), options.get("where"))

    def linen(self, **options: Any) -> Any:
        """Return a module to use as `flax.linen.Dropout` is used.

        Args:
            **options: Keywords of `edropout.linen.EvolutionalDropout`. The arm sets the rate and
                the scheme.
        """
        from edropout import _function_modules, linen

        options = {"deterministic": self.deterministic, **self.options, **options}
        return self._module(linen.EvolutionalDropout, _function_modules.Dropout, options)

    def nnx(self, rngs: Any = None, **options: Any) -> Any:
        """Return a module to use as `flax.nnx.Dropout` is used.

        Args:
            rngs: Where the keys come from, such as an `nnx.Rngs`.
            **options: Keywords of `edropout.nnx.EvolutionalDropout`. The arm sets the rate and
                the scheme.
        """
        from edropout import _function_modules, nnx

        options = {"rngs": rngs, **self.options, **options}
        return self._module(nnx.EvolutionalDropout, _function_modules.NnxDropout, options)

    def keywords(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options for our layer, with the arm's scheme and smoothing."""
        assert isinstance(self.method, Arm)
        smoothing = self.method.smoothing_for(options.get("smoothing", 0.0))
        return {**options, "scheme": self.method.scheme, "smoothing": smoothing}

    def without_moments(
        self, key: Array, x: Array, rate: Any, broadcast_dims: Axes, where: Array | None
    ) -> Array:
        """Apply an arm that does not use our layer."""
        if not isinstance(self.method, Arm):
            noisy = self.method(key, x, rate)
        elif self.method.additive:
            noisy = _add_gaussian_noise(key, x, rate, where)
        elif self.method.is_standard:
            noisy = standard_dropout(key, x, rate, broadcast_dims)
        else:
            return x
        return noisy if where is None else jnp.where(where, noisy, x)

    def _module(self, ours: type, wrapper: type, options: dict[str, Any]) -> Any:
        if self.uses_our_layer:
            return ours(self.rate, **self.keywords(options))
        only_ours = arguments_of(ours).keys() - arguments_of(wrapper).keys()
        common = {name: value for name, value in options.items() if name not in only_ours}
        if not self.has_rate:
            return wrapper(0.0, function=None, **common)
        # Without the rate, which may be traced: Flax hashes a module's function.
        return wrapper(self.rate, function=Dropout(self.method, None).without_moments, **common)


def arguments_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """For a class, those of `__init__`: NNX's metaclass hides them behind `*args, **kwargs`."""
    if isinstance(function, type):
        function = inspect.getattr_static(function, "__init__")
    return inspect.signature(function).parameters


def _add_gaussian_noise(key: Array, x: Array, rate: Any, where: Array | None) -> Array:
    """Add as much noise in all as standard dropout does at this rate, alike on every feature."""
    x = jnp.asarray(x, jnp.result_type(x, float))
    counted = None if where is None else jnp.broadcast_to(where, x.shape)
    squares = jnp.square(jax.lax.stop_gradient(x).astype(jnp.promote_types(x.dtype, jnp.float32)))
    variance = jnp.mean(squares, where=counted) * rate / (1 - rate)
    return x + jnp.sqrt(variance).astype(x.dtype) * jax.random.normal(key, x.shape, x.dtype)
