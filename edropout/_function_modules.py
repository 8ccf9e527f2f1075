"""Opens pickled models whose layers `trial.dropout` built in formats 2 and 3.

Their pickles name this file and its classes. Each layer becomes today's `Dropout` as it loads.
"""

import sys
import types
from typing import Any

from edropout import linen
from edropout._arms import ArmDropout


class _StoredArm(ArmDropout):
    def without_moments(self) -> None:
        """Format 3's layers held this method. Only the arm that it is bound to is read."""


def _upgrade(layer: Any, state: dict[str, Any]) -> None:
    function = state.pop("function")
    arm = getattr(function, "__self__", None)
    method = arm.method if isinstance(arm, _StoredArm) else function
    vars(layer).update(state, noise=method and ArmDropout(method, None).noise)
    object.__setattr__(layer, "__class__", type(layer).__base__)


class Dropout(linen.Dropout):
    __setstate__ = _upgrade


def __getattr__(name: str) -> type:
    """NNX is imported only for a pickle that needs it."""
    if name not in ("Nnx", "NnxDropout"):
        raise AttributeError(name)
    from edropout import nnx

    return type(name, (nnx.Dropout,), {"__setstate__": _upgrade})


Linen = Dropout
sys.modules["edropout._dropout"] = types.ModuleType("edropout._dropout")
vars(sys.modules["edropout._dropout"]).update(Dropout=_StoredArm)
