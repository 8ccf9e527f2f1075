"""The layers as plain float64 loops over NHWC arrays, written from their definitions."""

import itertools
import math

import numpy as np


def local(x, kernel, padding):
    """`kernel` is (side, side, size, size, in, out)."""
    side, _, size, _, _, filters = kernel.shape
    y = np.zeros((len(x), side, side, filters))
    for r, c, i, j in itertools.product(range(side), range(side), range(size), range(size)):
        row, column = r + i - padding, c + j - padding
        if 0 <= row < x.shape[1] and 0 <= column < x.shape[2]:
            y[:, r, c] += x[:, row, column] @ kernel[r, c, i, j]
    return y


def conv(x, kernel, padding):
    side = x.shape[1] + 2 * padding - len(kernel) + 1
    return local(x, np.broadcast_to(kernel, (side, side, *kernel.shape)), padding)


def rnorm(x):
    y = np.zeros(x.shape)
    for c in range(x.shape[-1]):
        energy = (x[..., max(0, c - 4) : c + 5] ** 2).sum(-1)
        y[..., c] = x[..., c] * (1 + 0.001 / 9 * energy) ** -0.75
    return y


def pool(x, size, stride, reduce):
    side = math.ceil((x.shape[1] - size) / stride) + 1
    y = np.zeros((len(x), side, side, x.shape[-1]))
    for r, c in itertools.product(range(side), repeat=2):
        window = x[:, r * stride : r * stride + size, c * stride : c * stride + size]
        y[:, r, c] = reduce(window, axis=(1, 2))
    return y


def max_pool_gradient(x, grad, size, stride):
    """Each window's gradient goes to the first of its largest entries."""
    result = np.zeros(x.shape)
    for n, r, c, k in np.ndindex(grad.shape):
        window = x[n, r * stride : r * stride + size, c * stride : c * stride + size, k]
        i, j = np.unravel_index(window.argmax(), window.shape)
        result[n, r * stride + i, c * stride + j, k] += grad[n, r, c, k]
    return result


def slope(function, x, direction, step=1e-6):
    """The derivative of `function` at `x` along `direction`, by central differences."""
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)
