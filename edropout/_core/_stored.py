"""How the Flax modules name and look up stored moments. A layer may be used at several widths."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from edropout._core._checks import check_stored_moments

# One layer's moments: an array, or one for each `width_label`.
Stored = Array | Mapping[str, Array]


def width_label(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def pick_width(stored: Any, shape: tuple[int, ...]) -> Any:
    """Return a layer's moments for features of this shape."""
    if not isinstance(stored, Mapping):
        return stored
    if width_label(shape) not in stored:
        raise ValueError(
            f"The layer has moments for the widths {', '.join(stored)}, but the feature axes of x "
            f"have shape {shape}. Compute them with the same model and feature_axes."
        )
    return stored[width_label(shape)]


def name_by_path(calls: Mapping[tuple[str, str], Sequence[Array]]) -> dict[str, Array]:
    """Average the calls at each path and width, as "path", or "path:width" if it has several."""
    widths = Counter(path for path, _ in calls)
    return {
        path if widths[path] == 1 else f"{path}:{width}": jnp.stack(list(moments)).mean(0)
        for (path, width), moments in calls.items()
    }


def group_by_layer(named: Mapping[str, ArrayLike]) -> dict[str, Stored]:
    """Check what `name_by_path` gave, and gather each layer's widths."""
    if not isinstance(named, Mapping):
        raise TypeError(
            f"moments must map each layer's path to its moments, got {type(named).__name__}. "
            "Pass the result of layer_moments."
        )
    layers: dict[str, Any] = {}
    for name, moments in named.items():
        if match := re.fullmatch(r"(.*):([\dx]+)", name):
            layers.setdefault(match[1], {})[match[2]] = check_stored_moments(moments)
        else:
            layers[name] = check_stored_moments(moments)
    return layers
