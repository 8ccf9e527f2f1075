"""An arm at one rate, as a function and as Flax modules. Flax is imported on first use."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jax import Array

from edropout._arms import Arm
from edropout._core import evolutional_dropout

DropoutFunction = Callable[[Array, Array, float], Array]
"""A user's own arm: `(key, x, rate)` to the noisy `x`."""


@dataclass(frozen=True)
class Dropout:
    """What `trial.dropout` is. Call it as `(key, x)`, or build a module from it.

    Keywords are those of `evolutional_dropout` and its modules. An arm ignores the ones that it
    has no use for, so that one model serves every arm.

    Attributes:
        method: a built-in arm, or the user's function.
        rate: the dropout rate.
        deterministic: the default of the Linen modules' argument of that name.
    """

    method: Arm | DropoutFunction
    rate: float
    deterministic: bool | None = None

    def __call__(self, key: Array, x: Array | None = None, **options: Any) -> Array:
        if x is None:
            raise TypeError(
                "dropout is called as (key, x). For a module, use dropout.linen() or "
                "dropout.nnx(rngs)."
            )
        if not isinstance(self.method, Arm):
            return self.method(key, x, self.rate)
        if self.method.scheme is None:
            return x
        return evolutional_dropout(key, x, self.rate, **_keywords(self.method, options))

    def linen(self, **options: Any) -> Any:
        """A module to use as `flax.linen.Dropout` is used."""
        import flax.linen as nn

        from edropout import _function_modules, linen

        options = {"deterministic": self.deterministic} | options
        return self._module(nn.Dropout, linen.EvolutionalDropout, _function_modules.Linen, options)

    def nnx(self, rngs: Any = None, **options: Any) -> Any:
        """A module to use as `flax.nnx.Dropout` is used."""
        import flax.nnx

        from edropout import _function_modules, nnx

        options = {"rngs": rngs} | options
        return self._module(
            flax.nnx.Dropout, nnx.EvolutionalDropout, _function_modules.Nnx, options
        )

    def _module(self, flaxs: type, ours: type, wrapper: type, options: dict[str, Any]) -> Any:
        only_ours = arguments_of(ours).keys() - arguments_of(flaxs).keys()
        common = {name: value for name, value in options.items() if name not in only_ours}
        if not isinstance(self.method, Arm):
            return wrapper(self.rate, function=self.method, **common)
        if self.method.scheme is None:
            return flaxs(0.0, **common)
        if self.method.scheme == "bernoulli" and not self.method.weighted:
            return flaxs(self.rate, **common)
        return ours(self.rate, **_keywords(self.method, options))


def arguments_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """For a class, those of `__init__`: NNX's metaclass hides them behind `*args, **kwargs`."""
    if isinstance(function, type):
        function = inspect.getattr_static(function, "__init__")
    return inspect.signature(function).parameters


def _keywords(arm: Arm, options: dict[str, Any]) -> dict[str, Any]:
    smoothing = arm.smoothing_for(options.get("smoothing", 0.0))
    return options | {"scheme": arm.scheme, "smoothing": smoothing}
