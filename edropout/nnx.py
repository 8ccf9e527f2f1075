"""Evolutional and standard dropout for Flax NNX."""

import functools
import sys
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import jax
import jax.extend.core
import jax.numpy as jnp
from flax import nnx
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
    find_scheme,
    is_traced,
    moments_of_call,
    name_by_path,
    path_name,
    pick_width,
)

__all__ = ["Dropout", "EvolutionalDropout", "layer_moments", "replace_dropouts", "set_rate"]

# Pickled models name the files that these classes were once in.
for _file in ("_layer", "_models", "_standard"):
    sys.modules[f"{__name__}.{_file}"] = sys.modules[__name__]

_KeySource = nnx.Rngs | nnx.RngStream | Array
_Model = TypeVar("_Model", bound=nnx.Module)
_SOWN = "sown_moments_"

# JAX 0.10 moved this function.
_current_trace = (
    getattr(jax.extend.core, "get_opaque_trace_state", None) or jax.core.get_opaque_trace_state
)

# The trace that a layer last ran in, and the moments that it began there with. As an attribute
# this would become part of the model's state.
_AT_START: weakref.WeakKeyDictionary[nnx.Module, tuple[Any, Array]] = weakref.WeakKeyDictionary()

# The layers that `layer_moments` saw called more than once in a pass.
_REPEATED: weakref.WeakSet[nnx.Module] = weakref.WeakSet()


class DropoutRate(nnx.Variable):
    """A rate that is part of the model's state, so that changing it recompiles nothing."""


class Dropout(nnx.Dropout):
    """A `flax.nnx.Dropout` that gives the same output for the same key, in less memory.

    It keeps one bit of each entry for the backward pass, where Flax's layer keeps a byte. On a CPU
    it is also faster. It takes Flax's arguments, and has the same state.

    Attributes:
        rate: the probability of zeroing an entry. It may be traced or an `nnx.Variable`. Assign a
            traced rate to a built layer as `layer.rate = nnx.data(rate)`, or use `set_rate`.
        broadcast_dims: axes that share one mask.
        deterministic: whether to return the input unchanged.
        rng_collection: the name of the stream of keys.
        rngs: where the keys come from, unless the call names a source.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> from flax import nnx
        >>> ours = edropout.nnx.Dropout(0.1, rngs=nnx.Rngs(0))
        >>> flaxs = nnx.Dropout(0.1, rngs=nnx.Rngs(0))
        >>> bool((ours(jnp.ones(100)) == flaxs(jnp.ones(100))).all())
        True
    """

    # A study's arm may put other noise in place of the mask.
    noise: Callable[..., Array] | None = None

    def __call__(
        self,
        inputs: Array,
        *,
        deterministic: bool | None = None,
        rngs: _KeySource | None = None,
        where: ArrayLike | None = None,
        moments: ArrayLike | None = None,
    ) -> Array:
        """Take the arguments of `EvolutionalDropout`'s call, and ignore `moments`."""
        if _is_deterministic(self, deterministic):
            return inputs
        next_key, rate = functools.partial(_next_key, self, rngs), _current_rate(self)
        return add_noise(self.noise, next_key, inputs, rate, self.broadcast_dims, where)


class EvolutionalDropout(nnx.Dropout):
    """A `flax.nnx.Dropout` that computes `x * m / (k p)`, with `p_i ∝ sqrt(mean(x_i^2))`.

    It takes Flax's arguments, and those of `edropout.evolutional_dropout`. Without stored moments
    its only state is the key stream that Flax's layer has too.

    Args:
        rate: a number, or an `nnx.Variable` that can change without recompiling; see `set_rate`.
        broadcast_dims: axes that share one mask.
        deterministic: whether to return the input unchanged.
        rng_collection: the name of the stream of keys.
        rngs: where the keys come from, unless the call names a source.
        scheme: "multinomial" (the paper's), "odds" or "bernoulli". The default is the paper's,
            but a rate below 0.25 needs it named.
        feature_axes: the axes that are sampled over.
        axis_name: a mapped axis to pool the moments over.
        smoothing: the share of the probability that is spread evenly.
        moments: second moments to use instead of each batch's, stored as an `nnx.BatchStat`.
        momentum: update `moments` as a running average after each training call. Within one
            transform, such as `nnx.jit`, every call draws from the moments that it began with.
            Elsewhere each call counts as a new pass, so a layer that is called twice in one pass
            should have fixed moments. An update restores moments of half precision to float32.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> from flax import nnx
        >>> layer = edropout.nnx.EvolutionalDropout(0.5, rngs=nnx.Rngs(0))
        >>> layer(jnp.ones((8, 16))).shape
        (8, 16)
    """

    # What a swapped layer has until a swap names it.
    scheme: SchemeName | None = None
    feature_axes: Axes = -1
    axis_name: Hashable | None = None
    smoothing: float = 0.0
    moments: Any = None
    momentum: float | None = None

    def __init__(
        self,
        rate: float | nnx.Variable,
        *,
        broadcast_dims: Sequence[int] = (),
        deterministic: bool | None = False,
        rng_collection: str = "dropout",
        rngs: nnx.Rngs | nnx.RngStream | None = None,
        scheme: SchemeName | None = None,
        feature_axes: Axes = -1,
        axis_name: Hashable | None = None,
        smoothing: float = 0.0,
        moments: ArrayLike | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(
            rate,  # type: ignore[arg-type]
            broadcast_dims=broadcast_dims,
            deterministic=deterministic,
            rng_collection=rng_collection,
            rngs=rngs,
        )
        self.scheme = scheme
        self.feature_axes = feature_axes
        self.axis_name = axis_name
        self.smoothing = smoothing
        check_rate(_current_rate(self), self.scheme)
        if moments is not None:
            self.moments = _as_variables(check_stored_moments(moments))
        if momentum is not None:
            if moments is None:
                raise ValueError(
                    "momentum needs moments to start from, since an NNX layer makes its state "
                    "when it is built. For equal ones, pass moments=jnp.ones(features)."
                )
            self.momentum = float(check_fraction("momentum", momentum))

    def __call__(
        self,
        inputs: Array,
        *,
        deterministic: bool | None = None,
        rngs: _KeySource | None = None,
        where: ArrayLike | None = None,
        moments: ArrayLike | None = None,
    ) -> Array:
        """Apply a fresh mask, or nothing if `deterministic`.

        Args:
            inputs: a batch.
            deterministic: whether to return it unchanged.
            rngs: a source of keys to use instead of the layer's own.
            where: booleans with the rank of `inputs`. False entries are ignored and pass unchanged.
            moments: second moments to use for this call.
        """
        if _is_deterministic(self, deterministic):
            return inputs
        rate = check_rate(_current_rate(self), self.scheme)  # before any state changes
        stored = self._stored_moments(inputs, where)
        given = {"moments": stored if moments is None else moments, "where": where}
        next_key = functools.partial(_next_key, self, rngs)
        return apply_layer(self, next_key, inputs, rate, self.axis_name, **given)

    def _stored_moments(self, inputs: Array, where: ArrayLike | None) -> Array | None:
        """Return the stored moments to draw from, if any, and advance a running average."""
        if self.moments is None or (shape := feature_shape(inputs, self.feature_axes)) is None:
            return None
        variable = pick_width(self.moments, shape)
        before = variable[...]
        if self.momentum is None:
            return before
        updated = advance_moments(self, before, inputs, where)
        if before.dtype != updated.dtype:
            # The model was cast to half precision, which would round each small update away.
            variable.update_from_state(jax.tree.map(lambda _: updated, variable))
        variable[...] = updated
        if not (is_traced(before) or is_traced(inputs)):
            return before
        trace = _current_trace(convention="nnx")
        if self not in _AT_START or _AT_START[self][0] != trace:
            _AT_START[self] = trace, before
        return _AT_START[self][1]


# Other subclasses of Flax's layer do something of their own, such as dropping whole paths.
REPLACEABLE = (nnx.Dropout, Dropout, EvolutionalDropout)


def _as_variables(stored: Stored) -> Any:
    """Wrap checked moments as the value of a layer's `moments`."""
    return nnx.data(jax.tree.map(lambda moments: nnx.BatchStat(jnp.array(moments)), stored))


def _is_deterministic(layer: nnx.Dropout, given: bool | None) -> bool:
    deterministic = layer.deterministic if given is None else given
    if deterministic is None:
        raise ValueError(
            f"No `deterministic` argument was provided to {type(layer).__name__}. Pass it to the "
            "constructor or the call, or use model.train(), model.eval() or nnx.view."
        )
    return deterministic


def _current_rate(layer: nnx.Dropout) -> Scalar:
    rate: Any = layer.rate
    if isinstance(rate, nnx.Variable):
        (rate,) = jax.tree.leaves(rate)
        if isinstance(rate, Array):  # it may have been cast with the model
            return rate.astype(float)
    return float(rate) if isinstance(rate, bool) else rate


def _next_key(layer: nnx.Dropout, given: _KeySource | None) -> Array:
    source = layer.rngs if given is None else given
    if source is None:
        raise ValueError(
            "`deterministic` is False, but no `rngs` argument was provided to "
            f"{type(layer).__name__}. Pass rngs=nnx.Rngs(seed) to the constructor or the call."
        )
    if isinstance(source, nnx.Rngs):
        return source[layer.rng_collection]()
    if isinstance(source, nnx.RngStream):
        return source()
    if isinstance(source, Array):
        return source
    raise TypeError(f"rngs must be a Rngs, RngStream or jax.Array, but got {type(source)}.")


def replace_dropouts(
    model: _Model,
    *,
    scheme: SchemeName | Literal["standard"] | Callable[..., Array] | None = None,
    layers: nnx.filterlib.Filter = ...,
    rate: Scalar | None = None,
    **options: Any,
) -> _Model:
    """Turn each `nnx.Dropout` of a built model into one of ours, in place.

    Each layer keeps its keys, its mode, and every setting that you do not name. Attention weights
    get equal probabilities. Other subclasses of `nnx.Dropout` are left alone.

    Args:
        model: a built NNX model.
        scheme: as for `edropout.linen.replace_dropouts`.
        layers: as for `edropout.linen.replace_dropouts`.
        rate: one rate in place of each layer's own. A traced one is set as by `set_rate`.
        **options: `feature_axes`, `axis_name`, `smoothing`, `moments` and `momentum`, for
            `EvolutionalDropout`. `moments` is the result of `layer_moments(model, ...)`.
            `momentum=None` fixes them. A number is refused for a layer that was seen called twice.

    Returns:
        The same model.

    Examples:
        >>> import edropout
        >>> from flax import nnx
        >>> model = nnx.Sequential(nnx.Dropout(0.1, rngs=nnx.Rngs(0)))
        >>> layer = edropout.nnx.replace_dropouts(model, scheme="odds").layers[0]
        >>> type(layer).__name__, layer.rate
        ('EvolutionalDropout', 0.1)
    """
    if not isinstance(model, nnx.Module):
        raise TypeError(
            f"Expected a built NNX model, got {type(model).__name__}. For a Linen module, call "
            "edropout.linen.replace_dropouts."
        )
    swap = Swap(scheme, layers, rate, options)
    chosen = {
        path_name(path): node
        for path, node in nnx.iter_graph(model)
        if type(node) in REPLACEABLE and swap.chooses(path, node)
    }
    changes = {path: swap.changes(chosen[path], Dropout, EvolutionalDropout) for path in chosen}
    weighing = {p: chosen[p] for p in chosen if changes[p]["__class__"] is EvolutionalDropout}
    stored = _checked_moments(swap, model, weighing)
    for layer in weighing.values():
        if swap.settings.get("scheme", getattr(layer, "scheme", None)) is None:
            check_rate(_current_rate(layer) if rate is None else rate, None)
    swap.warn_if_it_missed()
    for path, layer in chosen.items():
        # Changing the class keeps every reference to a shared layer valid.
        object.__setattr__(layer, "__class__", changes[path].pop("__class__"))
        if is_traced(rate):
            _set_variable_rate(layer, changes[path].pop("rate"))
        elif rate is not None:
            del layer.rate  # it may be a variable, which a number cannot overwrite
        for name, value in changes[path].items():
            setattr(layer, name, value)
        if path in stored:
            layer.moments = _as_variables(stored[path])
    return model


def _checked_moments(swap: Swap, model: nnx.Module, layers: dict[str, Any]) -> dict[str, Stored]:
    """Return the moments to store, if they fit the model and can run as the swap asks."""
    stored, paths = {} if swap.moments is None else swap.moments, list(_dropouts(model))
    if not isinstance(stored, Mapping):
        raise TypeError("moments must go by the layer's path. Pass the result of layer_moments.")
    if unknown := [path for path in stored if path not in paths]:
        raise ValueError(
            f"moments names {unknown}, but the dropout layers are {paths}. "
            "Pass the result of layer_moments for this same model."
        )
    held = {path: stored.get(path, getattr(layers[path], "moments", None)) for path in layers}
    missing = [path for path in layers if held[path] is None]
    if swap.settings.get("momentum") is not None:
        if missing and len(missing) == len(layers):
            raise ValueError(
                "momentum needs moments to start from. Pass moments=layer_moments(model, x)."
            )
        if twice := [p for p in layers if layers[p] in _REPEATED or isinstance(held[p], Mapping)]:
            raise ValueError(
                f"The layers {twice} are called more than once in a pass, so a later call's mask "
                "could see an earlier one's update. Leave out momentum to use fixed moments, or "
                "give each call its own layer."
            )
    if missing and swap.moments is not None:
        warnings.warn(
            f"moments has no entry for {missing}, so those layers use each batch's own. "
            "Call layer_moments with arguments that reach them.",
            stacklevel=3,
        )
    return {path: stored[path] for path in layers if path in stored}


def set_rate(model: nnx.Module, rate: Scalar) -> None:
    """Set the rate of each edropout layer of a model, in place, without recompiling.

    The first call turns the rates into variables, which join the model's state: make it before
    you compile or restore a checkpoint. It works inside `nnx.jit` too. The "multinomial" scheme,
    whose rate fixes the shape of the program, is refused.

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> from flax import nnx
        >>> layer = edropout.nnx.EvolutionalDropout(0.1, scheme="odds", rngs=nnx.Rngs(0))
        >>> edropout.nnx.set_rate(layer, 1.0)
        >>> layer(jnp.ones(3))
        Array([0., 0., 0.], dtype=float32)
    """
    rate = check_fraction("rate", rate)
    ours = Dropout | EvolutionalDropout
    layers = [layer for layer in _dropouts(model).values() if isinstance(layer, ours)]
    if not layers:
        raise ValueError(
            "The model has no EvolutionalDropout or edropout.nnx.Dropout. "
            "Call replace_dropouts first."
        )
    for layer in layers:
        if not isinstance(layer, EvolutionalDropout):
            continue
        if find_scheme(scheme := layer.scheme or "multinomial").counts_draws:
            raise ValueError(
                f"With scheme={scheme!r} the rate fixes the number of draws, so changing it "
                "would recompile. Use scheme='odds'."
            )
    for layer in layers:
        _set_variable_rate(layer, rate)


def _set_variable_rate(layer: Any, rate: Scalar) -> None:
    if isinstance(layer.rate, nnx.Variable):
        filled = jax.tree.map(lambda old: jnp.full(jnp.shape(old), rate, float), layer.rate)
        layer.rate.update_from_state(filled)
    else:
        # Layers stacked for nnx.scan need a rate each, as they have a key each.
        stack = () if layer.rngs is None else layer.rngs.count.shape
        layer.rate = nnx.data(DropoutRate(jnp.full(stack, rate, float)))


def layer_moments(model: nnx.Module, *args: Any, **kwargs: Any) -> dict[str, Array]:
    """Run a copy of a model, and return the moments `mean(x_i^2)` at each dropout layer.

    It finds Flax's layers as well as ours, so it can be asked before any swap. A layer that is
    called several times gives the mean over its calls; one under `nnx.scan`, a row for each step.

    Args:
        model: a built NNX model.
        *args: passed on to the model's call.
        **kwargs: passed on to the model's call.

    Returns:
        The moments of each layer's input, by the layer's path. One used at several widths has an
        entry for each, such as "block/drop:64".

    Examples:
        >>> import edropout, jax.numpy as jnp
        >>> from flax import nnx
        >>> model = nnx.Sequential(nnx.relu, nnx.Dropout(0.5, deterministic=True))
        >>> edropout.nnx.layer_moments(model, jnp.array([[3.0, -1.0]]))
        {'layers/1': Array([9., 0.], dtype=float32)}
    """
    return moments_during(model, lambda copy: copy(*args, **kwargs))


def moments_during(model: nnx.Module, run: Callable[[Any], object]) -> dict[str, Array]:
    """`layer_moments`, for any use of the model. `run` is given the copy."""
    copy = nnx.clone(model)
    for layer in _dropouts(copy).values():
        intercept_calls(layer, _sow_moments)
    run(copy)
    originals = _dropouts(model)
    calls = {
        (path, name.removeprefix(_SOWN)): list(sown)
        for path, layer in _dropouts(copy).items()
        for name, sown in vars(layer).items()
        if name.startswith(_SOWN)
    }
    _REPEATED.difference_update(originals.values())
    _REPEATED.update(originals[path] for (path, _), seen in calls.items() if len(seen) > 1)
    return name_by_path(calls)


def _sow_moments(call: Callable[..., Any], layer: Any, args: Any, kwargs: Any) -> Any:
    for width, moments in moments_of_call(layer, args, kwargs).items():
        # By hand: newer Flax sows only under nnx.capture, which older Flax lacks.
        name = _SOWN + width
        setattr(layer, name, nnx.Intermediate((*getattr(layer, name, ()), moments)))
    return call(*args, **kwargs)


def intercept_calls(module: Any, interceptor: Callable[..., Any]) -> None:
    """From now on, calling the module calls `interceptor(call, module, args, kwargs)`."""
    base = type(module)

    @functools.wraps(base.__call__)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return interceptor(functools.partial(base.__call__, self), self, args, kwargs)

    object.__setattr__(module, "__class__", type(base.__name__, (base,), {"__call__": call}))


def _dropouts(model: nnx.Module) -> dict[str, Any]:
    nodes = nnx.iter_graph(model)
    return {path_name(path): node for path, node in nodes if isinstance(node, nnx.Dropout)}
