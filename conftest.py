"""Test settings, shared by tests/ and the docstring examples."""

import os
import socket
import tempfile

# Set through the environment, so that the commands which tests start inherit them.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"

# No test reaches a real host. huggingface_hub reads its address once, when it is imported.
with socket.socket() as unused:
    unused.bind(("127.0.0.1", 0))
    closed_port = f"http://127.0.0.1:{unused.getsockname()[1]}"
os.environ["EDROPOUT_MIRROR"] = os.environ["HF_ENDPOINT"] = closed_port
os.environ["no_proxy"] = "127.0.0.1"
for chosen_by_the_user in ("EDROPOUT_SOURCE", "HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
    os.environ.pop(chosen_by_the_user, None)

import jax  # noqa: E402
import pytest  # noqa: E402

jax.config.update("jax_num_cpu_devices", 4)


def pytest_configure(config: pytest.Config) -> None:
    home = tempfile.TemporaryDirectory()
    os.environ["HF_HOME"] = home.name  # before a test module imports huggingface_hub
    config.add_cleanup(home.cleanup)


@pytest.fixture(autouse=True, scope="session")
def _away_from_the_users_caches(tmp_path_factory: pytest.TempPathFactory) -> None:
    cache = tmp_path_factory.mktemp("cache")
    os.environ["XDG_CACHE_HOME"] = str(cache)
    os.environ["EDROPOUT_DATA_DIR"] = os.environ["TFDS_DATA_DIR"] = str(cache / "data")


@pytest.fixture(autouse=True)
def _examples_start_with_no_names(request: pytest.FixtureRequest) -> None:
    """A reader who pastes a docstring's example does not have its module's imports."""
    if isinstance(request.node, pytest.DoctestItem):
        request.node.dtest.globs = {"__name__": "__main__"}
