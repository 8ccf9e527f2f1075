"""From a data set to a network's input: splitting, resizing, cropping and mirroring."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from edropout._errors import InputError
from edropout.data import ImageData, Split, split_indices
from edropout.training._builtin._settings import Settings

_RESIZED_AT_ONCE = 256


class Selection(NamedTuple):
    """The images that a run learns from and is scored on, which is "test" or "validation"."""

    train: Split
    scored: Split
    scored_name: str
    channel_means: np.ndarray


def select_images(data: ImageData, settings: Settings) -> Selection:
    """Apply `train_size`, `validation` and `image_size`. No seed changes who is held out."""
    train, scored, name = data.train, data.test, "test"
    if settings.train_size or settings.validation:
        kept, held_out = split_indices(len(train.labels), settings.validation, settings.train_size)
        if settings.validation:
            scored, name = _take(train, held_out), "validation"
        train = _take(train, kept)
    if len(train.labels) < settings.batch_size:
        raise InputError(
            f"There are {len(train.labels)} training images, fewer than one batch of "
            f"{settings.batch_size}. Lower --batch-size."
        )
    train, scored = (
        Split(resize(split.images, settings.image_size), split.labels) for split in (train, scored)
    )
    pixel_sums = train.images.sum(0, dtype=np.uint64)
    means = (pixel_sums.mean((0, 1)) / len(train.labels)).astype(np.float32)
    return Selection(train, scored, name, means)


def _take(split: Split, indices: np.ndarray) -> Split:
    return Split(split.images[indices], split.labels[indices])


def resize(images: np.ndarray, side: int) -> np.ndarray:
    """Return uint8 images of `side` x `side` pixels."""
    if images.shape[1:3] == (side, side):
        return images
    resized = np.empty((len(images), side, side, images.shape[3]), np.uint8)
    for start in range(0, len(images), _RESIZED_AT_ONCE):
        part = slice(start, start + _RESIZED_AT_ONCE)
        pixels = jax.image.resize(images[part].astype(np.float32), resized[part].shape, "linear")
        resized[part] = np.rint(pixels).clip(0, 255)
    return resized


def centred(images: Array, means: Array, side: int, margin: int = 0) -> Array:
    """Subtract the means and cut out the middle `side + 2 margin` pixels, padding with zeros."""
    pixels = images.astype(jnp.float32) - means.reshape(1, 1, 1, -1)
    before = margin - (images.shape[1] - side) // 2
    edge = (before, side + 2 * margin - images.shape[1] - before, 0)
    return lax.pad(pixels, 0.0, [(0, 0, 0), edge, edge, (0, 0, 0)])


def draw_jitter(key: Array, count: int, shift: int) -> Array:
    """For each image: the crop's row and column offset, and whether to mirror it."""
    return jax.random.randint(key, (count, 3), 0, np.array([[2 * shift + 1, 2 * shift + 1, 2]]))


def augmented(
    images: Array, jitter: Array, means: Array, side: int, shift: int, flip: bool
) -> Array:
    """Return training crops, shifted and mirrored as `jitter` says."""
    pixels = centred(images, means, side, shift)

    def crop(image: Array, offsets: Array) -> Array:
        return lax.dynamic_slice(image, (offsets[0], offsets[1], 0), (side, side, image.shape[2]))

    if shift:
        pixels = jax.vmap(crop)(pixels, jitter)
    if flip:
        pixels = jnp.where(jitter[:, 2, None, None, None] == 1, pixels[:, :, ::-1], pixels)
    return pixels
