"""Applying a mask so that the backward pass keeps little.

Under `jax.checkpoint` it keeps only the arrays of each `Deferred`, and makes the mask again.

No constant here has the shape of `x`. In the gradient of a `scan`, JAX would make it once outside
the loop, and a GPU would then hold it in memory and read it at every step.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.tree_util import Partial

from edropout._core._numbers import Deferred, widen


def _as_bits(flags: Array) -> Deferred:
    """Store booleans as one bit each. Only the last axis is packed, so a batch stays sharded."""
    if flags.ndim == 0 or is_symbolic_dim(size := flags.shape[-1]):
        return Partial(jnp.asarray, flags)
    # On a CPU, words of 16 bits are faster than the bytes of `jnp.packbits`.
    word = jnp.uint16 if size > 8 else jnp.uint8
    width = jnp.iinfo(word).bits
    padded = jnp.pad(flags, [(0, 0)] * (flags.ndim - 1) + [(0, -size % width)])
    groups = padded.reshape(*flags.shape[:-1], padded.shape[-1] // width, width).astype(word)
    words = (groups << _bit_places(groups)).sum(-1, dtype=word)
    return Partial(functools.partial(_unpack, size=size), words)


def _unpack(words: Array, size: int) -> Array:
    width = jnp.iinfo(words.dtype).bits
    groups = jnp.broadcast_to(words[..., None], (*words.shape, width))
    bits = groups >> _bit_places(groups) & 1
    return bits.reshape(*words.shape[:-1], words.shape[-1] * width)[..., :size] != 0


def _bit_places(groups: Array) -> Array:
    return lax.broadcast_to_rank(lax.iota(groups.dtype, groups.shape[-1]), groups.ndim)


def _cheap_to_repeat(draw: Deferred) -> Deferred:
    """Keep a draw of booleans as bits, unless a GPU can make it again.

    There a draw joins the kernel that uses it, while packing it takes kernels of its own.
    """

    def repeat(draw: Deferred, bits: Deferred) -> Array:
        return lax.platform_dependent(cpu=bits, tpu=bits, default=draw)

    def clone_key(leaf: Array) -> Array:  # tells JAX's checker that the reuse is meant
        return jax.random.clone(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf

    return Partial(repeat, jax.tree.map(clone_key, draw), _as_bits(draw()))


@jax.custom_jvp
def keep_where(kept: Deferred, x: Array) -> Array:
    """Return `x` where `kept` is true, and zeros elsewhere."""
    return _selected(kept(), x)


@keep_where.defjvp
def _keep_where_keeping_little(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    kept = _cheap_to_repeat(primals[0])
    return jax.jvp(jax.checkpoint(lambda x: _selected(kept(), x)), primals[1:], tangents[1:])


def _selected(kept: Array, x: Array) -> Array:
    kept = jnp.broadcast_to(kept, x.shape)
    return lax.select(kept, x, kept.astype(x.dtype))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def reweigh(
    lay_out: Callable[[Array], Array],
    x: Array,
    counts: Deferred,
    divisor: Array,
    silent: Array,
    where: Array | None,
) -> Array:
    """Return `x * counts / divisor`. Only `x` has a derivative.

    Silent features count once. Entries that are not finite, or not in `where`, pass unchanged.
    `lay_out` moves the features of `counts`, `divisor` and `silent` to where `x` has them.
    """
    return _reweighed(lay_out, x, counts(), divisor, silent, _takes_mask(x, where))


@reweigh.defjvp
def _reweigh_keeping_little(
    lay_out: Callable[[Array], Array], primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    x, counts, divisor, silent, where = primals
    if jax.eval_shape(counts).dtype == bool:
        counts = _cheap_to_repeat(counts)
    takes_mask = _as_bits(_takes_mask(x, where))

    # The output reads the bits too. Otherwise XLA could put off packing them, and keep `x`.
    @jax.checkpoint
    def apply(x: Array) -> Array:
        return _reweighed(lay_out, x, counts(), divisor, silent, takes_mask())

    return jax.jvp(apply, (x,), (tangents[0],))


def _takes_mask(x: Array, where: Array | None) -> Array:
    finite = jnp.isfinite(widen(x))
    return finite if where is None else finite & where


def _reweighed(
    lay_out: Callable[[Array], Array],
    x: Array,
    counts: Array,
    divisor: Array,
    silent: Array,
    takes_mask: Array,
) -> Array:
    wide, divisor = widen(x), lay_out(divisor)
    silent, counts = lay_out(silent), lay_out(counts).astype(divisor.dtype)
    times = jnp.where(silent, silent.astype(counts.dtype), counts)
    if jnp.iscomplexobj(x):
        y = lax.complex(wide.real * times / divisor, wide.imag * times / divisor)
    else:
        y = wide * times / divisor
    # XLA may turn a product with booleans into a selection, which would hide a dropped NaN.
    return jnp.where(takes_mask, y.astype(x.dtype), x)
