"""Evolutional and standard dropout for Flax Linen."""

import contextlib
import dataclasses
import functools
import inspect
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Literal, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from flax.core import unfreeze
from jax import Array
from jax.typing import ArrayLike

from edropout._core import (
    Axes,
    Scalar,
    SchemeName,
    Stored,
    check_fraction,
    check_rate,
    check_stored_moments,
    evolutional_dropout,
    feature_shape,
    group_by_layer,
    name_by_path,
    output_without_draws,
    pick_width,
    second_moments,
    standard_dropout,
    update_moments,
    width_label,
)

__all__ = ["Dropout", "EvolutionalDropout", "layer_moments", "replace_dropouts", "store_moments"]

_Module = TypeVar("_Module", bound=nn.Module)
_STATS, _MOMENTS = "batch_stats", "moments"
_SOWN, _STAND_IN = "dropout_moments:", "edropout_stand_in"
# The names that Linen gives to a layer without one.
_STANDARD_NAME = re.compile(r"Dropout_\d+")
_TRANSFORMED_STANDARD_NAME = re.compile(r"(Checkpoint|Jit|Scan|Vmap)+Dropout_\d+")
_EVOLUTIONAL_NAME = re.compile(r"EvolutionalDropout_\d+")
_MEASURE_AGAIN = (
    "Call layer_moments on the model after the swap, or give each layer the same name= in both."
)
# It is part of the key of jit's cache, so that `nn.jit` reuses no trace from other interceptors.
_interceptors = jax.make_user_context()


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

    # A study's arm may put other noise in place of the mask: `(key, x, rate, where)` to noisy `x`.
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
        rate = float(self.rate) if isinstance(self.rate, bool) else self.rate
        if self.noise:
            noisy = self.noise(_next_key(self, rng), inputs, rate, where)
        elif (trivial := output_without_draws(inputs, check_fraction("rate", rate))) is not None:
            noisy = trivial
        else:
            noisy = standard_dropout(_next_key(self, rng), inputs, rate, self.broadcast_dims)
        return noisy if where is None else jnp.where(where, noisy, inputs)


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
        rate = check_rate(
            float(self.rate) if isinstance(self.rate, bool) else self.rate, self.scheme
        )
        if (trivial := output_without_draws(inputs, rate)) is not None:
            return trivial
        return evolutional_dropout(
            _next_key(self, rng),
            inputs,
            rate,
            moments=stored if moments is None else moments,
            scheme=self.scheme,
            feature_axes=self.feature_axes,
            broadcast_dims=self.broadcast_dims,
            where=where,
            axis_name=None if self.is_initializing() else self.axis_name,
            smoothing=self.smoothing,
        )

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
        momentum = check_fraction("momentum", self.momentum)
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
            running = update_moments(
                running,
                inputs,
                momentum,
                feature_axes=self.feature_axes,
                where=where,
                axis_name=self.axis_name,
            )
        widths[width_label(shape)] = running
        self.put_variable(_STATS, _MOMENTS, widths if len(widths) > 1 else running)
        return before

    @nn.nowrap
    def _moments_at_start(self) -> Stored | None:
        # Each `apply` binds a fresh copy of the layer, so this attribute lasts for one pass.
        if "_at_start" in vars(self):
            return vars(self)["_at_start"]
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
        vars(self)["_at_start"] = dict(start) if isinstance(start, Mapping) else start
        return vars(self)["_at_start"]


# Other subclasses of Flax's layer do something of their own, such as dropping whole paths.
_REPLACEABLE = (nn.Dropout, Dropout, EvolutionalDropout)
_FLAXS_FIELDS = ("rate", "broadcast_dims", "deterministic", "rng_collection")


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

    Each layer keeps its name, rate, keys and mode. Layers that are already ours take the new
    keywords. Other subclasses of `nn.Dropout` are left alone. The swap holds within `init`, `apply`
    and the module's own methods, so not for a submodule that you take out of it.

    Args:
        module: a Linen module. It is not changed.
        scheme: that of `EvolutionalDropout`, or "standard" for `Dropout`, with Flax's very outputs.
            A function `(key, x, rate, where)` gives its own noise.
        layers: an NNX filter of the layers to replace, such as `nnx.PathContains("encoder")`.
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
    kind: Any = Dropout
    if callable(scheme) or scheme == "standard":
        options["noise"] = scheme if callable(scheme) else None
    else:
        kind, options["scheme"] = EvolutionalDropout, scheme
        check_rate(0, scheme)  # so that an unknown scheme fails here
    kind(0, parent=None, **options)  # and so does an unknown keyword
    is_chosen, moments = (lambda path, layer: True), options.get("moments")
    if layers is not ...:
        from flax import nnx

        is_chosen = nnx.filterlib.to_predicate(layers)
    by_layer = group_by_layer(moments) if isinstance(moments, Mapping) else None

    def stand_in(layer: Any) -> nn.Dropout:
        """It shares the layer's scope, and so its keys and the path of its variables."""
        own = {name: vars(layer)[name] for name in _FLAXS_FIELDS}
        if rate is not None:
            own["rate"] = rate
        if by_layer is not None:
            if (path := "/".join(layer.path)) not in by_layer:
                raise ValueError(
                    f"moments has entries for {list(by_layer)}, but none for {path!r}. "
                    "Pass the result of layer_moments for this same module."
                )
            own["moments"] = by_layer[path]
        return kind(**options | own, parent=layer.scope, name=_STAND_IN)

    def swap(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        is_layer = _original_class(layer) in _REPLACEABLE and context.method_name == "__call__"
        if not (is_layer and layer.name != _STAND_IN and is_chosen(layer.path, layer)):
            return call(*args, **kwargs)
        # Kept, because it remembers the moments that the pass began with.
        if swap not in (stand_ins := vars(layer).setdefault(_STAND_IN, {})):
            stand_ins[swap] = stand_in(layer)
        return stand_ins[swap](*args, **kwargs)

    copy = module.clone(parent=module.parent if module.scope is None else module.scope)
    object.__setattr__(copy, "__class__", _intercepted_class(module, swap))
    return copy


def _intercepted_class(module: nn.Module, interceptor: Callable[..., Any]) -> type:
    """A subclass whose methods run under the interceptor. Its name keeps the automatic names."""
    base = type(module)

    def intercepted(method: Callable[..., Any]) -> Callable[..., Any]:
        @nn.nowrap
        @functools.wraps(method)
        def run(*args: Any, **kwargs: Any) -> Any:
            with intercepting(interceptor):
                return method(*args, **kwargs)

        return run

    fields = {field.name for field in dataclasses.fields(module)}
    names = {*dir(base)} - {*dir(nn.Module)} - fields | {"apply", "init_with_output"}
    found = {name: inspect.getattr_static(base, name) for name in names}
    methods = {name: intercepted(each) for name, each in found.items() if inspect.isfunction(each)}
    # Without its own hash, the subclass would be given one that ignores the base's.
    kept = {"__hash__": base.__hash__, "_replaces": _original_class(module)}
    return type(base.__name__, (base,), methods | kept)


def _original_class(module: nn.Module) -> type:
    """The swapped module may itself be a dropout layer."""
    return vars(type(module)).get("_replaces", type(module))


@contextlib.contextmanager
def intercepting(interceptor: Callable[..., Any]) -> Iterator[None]:
    """`nn.intercept_methods`, which also reaches into a module that `nn.jit` has seen before."""
    with _interceptors((_interceptors.value, interceptor)), nn.intercept_methods(interceptor):
        yield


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
    copy = unfreeze(dict(variables))
    layers = group_by_layer(moments)
    _check_they_will_be_found(copy.get(_STATS, {}), layers)
    for path, stored in layers.items():
        node = copy.setdefault(_STATS, {})
        for name in filter(None, path.split("/")):
            node = node.setdefault(name, {})
        node[_MOMENTS] = stored
    return copy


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
    with intercepting(_sow_moments):
        _, state = model.apply(variables, *args, **kwargs)
    sown = traverse_util.flatten_dict(state.get("intermediates", {}))
    return name_by_path(
        {
            ("/".join(path[:-1]), path[-1].removeprefix(_SOWN)): calls
            for path, calls in sown.items()
            if path[-1].startswith(_SOWN)
        }
    )


def _sow_moments(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    layer = context.module
    if not isinstance(layer, nn.Dropout) or context.method_name != "__call__":
        return call(*args, **kwargs)
    inputs, axes = args[0] if args else kwargs["inputs"], getattr(layer, "feature_axes", -1)
    if (shape := feature_shape(inputs, axes)) is not None:
        moments = second_moments(inputs, feature_axes=axes, where=kwargs.get("where"))
        if not layer.sow("intermediates", _SOWN + width_label(shape), moments):
            raise ValueError(
                f"The moments of {'/'.join(layer.path)} cannot leave its nn.scan or nn.vmap. "
                "Add 'intermediates': 0 to that transform's variable_axes."
            )
    return call(*args, **kwargs)
