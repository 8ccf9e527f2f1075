"""Fixed features of CIFAR-100, to stand in for Table 4's trunk at a hundredth of its cost.

They are rectified responses to random whitened patches (after Coates, Lee and Ng, 2011), so no
label goes into them. Like the trunk's outputs they number 2,048, and are sparse and non-negative.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

PATCH, FILTERS, GRID = 5, 64, 4
_PATCHES, _AT_ONCE = 20_000, 100


def patch_features(images: np.ndarray) -> np.ndarray:
    """Return (images, 2048) float32 features: how far each pooled response is above its mean."""
    filters = _whitened_filters(images)
    parts = [images[start : start + _AT_ONCE] for start in range(0, len(images), _AT_ONCE)]
    pooled = np.concatenate([_pooled_responses(part, filters) for part in parts])
    return np.maximum(pooled - pooled.mean(0), 0) / pooled.std(0)


def _whitened_filters(images: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    windows = sliding_window_view(images, (PATCH, PATCH, 3), axis=(1, 2, 3))
    places = tuple(rng.integers(size, size=_PATCHES) for size in windows.shape[:4])
    patches = windows[places].reshape(_PATCHES, -1).astype(float)
    patches -= patches.mean(0)
    variances, directions = np.linalg.eigh(np.cov(patches.T))
    whiten = directions / np.sqrt(variances + 100) @ directions.T
    chosen = patches[:FILTERS] @ whiten
    chosen /= np.linalg.norm(chosen, axis=1, keepdims=True)
    return (whiten @ chosen.T).reshape(PATCH, PATCH, 3, FILTERS).astype(np.float32)


@jax.jit
def _pooled_responses(images: jax.Array, filters: jax.Array) -> jax.Array:
    """Both signs of each filter's response, rectified and averaged over a 4x4 grid."""
    layout = ("NHWC", "HWIO", "NHWC")
    maps = jax.lax.conv_general_dilated(
        images.astype(jnp.float32) - 128, filters, (1, 1), "VALID", dimension_numbers=layout
    )
    cell = maps.shape[1] // GRID
    cells = maps.reshape(len(maps), GRID, cell, GRID, cell, FILTERS)
    signs = [jax.nn.relu(sign * cells).mean((2, 4)) for sign in (1, -1)]
    return jnp.sqrt(jnp.concatenate(signs, -1).reshape(len(maps), -1))
