"""`pip install --no-deps` beside jax, or jax and flax, is enough for the layer."""

import subprocess
import sys

# It imports whatever jax and flax import, and then allows no other package in.
PROGRAM = """
import sys

def only_what_is_loaded():
    allowed = {name.partition(".")[0] for name in sys.modules}
    allowed |= {"edropout", *sys.stdlib_module_names}

    class Absent:
        def find_spec(name, path=None, target=None):
            if name.partition(".")[0] not in allowed:
                raise ModuleNotFoundError(name, name=name)

    sys.meta_path.insert(0, Absent)

import jax, jax.numpy as jnp
key, x = jax.random.key(0), jnp.ones((2, 4))

only_what_is_loaded()
import edropout
assert edropout.evolutional_dropout(key, x, scheme="odds").max() == 2
assert edropout.theory.evenness(edropout.second_moments(x)) == 1
sys.meta_path.pop(0)

import flax.linen
from flax import nnx

only_what_is_loaded()
assert edropout.linen.EvolutionalDropout(0.5, scheme="odds").apply({}, x, False, key).max() == 2
assert edropout.nnx.replace_dropouts(nnx.Dropout(0.5), scheme="odds")(x, rngs=key).max() == 2
assert "sklearn" not in sys.modules
"""


def test_the_layer_needs_only_jax_and_its_modules_only_flax():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
