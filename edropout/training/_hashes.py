"""Exact hashes of traced programs and of arrays."""

import hashlib
from collections.abc import Callable
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr

from edropout.training._survey import equations, inner_programs


def contents_of(function: Callable[..., Any], *arguments: Any) -> list[Any] | None:
    """A program's text, and the arrays that it closes over, which a newer JAX leaves out of it."""
    traced = jax.jit(function).trace(*arguments)
    whole = traced.jaxpr
    live, _ = dce_jaxpr(whole.jaxpr, [True] * len(whole.jaxpr.outvars))
    used = {id(each) for each in chain(live.outvars, *(eq.invars for eq in live.eqns))}
    constants = zip(whole.jaxpr.constvars, whole.consts, strict=True)
    arrays = [value for name, value in constants if id(name) in used]
    for equation, _ in equations(live):
        if equation.primitive.name in ("pure_callback", "io_callback"):
            return None
        arrays += [each.val for each in equation.invars if isinstance(each, Literal)]
        arrays += [getattr(inner, "consts", ()) for inner in inner_programs(equation)]
    return [traced.lower().as_text(), *jax.tree.leaves(arrays)]


def sha256_of(tree: Any) -> str:
    """Of texts and arrays. The arrays count with the types that they have on a device."""
    digest = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        if isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        array = np.asarray(bytearray(leaf, "utf-8") if isinstance(leaf, str) else leaf)
        array = np.ascontiguousarray(array, jax.dtypes.canonicalize_dtype(array.dtype))
        digest.update(f"{jax.tree_util.keystr(path)} {array.dtype} {array.shape}".encode())
        digest.update(array.view(np.uint8).data)
    return digest.hexdigest()
