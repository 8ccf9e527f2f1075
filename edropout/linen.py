"""Evolutional and standard dropout for Flax Linen."""

import contextlib
import contextvars
import copy
import dataclasses
import functools
import inspect
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any, Literal, NamedTuple, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from flax.core import Scope, unfreeze
from jax import Array
from jax.typing import ArrayLike

from edropout._core import (
    Axes,
    Scalar,
    SchemeName,
    Stored,
    Swap,
    add_noise,
    advance_moments,
    apply_layer,
    check_fraction,
    check_rate,
    check_stored_moments,
    feature_shape,
    group_by_layer,
    moments_of_call,
    name_by_path,
    path_name,
    pick_width,
    width_label,
)

__all__ = ["Dropout", "EvolutionalDropout", "layer_moments", "replace_dropouts", "store_moments"]

_Module = TypeVar("_Module", bound=nn.Module)
_STATS, _MOMENTS = "batch_stats", "moments"
_SOWN, _THIS_PASS = "dropout_moments:", "edropout_this_pass"
# The names that Linen gives to a layer without one.
_STANDARD_NAME = re.compile(r"Dropout_\d+")
_TRANSFORMED_STANDARD_NAME = re.compile(r"(Checkpoint|Jit|Scan|Vmap)+Dropout_\d+")
_EVOLUTIONAL_NAME = re.compile(r"EvolutionalDropout_\d+")
_MEASURE_AGAIN = (
    "Call layer_moments on the model after the swap, or give each layer the same name= in both."
)


class Dropout(nn.Dropout):
    """A `flax.linen.Dropout` that gives the same output for the same key, in less memory.

    It keeps one bit of each entry for the backward pass, where Flax's layer keeps a byte. On a CPU
    it is also faster. It gets the same automatic name as Flax's, so a model gives it the same keys.

    Attributes:
        rate: the probability of zeroing an entry. It may be traced.
        broadcast_dims: axes that share one mask.
        deterministic: whether to return the input unchanged.
        rng_collection: the name of the stream of keys.

    Examples:
        >>> import edropout, flax.linen as nn, jax, jax.numpy as jnp
        >>> x, rngs = jnp.ones(100), {"dropout": jax.random.key(0)}
        >>> ours = edropout.linen.Dropout(0.1, deterministic=False).apply({}, x, rngs=rngs)
        >>> bool((ours == nn.Dropout(0.1, deterministic=False).apply({}, x, rngs=rngs)).all())
        True
    """

    # A study's arm may put other noise in place of the mask.
    noise: Callable[..., Array] | None = dataclasses.field(default=None, kw_only=True)

    @nn.compact
    def __call__(
        self,
        inputs: Array,
        deterministic: bool | None = None,
        rng: Array | None = None,
        *,
        where: ArrayLike | None = None,
        moments: ArrayLike | None = None,
    ) -> Array:
        """Take the arguments of `EvolutionalDropout`'s call, and ignore `moments`."""
        if nn.merge_param("deterministic", self.deterministic, deterministic):
            return inputs
        next_key, rate = functools.partial(_next_key, self, rng), _rate_of(self)
        return add_noise(self.noise, next_key, inputs, rate, self.broadcast_dims, where)


class EvolutionalDropout(nn.Dropout):
    """A `flax.linen.Dropout` that computes `x * m / (k p)`, with `p_i ∝ sqrt(mean(x_i^2))`.

    It takes Flax's arguments, which are the first four below. The rest are keywords. Without
    `momentum` it creates no variables.

    Attributes:
        rate: the dropout rate. `edropout.evolutional_dropout` says what it means for each scheme.
        broadcast_dims: axes that share one mask.
        deterministic: whether to return the input unchanged.
        rng_collection: the name of the stream of keys.
        scheme: "multinomial" (the paper's), "odds" or "bernoulli". The default is the paper's,
            but a rate below 0.25 needs it named.
        feature_axes: the axes that are sampled over; by default the last.
        axis_name: a mapped axis to pool the moments over. It is ignored during `init`.
        smoothing: the share of the probability that is spread evenly; by default 0.
        moments: fixed second moments to use instead of each batch's. Those that `store_moments`
            puts in the variables come first.
        momentum: keep a running average in "batch_stats", from `moments` or else from ones. As
            for a batch norm, training needs that collection to be mutable. Every call of one
            `apply` draws from the moments that the `apply` began with.

    Examples:
        >>> import edropout, jax, jax.numpy as jnp
        >>> layer = edropout.linen.EvolutionalDropout(0.5, deterministic=False)
        >>> layer.apply({}, jnp.ones((8, 16)), rngs={"dropout": jax.random.key(0)}).shape
        (8, 16)
    """

    scheme: SchemeName | None = dataclasses.field(default=None, kw_only=True)
    feature_axes: Axes = dataclasses.field(default=-1, kw_only=True)
    axis_name: Hashable | None = dataclasses.field(default=None, kw_only=True)
    smoothing: float = dataclasses.field(default=0.0, kw_only=True)
    moments: ArrayLike | None = dataclasses.field(default=None, kw_only=True)
    momentum: float | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.scheme is None and isinstance(self.rate, float):
            check_rate(self.rate, None)  # here, where the line that must name a scheme is
        super().__post_init__()

    @nn.compact
    def __call__(
        self,
        inputs: Array,
        deterministic: bool | None = None,
        rng: Array | None = None,
        *,
        where: ArrayLike | None = None,
        moments: ArrayLike | None = None,
    ) -> Array:
        """Apply a fresh mask, or nothing if `deterministic`.

        Args:
            inputs: a batch.
            deterministic: whether to return it unchanged.
            rng: a key to use instead of one from the stream.
            where: booleans with the rank of `inputs`. False entries are ignored and pass unchanged.
            moments: second moments to use for this call.
        """
        deterministic = nn.merge_param("deterministic", self.deterministic, deterministic)
        if deterministic and (self.momentum is None or not self.is_initializing()):
            return inputs
        if moments is None and self.moments is None and not self.has_variable(_STATS, _MOMENTS):
            self._refuse_moments_from_before_the_swap()
        stored = self._stored_moments(inputs, where)
        if deterministic:
            return inputs
        moments = stored if moments is None else moments
        axis_name = None if self.is_initializing() else self.axis_name
        next_key, rate = functools.partial(_next_key, self, rng), _rate_of(self)
        return apply_layer(self, next_key, inputs, rate, axis_name, moments=moments, where=where)

    @nn.nowrap
    def _refuse_moments_from_before_the_swap(self) -> None:
        """A swap renumbers the layers, so nothing tells which of those moments were ours."""
        # A layer without an automatic name has not been renamed.
        automatic = re.fullmatch(rf"{type(self).__name__}_\d+", self.name or "")
        if not (automatic and isinstance(self.parent, nn.Module)):
            return
        siblings = self.parent.variables.get(_STATS, {})
        if stale := _holding_moments(siblings, _STANDARD_NAME):
            raise ValueError(
                f"{'/'.join(self.path)} has no stored moments, but there are some under {stale}, "
                f"the names of standard dropout layers. {_MEASURE_AGAIN}"
            )

    @nn.nowrap
    def _stored_moments(self, inputs: Array, where: ArrayLike | None) -> Any:
        """Return the stored moments to draw from, if any, and advance a running average."""
        if self.momentum is None:
            stored = self.get_variable(_STATS, _MOMENTS, self.moments)
            shape = None if stored is None else feature_shape(inputs, self.feature_axes)
            return None if shape is None else pick_width(stored, shape)
        check_fraction("momentum", self.momentum)
        if (shape := feature_shape(inputs, self.feature_axes)) is None:
            return None
        start = self._moments_at_start()
        before = jnp.ones(shape) if start is None else pick_width(start, shape)
        if not self.is_mutable_collection(_STATS):
            raise ValueError(
                f"The running moments of {'/'.join(self.path) or 'the layer'} cannot be updated. "
                "Pass mutable='batch_stats' to apply, or leave out momentum to keep them fixed."
            )
        now = self.get_variable(_STATS, _MOMENTS, {} if start is None else start)
        widths = dict(now) if isinstance(now, Mapping) else {width_label(now.shape): now}
        running = widths.get(width_label(shape), before)
        if not self.is_initializing():
            running = advance_moments(self, running, inputs, where)
        widths[width_label(shape)] = running
        self.put_variable(_STATS, _MOMENTS, widths if len(widths) > 1 else running)
        return before

    @nn.nowrap
    def _moments_at_start(self) -> Stored | None:
        # Each `apply` binds a fresh copy of the layer, so this attribute lasts for one pass.
        if _MOMENTS in (kept := vars(self).setdefault(_THIS_PASS, {})):
            return kept[_MOMENTS]
        if self.is_initializing() and not self.is_mutable_collection(_STATS):
            raise ValueError(
                f"The running moments of {'/'.join(self.path)} cannot be stored. Under nn.scan or "
                "nn.vmap, add 'batch_stats': 0 to that transform's variable_axes."
            )
        if self.is_initializing() and self.has_variable(_STATS, _MOMENTS):
            raise ValueError(
                f"{'/'.join(self.path)} is called again through a transform such as nn.remat, so "
                "its mask would see the first call's update. Give each call its own layer, or "
                "leave out momentum and use fixed moments."
            )
        given = None if self.moments is None else check_stored_moments(self.moments)
        start = self.get_variable(_STATS, _MOMENTS, given)
        # Flax updates a dictionary of variables in place.
        kept[_MOMENTS] = dict(start) if isinstance(start, Mapping) else start
        return kept[_MOMENTS]


# Other subclasses of Flax's layer do something of their own, such as dropping whole paths.
_REPLACEABLE = (nn.Dropout, Dropout, EvolutionalDropout)


def _rate_of(layer: nn.Dropout) -> Scalar:
    return float(layer.rate) if isinstance(layer.rate, bool) else layer.rate


def _next_key(layer: nn.Dropout, given: Array | None) -> Array:
    return layer.make_rng(layer.rng_collection) if given is None else given


def replace_dropouts(
    module: _Module,
    *,
    scheme: SchemeName | Literal["standard"] | Callable[..., Array] | None = None,
    layers: Any = ...,
    rate: Scalar | None = None,
    **options: Any,
) -> _Module:
    """Return a module with the same variables, whose `nn.Dropout` layers act as ours.

    Each layer keeps its name, its keys, its mode, and every setting that you do not name.
    Attention weights get equal probabilities. Other subclasses of `nn.Dropout` are left alone.

    Args:
        module: a Linen module. It is not changed.
        scheme: that of `EvolutionalDropout`, or "standard" for `Dropout`, or a function
            `(key, x, rate)` that gives the noisy `x`. The last two ignore the options.
        layers: a name or path such as "encoder/block_0", an NNX filter `(path, layer)`, or a list
            of those. If it matches nothing, a warning lists the paths.
        rate: one rate in place of each layer's own. It may be traced.
        **options: `feature_axes`, `axis_name`, `smoothing`, `moments` and `momentum`, for
            `EvolutionalDropout`. `moments` may be the result of `layer_moments(module, ...)`.

    Examples:
        >>> import edropout, flax.linen as nn, jax, jax.numpy as jnp
        >>> model = nn.Sequential([nn.relu, nn.Dropout(0.1, deterministic=False)])
        >>> light = edropout.linen.replace_dropouts(model, scheme="standard")
        >>> x, rngs = jnp.ones(100), {"dropout": jax.random.key(0)}
        >>> bool((light.apply({}, x, rngs=rngs) == model.apply({}, x, rngs=rngs)).all())
        True
    """
    if not isinstance(module, nn.Module):
        raise TypeError(
            f"Expected a Linen module, got {type(module).__name__}. For an NNX model, call "
            "edropout.nnx.replace_dropouts."
        )
    swapped = _with_swaps(module, ((Swap(scheme, layers, rate, options), ()),))
    return swapped.clone(parent=module.parent if module.scope is None else module.scope.rewound())


# Each swap, earliest first, and where the module that holds it lies in the one that was swapped.
_Swaps = tuple[tuple[Swap, tuple[str, ...]], ...]


class _InForce(NamedTuple):
    """A swap while a method runs, of the module that is bound at `bound_at`."""

    swap: Swap
    place: tuple[str, ...]
    bound_at: tuple[str, ...]

    def locate(self, path: tuple[str, ...]) -> tuple[str, ...]:
        """The path as the swapped module would have it on its own."""
        depth = len(self.bound_at)
        return self.place + (path[depth:] if path[:depth] == self.bound_at else path)


_IN_FORCE = contextvars.ContextVar[tuple[_InForce, ...]]("swaps", default=())
_MEASURING = Swap(None, (), None, {})  # it replaces nothing, and marks a pass of `layer_moments`


class _Swapped:
    """A module whose methods, and those of any part that it hands out, put its swaps in force.

    It shares its attributes with `unswapped`, so a part that others use too stays as it is.
    """

    __slots__ = ("dropout_swaps", "unswapped")
    dropout_swaps: _Swaps
    unswapped: nn.Module

    def __new__(cls, *args: Any, **fields: Any) -> Any:
        base = next(each for each in cls.__mro__ if not issubclass(each, _Swapped))
        swapped = _with_swaps(object.__new__(base), ())
        object.__setattr__(swapped, "__class__", cls)
        return swapped

    def __getattribute__(self, name: str) -> Any:
        value = object.__getattribute__(self, name)
        if name in object.__getattribute__(self, "__dict__") and _not_in_force(self):
            return _handed_out(self, name, value)
        return value

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Swapped) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.__reduce__())

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_swaps, (self.unswapped, self.dropout_swaps)


def _with_swaps(module: Any, later: _Swaps) -> Any:
    earlier = module.dropout_swaps if isinstance(module, _Swapped) else ()
    later = tuple(each for each in later if all(each[0] is not swap for swap, _ in earlier))
    if earlier and not later:
        return module
    module = _unswapped(module)
    swapped: Any = object.__new__(_swapped_class(module.__class__))
    object.__setattr__(swapped, "__dict__", vars(module))
    object.__setattr__(swapped, "unswapped", module)
    object.__setattr__(swapped, "dropout_swaps", earlier + later)
    return swapped


def _unswapped(module: Any) -> Any:
    return module.unswapped if isinstance(module, _Swapped) else module


@functools.lru_cache  # bounded, because a transform such as `nn.remat` makes a class at each call
def _swapped_class(base: Any) -> type:
    """It has the swaps as a field, which Flax copies. Its name keeps the automatic names."""
    names = {*dir(base)} - base.__dataclass_fields__.keys() - {"__init__", "__setattr__"}
    found = {name: inspect.getattr_static(base, name) for name in names}
    body = {name: _in_force(name, each) for name, each in found.items() if inspect.isfunction(each)}
    body |= {"__eq__": _Swapped.__eq__, "__hash__": _Swapped.__hash__}
    field: Any = dataclasses.field(kw_only=True, repr=False)
    fields = {"__annotations__": {"dropout_swaps": _Swaps}, "dropout_swaps": field}
    return type(base.__name__, (_Swapped, base), body | fields)


def _in_force(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    is_the_users = method is not getattr(nn.Module, name, None) and name != "__post_init__"

    @nn.nowrap
    @functools.wraps(method)
    def run(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A transformed class copies itself field by field, and would not know ours.
        plain = _unswapped(module)
        target = plain if is_the_users and plain.scope is not None else module
        _mark_scopes(plain)
        if not (swaps := _not_in_force(module)):
            return method(target, *args, **kwargs)
        met_before = [len(swap.met) for swap, _ in swaps]
        token = _IN_FORCE.set(_placed(module, swaps) + _IN_FORCE.get())
        try:
            with nn.intercept_methods(_replace_layer):
                result = method(target, *args, **kwargs)
        finally:
            _IN_FORCE.reset(token)
        could_draw = name.startswith("init") or (name == "apply" and "rngs" in kwargs)
        for (swap, place), before in zip(swaps, met_before, strict=True):
            is_news = could_draw or len(swap.met) > before
            if is_news and not place and swap is not _MEASURING and not _INTERCEPTORS.get():
                swap.warn_if_it_missed()
        return _handed_out(module, name, result)

    return run


def _not_in_force(module: Any) -> _Swaps:
    swaps = module.dropout_swaps if isinstance(module, _Swapped) else ()
    in_force = {id(each.swap) for each in _IN_FORCE.get()}
    return tuple(each for each in swaps if id(each[0]) not in in_force)


def _handed_out(owner: Any, name: str, value: Any) -> Any:
    """Give the owner's swaps to the modules in `value`, and to functions that may call them."""
    may_call = owner.unswapped.scope is not None and name not in owner.__dataclass_fields__
    kinds = (nn.Module, FunctionType, MethodType, functools.partial) if may_call else (nn.Module,)
    if not any(isinstance(leaf, kinds) for leaf in jax.tree.leaves(value)):
        return value

    def as_part(keys: Any, leaf: Any) -> Any:
        if not isinstance(leaf, kinds):
            return leaf
        if not isinstance(leaf, nn.Module):
            return MethodType(_in_force(name, lambda _, /, *a, **k: leaf(*a, **k)), owner)
        steps = [name, *(jax.tree_util.keystr((key,), simple=True) for key in keys)]
        path = ("_".join(steps),) if leaf.scope is None else leaf.path  # as Linen would name it
        placed = _placed(owner, owner.dropout_swaps)
        return _with_swaps(leaf, tuple((each.swap, each.locate(path)) for each in placed))

    return jax.tree.map_with_path(as_part, value)


def _placed(module: Any, swaps: _Swaps) -> tuple[_InForce, ...]:
    scope = module.unswapped.scope
    return tuple(_InForce(*each, () if scope is None else scope.path) for each in swaps)


def _replace_layer(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """The interceptor. It calls a changed copy of the layer, which has the same scope and keys."""
    layer = own = _unswapped(context.module)
    _mark_scopes(own)
    is_layer = isinstance(own, nn.Dropout) and context.method_name == "__call__"
    if not is_layer or "is_stand_in" in vars(own):
        return call(*args, **kwargs)
    for each in _IN_FORCE.get() if type(own) in _REPLACEABLE else ():
        if each.swap.chooses(path := each.locate(own.path), layer):
            vars(own).setdefault(_THIS_PASS, {})
            layer = _stand_in(layer, each.swap, path_name(path))
    if any(each.swap is _MEASURING for each in _IN_FORCE.get()):
        _sow_moments(layer, args, kwargs)
    return (call if layer is own else layer)(*args, **kwargs)


def _stand_in(layer: nn.Dropout, swap: Swap, path: str) -> nn.Dropout:
    changes = swap.changes(layer, Dropout, EvolutionalDropout) | {"is_stand_in": True}
    if isinstance(swap.moments, Mapping):
        if path not in swap.moments:
            raise ValueError(
                f"moments has entries for {list(swap.moments)}, but none for {path!r}. "
                "Pass the result of layer_moments for this same module."
            )
        changes["moments"] = swap.moments[path]
    elif swap.moments is not None:
        changes["moments"] = swap.moments
    stand_in = copy.copy(layer)
    for name, value in changes.items():
        object.__setattr__(stand_in, name, value)
    return stand_in


class _SwapsInForce:
    """A flag of a scope. `nn.jit` hashes those, and so reuses no trace made under other swaps."""

    def __init__(self, path: tuple[str, ...]) -> None:
        self.path = path

    def __hash__(self) -> int:
        keys = []
        for each in _IN_FORCE.get():
            each.swap.recall_equal_swaps()
            goes_by_path = each.swap.layers or isinstance(each.swap.moments, Mapping)
            keys.append((each.swap, each.locate(self.path) if goes_by_path else None))
        return hash(tuple(keys))


class _MarkedScope(Scope):
    def push(self, *args: Any, **kwargs: Any) -> Scope:
        return _marked(super().push(*args, **kwargs))


def _marked(scope: Scope) -> Scope:
    scope.__class__ = _MarkedScope
    scope.flags = scope.flags.copy({"edropout": _SwapsInForce(scope.path)})
    return scope


def _mark_scopes(module: Any) -> None:
    """Mark the module's scope, and those of the parts that were bound before it was marked."""
    if isinstance(module, nn.Module) and type(module.scope) is Scope:
        _marked(module.scope)
        for leaf in jax.tree.leaves(list(vars(module).values())):
            _mark_scopes(_unswapped(leaf))


_INTERCEPTORS = contextvars.ContextVar[tuple[Any, ...]]("interceptors", default=())
# Made on first use, because making it has every jitted function traced again.
_part_of_jits_key = functools.cache(jax.make_user_context)


@contextlib.contextmanager
def intercepting(interceptor: Callable[..., Any]) -> Iterator[None]:
    """`nn.intercept_methods`, which also reaches into a module that `nn.jit` has seen before.

    Whoever intercepts sees the layers, so within it a swap that reaches none gives no warning.
    """
    token = _INTERCEPTORS.set((*_INTERCEPTORS.get(), interceptor))
    try:
        with _part_of_jits_key()(_INTERCEPTORS.get()), nn.intercept_methods(interceptor):
            yield
    finally:
        _INTERCEPTORS.reset(token)


def store_moments(variables: Mapping[str, Any], moments: Mapping[str, ArrayLike]) -> dict[str, Any]:
    """Return a copy of `variables` with the result of `layer_moments` in "batch_stats".

    A layer with `momentum` goes on from there, and one without keeps them fixed. Under `nn.scan`,
    `variable_axes` must hold `"batch_stats": 0`, or the layers cannot see them.

    Moments are stored by the layer's name. `replace_dropouts` keeps the names, but editing a
    layer's class changes its automatic name. Moments from before such an edit are refused, here or
    when the layer is called.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> edropout.linen.store_moments({}, {"block/drop": jnp.ones(2)})
        {'batch_stats': {'block': {'drop': {'moments': Array([1., 1.], dtype=float32)}}}}
    """
    updated = unfreeze(dict(variables))
    layers = group_by_layer(moments)
    _check_they_will_be_found(updated.get(_STATS, {}), layers)
    for path, stored in layers.items():
        node = updated.setdefault(_STATS, {})
        for name in filter(None, path.split("/")):
            node = node.setdefault(name, {})
        node[_MOMENTS] = stored
    return updated


def _check_they_will_be_found(stats: Mapping[str, Any], layers: Mapping[str, Stored]) -> None:
    """Catch the moments from before a swap that the layer itself cannot notice."""
    for path in layers:
        *parents, name = path.split("/")
        if _TRANSFORMED_STANDARD_NAME.fullmatch(name):
            warnings.warn(
                f"{path} is a standard dropout layer, which reads no moments unless "
                f"replace_dropouts has swapped it. {_MEASURE_AGAIN}",
                stacklevel=3,
            )
        if not _STANDARD_NAME.fullmatch(name):
            continue
        siblings = functools.reduce(lambda node, parent: node.get(parent, {}), parents, stats)
        for ours in _holding_moments(siblings, _EVOLUTIONAL_NAME):
            if (missed := "/".join([*parents, ours])) not in layers:
                raise ValueError(
                    f"moments has an entry for {path} and none for {missed}, which would keep "
                    f"its old ones. {_MEASURE_AGAIN}"
                )


def _holding_moments(stats: Mapping[str, Any], names: re.Pattern[str]) -> list[str]:
    return [name for name in stats if names.fullmatch(name) and _MOMENTS in stats[name]]


def layer_moments(
    model: nn.Module, variables: Mapping[str, Any], *args: Any, **kwargs: Any
) -> dict[str, Array]:
    """Run a model, and return the moments `mean(x_i^2)` of the input of each dropout layer.

    It finds Flax's layers as well as ours, so it can be asked before any swap. A layer that is
    called several times gives the mean over its calls; one under `nn.scan`, a row for each step.

    Args:
        model: a Linen module.
        variables: all its variables, such as `{"params": ...}`, and not the parameters alone.
        *args: passed on to `model.apply`.
        **kwargs: passed on to `model.apply`.

    Returns:
        The moments by the layer's path. One used at several widths has an entry for each, such as
        "block/drop:64".

    Examples:
        >>> import edropout, flax.linen as nn, jax.numpy as jnp
        >>> model = nn.Sequential([nn.relu, nn.Dropout(0.5, deterministic=True)])
        >>> edropout.linen.layer_moments(model, {}, jnp.array([[3.0, -1.0]]))
        {'layers_1': Array([9., 0.], dtype=float32)}
    """
    kwargs["mutable"] = True
    _, state = _with_swaps(model, ((_MEASURING, ()),)).apply(variables, *args, **kwargs)
    sown = traverse_util.flatten_dict(state.get("intermediates", {}))
    return name_by_path(
        {
            ("/".join(path[:-1]), path[-1].removeprefix(_SOWN)): calls
            for path, calls in sown.items()
            if path[-1].startswith(_SOWN)
        }
    )


def _sow_moments(layer: nn.Dropout, args: Any, kwargs: Any) -> None:
    for width, moments in moments_of_call(layer, args, kwargs).items():
        if not layer.sow("intermediates", _SOWN + width, moments):
            raise ValueError(
                f"The moments of {'/'.join(layer.path)} cannot leave its nn.scan or nn.vmap. "
                "Add 'intermediates': 0 to that transform's variable_axes."
            )
