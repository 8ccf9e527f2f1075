import pytest

from edropout.data._downloads import _fetch
from tests.data.server import closed_port_url, running_mirror


@pytest.fixture(autouse=True)
def _offline_with_empty_caches(monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("caches")
    monkeypatch.setenv("EDROPOUT_MIRROR", closed_port_url())
    monkeypatch.setenv("EDROPOUT_DATA_DIR", str(home / "edropout"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(home / "tfds"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(_fetch, "PAUSES", (0, 0, 0))


@pytest.fixture
def mirror(monkeypatch):
    with running_mirror() as server:
        monkeypatch.setenv("EDROPOUT_MIRROR", server.url)
        yield server
