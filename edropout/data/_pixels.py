"""Decoding the PNG and JPEG images in TensorFlow Datasets' records."""

import io
import struct
import zlib

import numpy as np

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def decode_image(encoded: bytes, channels: int) -> np.ndarray:
    """The image as uint8 (height, width, channels), converted to that many channels if need be."""
    from PIL import Image

    mode = _MODES[channels]
    plain_header = bytes([8, _PNG_COLOUR_TYPES[channels], 0, 0, 0])  # 8 bits, not interlaced
    if encoded.startswith(_PNG_START) and encoded[24:29] == plain_header:
        # `Image.open` spends longer on parsing a tiny image than its decoder does on the pixels.
        size = struct.unpack_from(">II", encoded, len(_PNG_START))
        image = Image.frombytes(mode, size, _png_stream(encoded), "zip", mode)
    else:
        image = Image.open(io.BytesIO(encoded)).convert(mode)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, channels)


def _png_stream(png: bytes) -> bytes:
    """Join the chunks that hold the compressed pixels."""
    pieces = []
    start = 8
    while png[start + 4 : start + 8] not in (b"IEND", b""):
        end = start + 8 + int.from_bytes(png[start : start + 4])
        if zlib.crc32(png[start + 4 : end]).to_bytes(4) != png[end : end + 4]:
            raise ValueError("an image fails its checksum")
        if png[start + 4 : start + 8] == b"IDAT":
            pieces.append(png[start + 8 : end])
        start = end + 4
    return b"".join(pieces)
