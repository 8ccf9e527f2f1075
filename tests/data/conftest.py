import hashlib
from dataclasses import replace

import pytest

from edropout.data import IMAGE_SOURCES, Split
from edropout.data._downloads import _transfer
from edropout.data._images import _identity
from tests.data import samples
from tests.data.server import closed_port_url, running_mirror


@pytest.fixture(autouse=True)
def _offline_with_empty_caches(monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("caches")
    monkeypatch.setenv("EDROPOUT_MIRROR", closed_port_url())
    monkeypatch.setenv("EDROPOUT_DATA_DIR", str(home / "edropout"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(home / "tfds"))
    monkeypatch.delenv("EDROPOUT_SOURCE", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(_transfer, "PAUSES", (0, 0, 0))


@pytest.fixture
def mirror(monkeypatch):
    with running_mirror() as server:
        monkeypatch.setenv("EDROPOUT_MIRROR", server.url)
        yield server


@pytest.fixture
def publish(mirror, monkeypatch, tmp_path_factory):
    """Serve a tiny data set, and make its sizes and checksums the official ones."""

    def publish(name):
        folder = tmp_path_factory.mktemp("publisher")
        if name == "fashion_mnist":
            splits = samples.write_mnist(folder / "fashion-mnist", seed=1)
        else:
            splits = getattr(samples, f"write_{name}")(folder)
        mirror.publish(folder)
        downloads = []
        for remote in IMAGE_SOURCES[name].downloads:
            content = (folder / remote.name).read_bytes()
            sha256 = hashlib.sha256(content).hexdigest()
            downloads.append(replace(remote, size=len(content), sha256=sha256))
        source = replace(IMAGE_SOURCES[name], downloads=tuple(downloads), full_sizes=(64, 37))
        monkeypatch.setitem(IMAGE_SOURCES, name, source)
        return splits

    return publish


@pytest.fixture
def know(monkeypatch):
    """Make tiny splits the images that a data set is known by."""

    def know(name, splits):
        prints = [_identity.fingerprint(Split(*split)) for split in splits]
        monkeypatch.setitem(_identity.FINGERPRINTS, name, prints)
        sizes = tuple(len(labels) for _, labels in splits)
        monkeypatch.setitem(IMAGE_SOURCES, name, replace(IMAGE_SOURCES[name], full_sizes=sizes))

    return know
