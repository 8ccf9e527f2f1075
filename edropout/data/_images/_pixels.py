"""From image files to uint8 arrays of one shape."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from edropout._errors import InputError
from edropout.data._containers import reading
from edropout.data._images._memory import Shape, refuse_too_large
from edropout.data._images._ranges import (
    BYTE_WHITE,
    SIXTEEN_BIT_WHITE,
    brightest_of,
    integer_white,
    integers_to_bytes,
)

MAX_MIXED_SIDE = 256
_LINEAR = Image.Resampling.BILINEAR
_FIRST_LOOK = 256  # images
_TAGS = ExifTags.Base
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width
_PNG_BIT_DEPTH = 24  # the byte of the file that holds it
_PNG_METADATA = re.compile(rb"eXIf|tEXtexif|XML:com\.adobe\.xmp|Raw profile type exif")
_TIFF_UNSIGNED = (1,)

Encoded = tuple[str, Path | bytes]  # how to name an image in a message, and its file


class Survey(NamedTuple):
    """How to decode all the files of a data set alike.

    Attributes:
        shape: The height, width and channels that every image is given.
        white: The value that becomes 255 in the files of more than 8 bits.
        once_misread: As in `ImageData`.
    """

    shape: Shape
    white: int
    once_misread: tuple[str, ...]


class _Header(NamedTuple):
    shape: Shape  # when upright
    is_wide: bool  # of more than 8 bits a channel
    was_squeezed: bool  # by the releases that took its height for its width


def survey(name: object, images: Callable[[], Iterable[Encoded]], count: int) -> Survey:
    """Choose one shape and one range, and refuse a set that would not fit in memory."""
    unread = map(_header, images())
    headers = list(islice(unread, _FIRST_LOOK))
    refuse_too_large(name, count, _common_shape(headers))  # so that a huge set is refused soon
    headers += unread
    refuse_too_large(name, count, shape := _common_shape(headers))

    white, misread = BYTE_WHITE, []
    if any(header.is_wide for header in headers):
        pairs = zip(images(), headers, strict=True)
        white = _common_white(name, (image for image, header in pairs if header.is_wide))
        if white != SIXTEEN_BIT_WHITE:
            misread.append(f"pixels of {white.bit_length()} bits were taken for 16 bits")
    if any(header.was_squeezed for header in headers):
        misread.append("images that are stored rotated lost their proportions")
    return Survey(shape, white, tuple(misread))


def decode_images(images: Iterable[Encoded], count: int, shape: Shape, white: int) -> np.ndarray:
    """Decode the images as a viewer shows them: upright, and on white where transparent."""
    pixels = np.empty((count, *shape), np.uint8)
    for row, encoded in zip(pixels, images, strict=True):
        with _opened(encoded) as image:
            ImageOps.exif_transpose(image, in_place=True)
            if _is_wide_grey(image):  # which `convert` would clip
                image = Image.fromarray(integers_to_bytes(_wide_values(image), white))
            if image.has_transparency_data:
                background = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(background, image.convert("RGBA"))
            image = image.convert("L" if shape[2] == 1 else "RGB")
            row[:] = np.asarray(image.resize((shape[1], shape[0]), _LINEAR)).reshape(shape)
    return pixels


def _common_shape(headers: list[_Header]) -> Shape:
    heights, widths, channels = zip(*(header.shape for header in headers), strict=True)
    size: Shape = median_low(heights), median_low(widths)
    are_mixed = len(set(heights)) > 1 or len(set(widths)) > 1
    if are_mixed and max(size) > MAX_MIXED_SIDE:
        size = tuple(max(1, side * MAX_MIXED_SIDE // max(size)) for side in size)
    return (*size, max(channels))


def _common_white(name: object, wide_images: Iterable[Encoded]) -> int:
    brightest, colour_image = 0, None
    for encoded in wide_images:
        with _opened(encoded) as image:
            if _is_wide_grey(image):
                high = int(brightest_of(encoded[0], _wide_values(image)))
            else:  # Pillow gives only the high byte of each value
                high, colour_image = int(np.max(image.convert("RGB"))) << 8, encoded[0]
        brightest = max(brightest, high)
    white = integer_white(name, brightest)
    if colour_image and white != SIXTEEN_BIT_WHITE:
        raise InputError(
            f"{colour_image} has 16 bits a channel, but the pixels of {name} do not use the range "
            "of 16 bits. Only the high 8 bits of a colour or transparent image can be read. "
            "Rescale the images to 8 or 16 bits, or save them in an .npz file."
        )
    return white


def _is_wide_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I")


def _wide_values(image: Any) -> np.ndarray:
    values = np.asarray(image)
    if image.format == "TIFF" and image.mode == "I":  # Pillow holds 32 bits as signed
        is_unsigned = image.tag_v2.get(_TAGS.SampleFormat, _TIFF_UNSIGNED) == _TIFF_UNSIGNED
        return values.view(np.uint32) if is_unsigned else values
    return values


def _header(encoded: Encoded) -> _Header:
    with _opened(encoded) as image:
        if image.mode == "F":
            raise InputError(
                f"{encoded[0]} has floating-point pixels, whose range is unknown. Save the images "
                "with integer pixels, or in an .npz file."
            )
        channels = 1 if _is_wide_grey(image) or image.mode in ("1", "L", "LA") else 3
        if image.format == "PNG":
            return _png_header(image, encoded[1], channels)
        (width, height), is_wide = image.size, _is_wide_grey(image)
        if image.format == "TIFF":  # whose `size` Pillow may have turned already
            width, height = image.tag_v2[_TAGS.ImageWidth], image.tag_v2[_TAGS.ImageLength]
            is_wide = max(image.tag_v2.get(_TAGS.BitsPerSample, (1,))) > 8
        elif image.format == "PPM" and image.mode == "RGB":
            settings = image.tile[0].args  # they end with the declared white, unless that is 255
            is_wide = isinstance(settings, tuple) and settings[-1] > BYTE_WHITE
        is_turned = _is_on_its_side(image)
        size = (width, height) if is_turned else (height, width)
        return _Header((*size, channels), is_wide, is_turned and image.format == "TIFF")


def _png_header(image: Image.Image, file: Path | bytes, channels: int) -> _Header:
    content = file.read_bytes() if isinstance(file, Path) else file
    (width, height), is_turned = image.size, False
    starts_with_exif = "exif" in image.info
    image.verify()  # decoding skips a PNG's checksums
    # The orientation may follow the pixels, so Pillow decodes a PNG to look. Most have none.
    if _PNG_METADATA.search(content):
        with Image.open(io.BytesIO(content)) as again:
            is_turned = _is_on_its_side(again)
    size = (width, height) if is_turned else (height, width)
    is_wide = content[_PNG_BIT_DEPTH] > 8
    return _Header((*size, channels), is_wide, is_turned and not starts_with_exif)


def _is_on_its_side(image: Image.Image) -> bool:
    return image.getexif().get(_TAGS.Orientation) in _QUARTER_TURNS


@contextmanager
def _opened(encoded: Encoded) -> Iterator[Any]:
    where, file = encoded
    with (
        reading(where, "an image that Pillow reads"),
        # Given a path, Pillow maps the file to memory, which can scramble a rotated TIFF.
        file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as stream,
        Image.open(stream) as image,
    ):
        yield image
