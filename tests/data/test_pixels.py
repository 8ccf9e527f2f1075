import io

import numpy as np
import pytest
from PIL import Image

from edropout.data._pixels import decode_image

MODES = {"L": 1, "LA": 2, "RGB": 3, "RGBA": 4}


def encode(mode, kind="png", size=(7, 5)):
    noise = np.random.default_rng(0).integers(0, 256, (*size, 4), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(noise).convert(mode).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize("wanted", MODES)
@pytest.mark.parametrize(
    "stored",
    [*((mode,) for mode in MODES), ("1",), ("L", "jpeg"), ("RGB", "png", (200, 150))],
    ids=str,
)
def test_every_image_decodes_as_pillow_opens_it(stored, wanted):
    encoded = encode(*stored)
    expected = np.atleast_3d(Image.open(io.BytesIO(encoded)).convert(wanted))
    np.testing.assert_array_equal(decode_image(encoded, MODES[wanted]), expected, strict=True)


def test_a_flipped_bit_is_caught():
    damaged = bytearray(encode("RGB"))
    damaged[70] ^= 1
    with pytest.raises(ValueError, match="checksum"):
        decode_image(bytes(damaged), 3)
