"""Test settings, shared by tests/ and the docstring examples."""

import os

# Set through the environment, so that the commands which tests start inherit them.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(autouse=True, scope="session")
def _away_from_the_users_cache_and_the_network(tmp_path_factory: pytest.TempPathFactory) -> None:
    from tests.data.server import closed_port_url

    cache = tmp_path_factory.mktemp("cache")
    os.environ["XDG_CACHE_HOME"] = str(cache)
    os.environ["EDROPOUT_DATA_DIR"] = os.environ["TFDS_DATA_DIR"] = str(cache / "data")
    os.environ["EDROPOUT_MIRROR"] = closed_port_url()
