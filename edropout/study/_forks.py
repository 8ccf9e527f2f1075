"""Refusing work in a process that was forked after JAX had started, where it would never end."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from edropout._errors import InputError

_Value = TypeVar("_Value")

_jax_lost_its_threads = False


def unless_deadlocked(function: Callable[..., _Value], *arguments: Any) -> _Value:
    if _jax_lost_its_threads:
        raise InputError(
            "The executor forked its workers after JAX had started, and JAX hangs in such a "
            "process. Use spawn: ProcessPoolExecutor(4, multiprocessing.get_context('spawn'))."
        )
    return function(*arguments)


def _note_whether_jax_has_started() -> None:
    """JAX does not say so outright, but from then on it refuses another number of devices."""
    global _jax_lost_its_threads
    devices = jax.config.values["jax_num_cpu_devices"]
    try:
        jax.config.update("jax_num_cpu_devices", abs(devices) + 1)
    except RuntimeError:
        _jax_lost_its_threads = True
    else:
        jax.config.update("jax_num_cpu_devices", devices)


os.register_at_fork(after_in_child=_note_whether_jax_has_started)
