import logging

import jax
import pytest


@pytest.fixture
def compilations():
    """A list that gains an entry whenever JAX compiles a program."""
    seen = []
    handler = logging.Handler()
    handler.emit = lambda record: "Compiling" in record.getMessage() and seen.append(record)
    logging.getLogger("jax").addHandler(handler)
    with jax.log_compiles():
        jax.jit(lambda: 0)()
        assert seen, "JAX no longer logs compilations in these words"
        seen.clear()
        yield seen
    logging.getLogger("jax").removeHandler(handler)
