"""The evolutional and standard dropout layers, as pure functions."""

import functools
import inspect
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from edropout._core import _checks
from edropout._core._masking import keep_where, reweigh
from edropout._core._moments import normalize, root_mean_squares, square_roots
from edropout._core._numbers import (
    Axes,
    Scalar,
    computed_once,
    is_traced,
    nan_unless,
    widen,
    with_automatic_sharding,
)
from edropout._core._sampling import (
    DEFAULT_SCHEME,
    SCHEMES,
    SchemeName,
    check_rate,
    check_size_is_known,
    draw_independently,
)
from edropout._core._threefry import sample_quickly


def evolutional_dropout(
    key: Array,
    x: ArrayLike,
    rate: Scalar = 0.5,
    *,
    moments: ArrayLike | None = None,
    scheme: SchemeName | None = None,
    feature_axes: Axes = -1,
    broadcast_dims: Axes = (),
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    smoothing: Scalar = 0.0,
) -> Array:
    """Drop features of `x`, favouring those with a large second moment in this batch.

    `y = x * m / (k p)`, with `p_i ∝ sqrt(mean(x_i^2))` and, for each example,
    `m ~ Multinomial(k; p)`. So `E[y] = x`. A feature with probability 0 passes unchanged.

    Args:
        key: a JAX random key.
        x: a floating-point or complex batch. A scalar gets standard dropout.
        rate: 0 returns `x` and 1 zeros. Between them "multinomial" makes
            `k = max(1, round((1 - rate) d))` draws, which zeroes more than `rate` of the features;
            "odds" drops a feature of average size at this rate, and is the one for low rates;
            "bernoulli" keeps `(1 - rate) d` features on average, so it drops nothing once
            `rate` of them are silent. The last two take a traced rate.
        moments: second moments to use instead of the batch's, shaped as the feature axes.
        scheme: "multinomial" (the paper's), "odds" or "bernoulli"; see `sample_counts`.
            It must be named for a rate between 0 and 0.25. Otherwise the default is the paper's.
        feature_axes: the axes that are sampled over. Every other axis counts examples.
        broadcast_dims: axes that share one mask. If they cover the feature axes, there is nothing
            to weigh and this is standard dropout.
        where: booleans with the rank of `x`. False entries are ignored and pass unchanged.
        axis_name: a mapped axis to pool the moments over. Each device still needs its own key.
        smoothing: the share of the probability that is spread evenly.

    Returns:
        An array with the shape and dtype of `x`.

    Examples:
        >>> import edropout, jax, jax.numpy as jnp
        >>> x = jnp.ones((2, 4))
        >>> y = edropout.evolutional_dropout(jax.random.key(0), x, rate=0.5)
        >>> y.sum(axis=1).round(3).tolist()  # two draws, each of weight 2
        [4.0, 4.0]
    """
    key = _checks.check_key(key)
    x = _checks.check_floating(x)
    rate = check_rate(rate, scheme)
    scheme = scheme or DEFAULT_SCHEME
    smoothing = _checks.check_fraction("smoothing", smoothing)
    shared = _checks.check_axes("broadcast_dims", broadcast_dims, x.shape)
    features = _weighed_axes(x, feature_axes, shared)
    where = _checks.check_where(where, x.shape)
    feature_shape = _checks.feature_shape(x, feature_axes)
    if moments is not None:
        moments = _checks.check_magnitudes("moments", moments)
        _checks.check_moments_fit(moments, feature_shape or ())

    if (trivial := output_without_draws(x, rate)) is not None:
        return trivial
    draws = None
    if SCHEMES[scheme].counts_draws and features:
        size = math.prod(x.shape[axis] for axis in features)
        check_size_is_known(size, scheme)
        draws = SCHEMES[scheme].k_for_rate(rate, size)
    plan = _Plan(scheme, features, shared, draws, _checks.check_axis_name(axis_name))
    with jax.named_scope("evolutional_dropout"):
        return _compiled_dropout(plan, key, x, rate, 1 - rate, moments, where, smoothing)


def _weighed_axes(x: Array, feature_axes: Axes, shared: tuple[int, ...]) -> tuple[int, ...]:
    """The feature axes, or none where there is nothing to weigh."""
    if _checks.feature_shape(x, feature_axes) is None:
        return ()
    features = _checks.check_axes("feature_axes", feature_axes, x.shape)
    if features and set(features) <= set(shared):
        return ()
    if set(features) & set(shared):
        raise ValueError(
            f"broadcast_dims={shared} covers only some of feature_axes={feature_axes}. "
            "Take the shared axes out of feature_axes."
        )
    return _checks.check_feature_axes(feature_axes, x.shape)


def output_without_draws(x: Array, rate: Scalar) -> Array | None:
    """The output at rates 0 and 1, which need no key; otherwise None."""
    if is_traced(rate) or 0 < rate < 1:
        return None
    return x if rate == 0 else jnp.zeros_like(x)


class _Plan(NamedTuple):
    """What is fixed at compile time. No `features` is standard dropout."""

    scheme: SchemeName
    features: tuple[int, ...]
    shared: tuple[int, ...]
    draws: Scalar | None
    axis_name: Hashable | None


@functools.partial(jax.jit, static_argnames="plan")
def _compiled_dropout(plan: _Plan, key: Array, x: Array, *settings: Array | None) -> Array:
    dropout = functools.partial(_dropout, plan)
    return with_automatic_sharding(dropout, key, x, *lax.stop_gradient(settings), like=x)


def _dropout(
    plan: _Plan,
    key: Array,
    x: Array,
    rate: Array,
    keep: Array,
    moments: Array | None,
    where: Array | None,
    smoothing: Array,
) -> Array:
    dtype = jnp.finfo(widen(x).dtype).dtype
    if not plan.features:
        scales = jnp.ones(1, dtype)
    elif moments is None:
        scales = root_mean_squares(x, plan.features, where, plan.axis_name)
    else:
        scales = square_roots(moments)
    probs = normalize(scales, smoothing).astype(dtype).ravel()
    rate, keep = jnp.asarray(rate, dtype), jnp.asarray(keep, dtype)

    sizes = [1 if axis in plan.shared else size for axis, size in enumerate(x.shape)]
    examples = tuple(size for axis, size in enumerate(sizes) if axis not in plan.features)
    scheme = SCHEMES[plan.scheme]
    if plan.features:
        k = plan.draws or scheme.k_for_rate(rate, probs.size)
        counts, expected = scheme.draw(key, probs, k, examples, keep)
    else:
        counts, expected = draw_independently(key, keep[None], examples)

    def lay_out(flat: Array) -> Array:
        """Move the last axis's features to where `x` has them."""
        flat = lax.broadcast_to_rank(flat, len(examples) + 1)
        split = flat.reshape(flat.shape[:-1] + tuple(sizes[axis] for axis in plan.features))
        return jnp.moveaxis(split, tuple(range(len(examples), len(sizes))), plan.features)

    valid = ~jnp.isnan(probs) & (keep >= 0) & (keep <= 1)
    silent = valid & (probs == 0) & (keep > 0)
    divisor = nan_unless(valid, jnp.where(expected > 0, expected, 1))
    return reweigh(lay_out, x, counts, divisor, silent, where)


def add_noise(
    noise: Callable[..., Array] | None,
    next_key: Callable[[], Array],
    x: Array,
    rate: Scalar,
    broadcast_dims: Axes,
    where: ArrayLike | None,
) -> Array:
    """Apply `noise(key, x, rate)`, or else standard dropout, to the entries in `where`.

    The function also gets `where` and `broadcast_dims` if it has arguments of those names. Without
    the latter, it gets each slice that must share its noise, all with the same key.
    """
    where = _checks.check_where(where, jnp.shape(x))
    if noise:
        shared = _checks.check_axes("broadcast_dims", broadcast_dims, jnp.shape(x))
        noisy = _shared_noise(noise, next_key(), rate, shared, x, where)
    elif (trivial := output_without_draws(x, _checks.check_fraction("rate", rate))) is not None:
        noisy = trivial
    else:
        noisy = standard_dropout(next_key(), x, rate, broadcast_dims)
    return noisy if where is None else jnp.where(where, noisy, x)


def _shared_noise(
    noise: Any, key: Array, rate: Scalar, shared: tuple[int, ...], x: Array, where: Any
) -> Array:
    taken = inspect.signature(noise).parameters
    if not shared or "broadcast_dims" in taken:
        known = {"where": where, "broadcast_dims": shared}
        return noise(key, x, rate, **{name: known[name] for name in known if name in taken})
    axis = shared[0]
    whole = x, None if where is None else jnp.broadcast_to(where, x.shape)
    slices = jax.tree.map(lambda each: jnp.expand_dims(each, axis + 1), whole)
    on_slice = functools.partial(_shared_noise, noise, key, rate, shared[1:])
    return jax.vmap(on_slice, axis, axis)(*slices).squeeze(axis + 1)


def standard_dropout(key: Array, x: Array, rate: Scalar, broadcast_dims: Axes = ()) -> Array:
    """Return what Flax's `Dropout` does for this key. A traced rate outside [0, 1] gives NaN."""
    if (trivial := output_without_draws(x, _checks.check_fraction("rate", rate))) is not None:
        return trivial
    key = _checks.check_key(key)
    dtype = _checks.check_floating(x).dtype
    shared = _checks.check_axes("broadcast_dims", broadcast_dims, jnp.shape(x))

    # As in Flax, a concrete rate's own type decides the precision of the random numbers.
    keep = lax.stop_gradient(1.0 - widen(jnp.asarray(rate))) if is_traced(rate) else 1.0 - rate
    with jax.named_scope("dropout"):
        # The division stays outside our jit, so that XLA rounds it as it rounds Flax's.
        return _zero_at_random(key, x / _divisor(keep, dtype), keep, shared)


def _divisor(keep: Scalar, dtype: jnp.dtype) -> Scalar:
    if type(keep) is float:
        return keep
    # At rate 1 nothing is kept, and a division by zero would make the gradient NaN.
    divisor = nan_unless(jnp.asarray((keep >= 0) & (keep <= 1)), jnp.where(keep == 0, 1, keep))
    return divisor.astype(dtype)


@functools.partial(jax.jit, static_argnames="shared")
def _zero_at_random(key: Array, x: Array, keep: Array, shared: tuple[int, ...]) -> Array:
    shape = tuple(1 if axis in shared else size for axis, size in enumerate(x.shape))

    def draw(key: Array, keep: Array) -> Array:
        # A rate above 1 keeps everything, so that the divisor's NaN shows.
        keep = jnp.where(keep >= 0, keep, 1)
        return sample_quickly(lambda key: jax.random.bernoulli(key, keep, shape), key, shape)

    def zero(key: Array, x: Array, keep: Array) -> Array:
        return keep_where(Partial(functools.partial(computed_once, draw), key, keep), x)

    return with_automatic_sharding(zero, key, x, keep, like=x)
