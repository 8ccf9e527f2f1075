"""The layers of `_layers` in the forms that a CPU runs fastest, most with gradients of their own.

XLA's own convolution and pooling have very slow gradients there, so a training step takes several
times as long with them.
"""

import ctypes
import itertools
import math
import platform
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from edropout._core import computed_once
from edropout.networks._layers import (
    SCALE,
    WIDTH,
    covers,
    gain,
    pad_map,
    varying_with,
    window_count,
)

# With fewer input channels the transforms cost more than the products that they save.
_FOURIER_CHANNELS = 8
_SMALL_MATRIX = 2048  # up to so many weights, narrowing the operands costs more than it saves
_VECTOR = 4  # float32 numbers in the narrowest register

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Call it before JAX computes anything or lists its devices.

    XLA:CPU allocates a step's working memory as one block. glibc hands any block over 32 MB back
    to the kernel when it is freed, so every step would fault each of its pages in again, which
    takes a third of its time. This changes the whole process, so it is for a program's entry
    point to call. With another C library it does nothing.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_ARENA_MAX, 1)  # a thread's own arena cannot hold a block over 64 MB
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _mixed(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """A fixed matrix times the first axis of `x`.

    Automatic differentiation would put the large operand on the left, and pay for transposing it.
    """

    @jax.custom_vjp
    def times(x: jax.Array) -> jax.Array:
        return jnp.tensordot(jnp.asarray(matrix, x.dtype), x, axes=1)

    times.defvjp(lambda x: (times(x), None), lambda _, grad: (_mixed(matrix.T, grad),))
    return times(x)


def convolve(x: jax.Array, kernel: jax.Array, padding: int, operands: DTypeLike) -> jax.Array:
    by_spectra = x.shape[-1] >= _FOURIER_CHANNELS
    if math.prod(kernel.shape[2:] if by_spectra else kernel.shape) <= _SMALL_MATRIX:
        operands = x.dtype
    if by_spectra:
        return fourier_convolve(x, kernel, padding, operands)
    return patch_product(pad_map(x, padding), varying_with(x, kernel), operands)


def fourier_convolve(
    x: jax.Array, kernel: jax.Array, padding: int, operands: DTypeLike
) -> jax.Array:
    """Convolution as a product of spectra, in real matrix products only.

    For a 5x5 kernel on a 16x16 map it takes 486 multiplications for each pair of channels, where
    the direct sum takes 6,400. It rests on two identities:

    - The mean of `exp(i w d)` over `L` evenly spaced frequencies `w` is 1 at `d = 0` and 0 at every
      other `|d| < L`. With `d = output + tap - padding - input`, that picks the terms of a
      convolution and splits into one factor each for the input, the kernel and the output.
    - `Re(a b c) = 4/3 sum_t Re(a t) Re(b t) Re(c t)` over the three cube roots of unity `t`, so one
      complex product costs three real ones.
    """
    side, size = x.shape[0], kernel.shape[0]
    period = side + padding  # whatever wraps round lands in the padding
    places = -np.arange(side), np.arange(size) - padding, np.arange(side + 2 * padding - size + 1)
    (x_down, x_across), (kernel_down, kernel_across), (y_down, y_across) = (
        _transforms(each, period) for each in places
    )
    pairs, terms = len(x_down) // 2, len(x_down) // 2 * len(x_across)

    def by_pair(down: np.ndarray, values: jax.Array) -> jax.Array:
        # The transforms cancel large terms, which 16 bits cannot carry.
        return _mixed(down, values.astype(_wide(values))).reshape(pairs, -1, *values.shape[2:])

    @jax.checkpoint  # so that a pair's spectra never leave the cache
    def at_one_pair(rows: tuple[jax.Array, jax.Array]) -> jax.Array:
        spectra = _mixed(x_across, rows[0]), _mixed(kernel_across * (4 / terms), rows[1])
        return _mixed(y_across.T, _stacked_product(*spectra, operands))

    y = lax.map(at_one_pair, (by_pair(x_down, x), by_pair(kernel_down, varying_with(x, kernel))))
    return _mixed(y_down.T, y.reshape(2 * pairs, -1, *y.shape[2:])).astype(x.dtype)


def _transforms(positions: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices, which take values at (r, c) to `Re(t sum value exp(i (u r + v c)))`.

    The first gives a real and an imaginary row for each u. The second takes those to each v and t.
    """
    # Half a step off zero, the frequencies u come in conjugate pairs, and one of each is enough.
    pairs = (period + 1) // 2
    u = np.pi * (np.arange(pairs) + 0.5) / pairs
    v = 2 * np.pi * np.arange(period) / period
    roots = 2 * np.pi * np.arange(3) / 3
    down = np.outer(u, positions)
    across = (np.outer(v, positions)[:, None] + roots[:, None]).reshape(3 * period, -1)
    first = np.stack([np.cos(down), np.sin(down)], axis=1).reshape(2 * pairs, -1)
    return first, np.hstack([np.cos(across), -np.sin(across)])


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _stacked_product(a: jax.Array, b: jax.Array, operands: DTypeLike) -> jax.Array:
    return _product(a.astype(operands), b.astype(operands))


def _stacked_gradients(
    operands: DTypeLike, saved: tuple[jax.Array, jax.Array], grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    a, b, grad = (each.astype(operands) for each in (*saved, grad))
    turned = computed_once(lambda a: lax.collapse(a.swapaxes(1, 2), 0, 2), a)
    turned = turned.reshape(len(a), -1, a.shape[1])
    return _product(grad, b, transposed=True), _product(turned, grad)


_stacked_product.defvjp(
    lambda a, b, operands: (_stacked_product(a, b, operands), (a, b)), _stacked_gradients
)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def patch_product(x: jax.Array, kernel: jax.Array, operands: DTypeLike) -> jax.Array:
    """Each window times a kernel (size, size, in, out), or times its own position's.

    The products round their `operands` to that type. A CPU is slow at all else in bfloat16.
    """
    return _patch_product(x, kernel, operands)[0]


def _patch_product(x: jax.Array, kernel: jax.Array, operands: DTypeLike) -> tuple[jax.Array, Any]:
    size, channels = kernel.shape[-3:-1]
    side, spare = len(x) - size + 1, -size * channels % _VECTOR

    # A window's row is copied in whole vectors. The `spare` entries meet weights of zero.
    def lines_of(x: jax.Array) -> jax.Array:
        return _extended(lax.collapse(jnp.moveaxis(x, 2, 0), 2), 2, spare).astype(operands)

    def window(lines: jax.Array, row: jax.Array, column: jax.Array) -> jax.Array:
        shape = (len(lines), size, size * channels + spare)
        return lax.dynamic_slice(lines, (0, row, column * channels), shape)

    each = jax.vmap(jax.vmap(window, (None, None, 0)), (None, 0, None))
    windows = computed_once(each, computed_once(lines_of, x), *[jnp.arange(side)] * 2)
    narrow = computed_once(lambda kernel: kernel.astype(operands), kernel)
    matrix = lax.collapse(_extended(lax.collapse(narrow, -3, -1), -2, spare), -3, -1)
    return _product(lax.collapse(windows, 3), matrix).astype(x.dtype), (x, narrow)


def _patch_gradients(
    operands: DTypeLike, saved: tuple[jax.Array, jax.Array], grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    size, side, is_local = kernel.shape[-3], len(grad), kernel.ndim == 6
    # XLA is slow to multiply by a transposed left operand. So the windows are gathered again,
    # batch last, and a row at a time so that they stay in the cache.
    planes = computed_once(lambda x: jnp.moveaxis(x, 3, 2 if is_local else 1).astype(operands), x)

    def windows_of(planes: jax.Array, row: jax.Array) -> jax.Array:
        def at(column: jax.Array) -> jax.Array:
            if is_local:  # one position's window
                return lax.dynamic_slice(
                    planes, (row, column, 0, 0), (size, size, *planes.shape[2:])
                )
            shape = (size, planes.shape[1], side, planes.shape[3])  # one column of all the windows
            return lax.dynamic_slice(planes, (row, 0, column, 0), shape)

        return jax.vmap(at)(jnp.arange(side if is_local else size))

    def share_of(row: jax.Array) -> jax.Array:
        windows = computed_once(windows_of, planes, row)
        own = grad[row].astype(operands)
        if is_local:
            return _product(lax.collapse(windows, 1, 4), own)
        return jnp.tensordot(windows, own, 2, preferred_element_type=_wide(own))

    shares = lax.map(share_of, jnp.arange(side))
    shares = shares if is_local else shares.sum(0).swapaxes(0, 1)
    windows = _product(grad.astype(operands), lax.collapse(kernel, -4, -1), transposed=True)
    windows = windows.reshape(*grad.shape[:3], size, size, -1)
    first, *others = (
        jnp.pad(windows[..., i, j, :], [(i, size - 1 - i), (j, size - 1 - j), (0, 0), (0, 0)])
        for i, j in itertools.product(range(size), repeat=2)
    )
    return sum(others, first).astype(x.dtype), shares.reshape(kernel.shape).astype(x.dtype)


patch_product.defvjp(_patch_product, _patch_gradients)


def _product(a: jax.Array, b: jax.Array, *, transposed: bool = False) -> jax.Array:
    """`a @ b`, summed in float32. XLA keeps bfloat16 only if it need not move an axis first."""
    stack, summed = range(b.ndim - 2), ([a.ndim - 1], [b.ndim - (1 if transposed else 2)])
    return lax.dot_general(a, b, (summed, (stack, stack)), preferred_element_type=_wide(a))


def _wide(x: jax.Array) -> np.dtype:
    return jnp.promote_types(x.dtype, jnp.float32)


def _extended(x: jax.Array, axis: int, zeros: int) -> jax.Array:
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, zeros)
    return jnp.pad(x, widths)


def sum_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    covered = partial(_mixed, covers(len(x), size, stride))
    return lax.map(covered, covered(x))


def max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """Ties go to the first in reading order."""
    return _max_pool(x, len(x), size, stride)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _max_pool(x: jax.Array, side: int, size: int, stride: int) -> jax.Array:
    return _find_winners(x, side, size, stride)[0]


def _find_winners(x: jax.Array, side: int, size: int, stride: int) -> tuple[jax.Array, jax.Array]:
    """Each window's maximum, and its place in the window as `row * size + column`."""
    # An overhanging window repeats its last entries, which saves padding a copy of the map.
    starts = stride * np.arange(window_count(side, size, stride))
    inputs = np.minimum(starts + np.arange(size)[:, None], side - 1)

    def compare(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        best, *others = (x[np.ix_(*pair)] for pair in itertools.product(inputs, repeat=2))
        # Places are floats because XLA:CPU vectorises a loop badly when its types differ in width.
        winner = jnp.zeros_like(best, _exact_float(x.dtype, size * size))
        for place, candidate in enumerate(others, start=1):
            winner = jnp.where(candidate > best, place, winner)
            best = jnp.maximum(best, candidate)
        return best, winner

    return computed_once(lambda x: compare(x)[0], x), computed_once(lambda x: compare(x)[1], x)


def _exact_float(dtype: np.dtype, count: int) -> np.dtype:
    """`dtype` if it holds every integer up to `count`, or else float32."""
    return dtype if count <= 2 ** (jnp.finfo(dtype).nmant + 1) else np.dtype(np.float32)


def _route_to_winners(
    side: int, size: int, stride: int, winner: jax.Array, grad: jax.Array
) -> tuple[jax.Array]:
    """Each input collects from the few windows that cover it, so that nothing is scattered."""
    inputs = np.arange(side)
    windows = inputs // stride - np.arange(math.ceil(size / stride))[:, None]
    offsets = inputs - windows * stride
    exists = (windows >= 0) & (windows < len(grad)) & (offsets < size)
    offsets = np.where(exists, offsets, -size * size)  # a negative place never wins
    windows = np.where(exists, windows, 0)

    def collect(winner: jax.Array, grad: jax.Array) -> jax.Array:
        shares = []
        for i, j in itertools.product(range(len(windows)), repeat=2):
            window = np.ix_(windows[i], windows[j])
            place = jnp.asarray(offsets[i][:, None] * size + offsets[j], winner.dtype)
            shares.append(jnp.where(winner[window] == place[:, :, None, None], grad[window], 0))
        return sum(shares[1:], shares[0])

    return (computed_once(collect, winner, grad),)


_max_pool.defvjp(_find_winners, _route_to_winners)


@jax.custom_vjp
def rnorm(x: jax.Array) -> jax.Array:
    return _rnorm_and_root(x)[0]


def _rnorm_and_root(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    squares = computed_once(lambda x: _pad_channels(x * x), x)
    root = computed_once(lambda squares: lax.rsqrt(1 + SCALE * _sum_neighbours(squares)), squares)
    return x * gain(root), (x, root)


def _rnorm_gradient(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array]:
    def pull(x: jax.Array, root: jax.Array, grad: jax.Array) -> jax.Array:
        return _pad_channels(grad * x * root * root * gain(root))

    x, root = saved
    pulls = computed_once(pull, x, root, grad)
    return (grad * gain(root) - 1.5 * SCALE * x * _sum_neighbours(pulls),)


rnorm.defvjp(_rnorm_and_root, _rnorm_gradient)


def _pad_channels(x: jax.Array) -> jax.Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(WIDTH // 2, WIDTH // 2)])


def _sum_neighbours(padded: jax.Array) -> jax.Array:
    channels = padded.shape[-1] - WIDTH + 1
    first, *others = (padded[..., shift : shift + channels] for shift in range(WIDTH))
    return sum(others, first)
