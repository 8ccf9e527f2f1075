"""From image files, or from arrays of any usual type, to uint8 arrays that fit in memory."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import median_low

import numpy as np
from PIL import ExifTags, Image, ImageOps

from edropout._environment import memory_bytes
from edropout._errors import InputError
from edropout.data._containers import reading

MAX_MIXED_SIDE = 256
_LINEAR = Image.Resampling.BILINEAR
_FIRST_LOOK = 256  # images
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L")

Encoded = tuple[str, Path | bytes]  # how to name an image in a message, and its file
Shape = tuple[int, ...]


def refuse_too_large(name: object, count: int, shape: Shape, value_bytes: int = 1) -> None:
    needed = count * math.prod(shape) * value_bytes
    if needed > (limit := memory_bytes() // 2):  # training makes a second copy
        raise InputError(
            f"{name} does not fit in memory: {count:,} images of shape {shape} take "
            f"{needed / 1e9:.3g} GB, and the limit is half of this machine's memory, "
            f"{limit / 1e9:.3g} GB. Use fewer or smaller images."
        )


def common_shape(name: object, images: Iterable[Encoded], count: int) -> Shape:
    """Choose one shape from the files' headers, and refuse it if `count` of them would not fit."""
    headers = map(_header, images)
    seen: list[Shape] = []
    for number in (_FIRST_LOOK, None):  # a huge set is refused after its first files
        seen += islice(headers, number)
        heights, widths, channels = zip(*seen, strict=True)
        size: Shape = median_low(heights), median_low(widths)
        if len(set(heights)) + len(set(widths)) > 2 and max(size) > MAX_MIXED_SIDE:
            size = tuple(max(1, side * MAX_MIXED_SIDE // max(size)) for side in size)
        refuse_too_large(name, count, shape := (*size, max(channels)))
    return shape


def decode_images(images: Iterable[Encoded], count: int, shape: Shape) -> np.ndarray:
    """Decode the images as a viewer shows them: upright, and on white where transparent."""
    pixels = np.empty((count, *shape), np.uint8)
    for row, encoded in zip(pixels, images, strict=True):
        with _opened(encoded) as image:
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            image = image.convert("L" if shape[2] == 1 else "RGB")
            row[:] = np.asarray(image.resize((shape[1], shape[0]), _LINEAR)).reshape(shape)
    return pixels


def as_pixels(array: np.ndarray, where: str) -> np.ndarray:
    """Take 0 to 255 or 0 to 1, with channels last, first or absent, or square images as rows."""
    if array.ndim == 2 and (side := math.isqrt(array.shape[1])) ** 2 == array.shape[1]:
        array = array.reshape(-1, side, side)
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim == 4 and array.shape[1] <= 4 < array.shape[3]:
        array = np.moveaxis(array, 1, -1)
    if array.ndim != 4 or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            f"{where} is {array.dtype} of shape {array.shape}. Save numbers of shape "
            "(example, height, width) or (example, height, width, channel)."
        )
    if array.dtype != np.uint8:
        low, high = array.min(), array.max()
        if not 0 <= low <= high <= 255:
            raise InputError(f"{where} runs from {low} to {high}. Save 0 to 255, or 0 to 1.")
        if array.dtype.kind in "bf":
            array = array.astype(np.float32, copy=False) * np.float32(255 if high <= 1 else 1)
            np.rint(array, out=array)
    return np.ascontiguousarray(array, np.uint8)


def _header(encoded: Encoded) -> Shape:
    with _opened(encoded) as image:
        if image.mode == "F":
            raise ValueError("its pixels are floating-point numbers")
        is_on_its_side = False
        if image.format != "PNG" or "exif" in image.info:  # or Pillow would decode it to look
            is_on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        size = image.size if is_on_its_side else image.size[::-1]
        channels = 1 if image.mode in _GREY_MODES else 3
        image.verify()  # decoding skips a PNG's checksums
    return (*size, channels)


@contextmanager
def _opened(encoded: Encoded) -> Iterator[Image.Image]:
    where, file = encoded
    with (
        reading(where, "an image that Pillow reads"),
        Image.open(file if isinstance(file, Path) else io.BytesIO(file)) as image,
    ):
        yield image
