"""What `replace_dropouts` was asked to do, as a value that Linen and NNX read alike."""

import functools
import itertools
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from edropout._core._checks import check_fraction
from edropout._core._moments import group_by_layer
from edropout._core._numbers import is_traced
from edropout._core._sampling import find_scheme

EVOLUTIONAL_OPTIONS = ("feature_axes", "axis_name", "smoothing", "moments", "momentum")
_SERIALS = itertools.count()


class Swap:
    """The checked arguments of one swap.

    Attributes:
        settings: the attributes that it gives to a layer. It holds only what the caller named.
        moments: by the layer's path, if they were given so.
        met: whether it chose the layer, for each path that it was asked about.
    """

    def __init__(self, scheme: Any, layers: Any, rate: Any, options: Mapping[str, Any]) -> None:
        if unknown := options.keys() - EVOLUTIONAL_OPTIONS:
            raise TypeError(
                f"replace_dropouts has no keyword {min(unknown)!r}. It takes scheme, layers, rate, "
                f"{', '.join(EVOLUTIONAL_OPTIONS)}."
            )
        self.layers, self.settings = _check_filter(layers), dict(options)
        if callable(scheme) or scheme == "standard":
            self.settings = {"noise": scheme if callable(scheme) else None}
        elif scheme is not None:
            find_scheme(scheme)
            self.settings["scheme"] = scheme
        if rate is not None:
            self.settings["rate"] = rate
        for name in ("rate", "smoothing", "momentum"):
            if self.settings.get(name) is not None:
                self.settings[name] = check_fraction(name, self.settings[name])
        moments = self.settings.pop("moments", None)
        self.moments = group_by_layer(moments) if isinstance(moments, Mapping) else moments
        self.met: dict[str, bool] = {}
        self._identity = object()

    def chooses(self, path: tuple[Any, ...], layer: Any) -> bool:
        name = path_name(path)
        is_chosen = self.layers is None or any(
            _is_in(name, each) if isinstance(each, str)
            else isinstance(layer, each) if isinstance(each, type)
            else each(path, layer)
            for each in self.layers
        )  # fmt: skip
        self.met[name] = self.met.get(name, False) or is_chosen
        return is_chosen

    def changes(self, layer: Any, standard: type, evolutional: type) -> dict[str, Any]:
        """The attributes to give a chosen layer, beginning with its class."""
        keeps_scheme = self.settings.keys().isdisjoint({"scheme", "noise"})
        if keeps_scheme and (isinstance(layer, evolutional) or "is_swapped" in vars(layer)):
            return {"__class__": type(layer), **self.settings}
        kind = standard if "noise" in self.settings else evolutional
        return {"__class__": kind, "is_swapped": True, **self.settings}

    def warn_if_it_missed(self) -> None:
        names = [each for each in self.layers or () if isinstance(each, str)]
        unknown = [name for name in names if not any(_is_in(path, name) for path in self.met)]
        if not any(self.met.values()):
            missed = "replace_dropouts reached no layer, so nothing was replaced"
        elif unknown:
            missed = f"replace_dropouts reached no layer in {unknown}"
        else:
            return
        warnings.warn(
            f"{missed}. The Dropout layers that it found are {list(self.met)}. Subclasses and the "
            "dropout inside Flax's attention do not count.",
            stacklevel=3,
        )

    def recall_equal_swaps(self) -> None:
        """For code that is not traced again: its layers were met by an equal swap."""
        _, met = _record(self._key())
        met.update({path: met.get(path) or is_chosen for path, is_chosen in self.met.items()})
        self.met = met

    def _key(self) -> Hashable:
        def by_value(leaf: Any) -> Hashable:
            if isinstance(leaf, np.ndarray | jax.Array) and not is_traced(leaf):
                return leaf.shape, leaf.dtype, leaf.tobytes()
            return leaf if isinstance(leaf, Hashable) and not is_traced(leaf) else self._identity

        leaves, structure = jax.tree.flatten((self.layers, self.settings, self.moments))
        return structure, *map(by_value, leaves)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Swap) and self._key() == other._key()

    def __hash__(self) -> int:
        # `nn.jit` compares hashes alone. But -1 hashes as -2, and a function as a freed one may.
        return _record(self._key())[0]


@functools.lru_cache(maxsize=1024)
def _record(key: Hashable) -> tuple[int, dict[str, Any]]:
    return next(_SERIALS), {}


def _check_filter(layers: Any) -> tuple[Any, ...] | None:
    """Return the filters of which a layer must match one, or None for all layers."""
    if layers is None or layers is ... or layers is True:
        return None
    if isinstance(layers, list | tuple):
        parts = [_check_filter(each) for each in layers]
        return None if None in parts else sum(filter(None, parts), ())
    # Inside NNX's own filters a string is a tag, which no layer has, so `Not("a")` would be all.
    if hasattr(layers, "tag") or not (isinstance(layers, str) or callable(layers)):
        raise TypeError(
            f"layers cannot hold {layers!r}. It takes a name, a function (path, layer), or a list "
            "of those. Inside one of NNX's filters, write a name as nnx.PathContains(name)."
        )
    _check_filter(getattr(layers, "predicates", getattr(layers, "predicate", None)))
    return (layers,)


def _is_in(path: str, name: str) -> bool:
    return f"/{name}/" in f"/{path}/"


def path_name(path: Sequence[Any]) -> str:
    return "/".join(map(str, path))
