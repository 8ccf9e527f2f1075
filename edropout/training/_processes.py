"""Sharing a run among processes, of which only the first touches the folder."""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from edropout._errors import InputError


def from_first(produce: Callable[[], Any]) -> Any:
    """Call `produce` in the first process, and give all its JSON-ready value or its refusal."""
    if jax.process_count() == 1:
        return produce()
    value = refusal = None
    if jax.process_index() == 0:
        try:
            value = produce()
        except InputError as error:
            refusal = str(error)
    encoded = np.frombuffer(json.dumps([value, refusal]).encode(), np.uint8).astype(np.int32)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(encoded.size)))
    shared = multihost_utils.broadcast_one_to_all(np.resize(encoded, size))
    value, refusal = json.loads(np.asarray(shared, np.uint8).tobytes())
    if refusal:
        raise InputError(refusal)
    return value


def arrays_from_first(tree: Any) -> Any:
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)
