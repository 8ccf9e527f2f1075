"""Refusing images that would not fit in memory, before they are read."""

import math

from edropout._environment import memory_bytes
from edropout.data._containers import TooLargeError

Shape = tuple[int, ...]


def refuse_too_large(name: object, count: int, shape: Shape, value_bytes: int = 1) -> None:
    needed = count * math.prod(shape) * value_bytes
    if needed > (limit := memory_bytes() // 2):  # training makes a second copy
        raise TooLargeError(
            f"{name} does not fit in memory: {count:,} images of shape {shape} take "
            f"{needed / 1e9:.3g} GB, and the limit is half of this machine's memory, "
            f"{limit / 1e9:.3g} GB. Use fewer or smaller images."
        )
