"""Which copy `load_images` and `download_images` use, and what they record about it."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edropout._errors import InputError
from edropout.data import IMAGE_SOURCES, download_images, load_images
from edropout.data._download import cache_dir
from tests.data import samples
from tests.data.samples import assert_holds

PUBLISHED = ["mnist", "svhn", "cifar10", "cifar100"]


@pytest.fixture
def publish(mirror, monkeypatch, tmp_path_factory):
    """Serve a tiny data set, and make its sizes and checksums the official ones."""

    def publish(name):
        folder = tmp_path_factory.mktemp("publisher")
        splits = getattr(samples, f"write_{name}")(folder)
        mirror.publish(folder)
        downloads = []
        for remote in IMAGE_SOURCES[name].downloads:
            content = (folder / remote.name).read_bytes()
            sha256 = hashlib.sha256(content).hexdigest()
            downloads.append(replace(remote, size=len(content), sha256=sha256))
        source = replace(
            IMAGE_SOURCES[name], downloads=tuple(downloads), full_sizes=(64, 37), fingerprints=()
        )
        monkeypatch.setitem(IMAGE_SOURCES, name, source)
        return splits

    return publish


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.parametrize("own_folder", [True, False])
def test_after_a_download_loading_needs_no_network(publish, mirror, tmp_path, name, own_folder):
    splits = publish(name)
    data_dir = tmp_path / "new" / "folder" if own_folder else None
    paths = download_images(name, data_dir)
    assert set(paths) == set((data_dir or cache_dir()).iterdir())
    mirror.requests.clear()
    assert download_images(name, data_dir) == paths
    data = load_images(name, data_dir)
    assert not mirror.requests
    assert_holds(data, splits)
    assert data.provenance["complete"] is True
    assert [file["official"] for file in data.provenance["files"]] == [True] * len(paths)


def test_an_empty_folder_is_filled(publish, tmp_path):
    splits = publish("cifar100")
    assert_holds(load_images("cifar100", tmp_path), splits)
    assert [path.name for path in tmp_path.iterdir()] == ["cifar-100-binary.tar.gz"]


def test_an_unfinished_download_is_completed(publish, mirror, tmp_path):
    splits = publish("mnist")
    download_images("mnist", tmp_path)[-1].unlink()
    mirror.requests.clear()
    assert_holds(load_images("mnist", tmp_path), splits)
    assert {path.rpartition("/")[2] for path in mirror.requests} == {"t10k-labels-idx1-ubyte.gz"}


@pytest.mark.parametrize("action", [load_images, download_images])
def test_the_users_files_are_not_mixed_with_official_ones(publish, mirror, tmp_path, action):
    publish("mnist")
    samples.write_mnist(tmp_path, seed=1)
    (tmp_path / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(InputError, match="lacks t10k-labels-idx1-ubyte"):
        action("mnist", tmp_path)
    assert not mirror.requests


def test_a_read_only_folder_falls_back_to_the_cache(publish, tmp_path, monkeypatch, capsys):
    splits = publish("cifar10")
    # Permission bits do not bind root, whom containers run tests as.
    monkeypatch.setattr(os, "access", lambda path, mode: (path, mode) != (tmp_path, os.W_OK))
    assert_holds(load_images("cifar10", tmp_path), splits)
    assert "read-only" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_downloads_are_held_to_the_official_checksums(mirror, tmp_path):
    samples.write_mnist(tmp_path / "served")
    mirror.publish(tmp_path / "served")
    with pytest.raises(InputError, match="official file has 9,912,422"):
        load_images("mnist")
    assert not list(cache_dir().iterdir())


def test_offline_every_needed_file_is_named():
    with pytest.raises(InputError, match="make demo") as error:
        load_images("mnist")
    assert all(remote.url in str(error.value) for remote in IMAGE_SOURCES["mnist"].downloads)


def test_a_mistyped_folder_is_refused(tmp_path):
    (tmp_path / "datasets").mkdir()
    with pytest.raises(InputError, match=r"does not exist\. Did you mean .*datasets\?"):
        load_images("mnist", tmp_path / "dataset")
    assert not (tmp_path / "dataset").exists()


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    samples.write_cifar10(tmp_path)
    with pytest.raises(InputError, match="is a file"):
        load_images("cifar10", tmp_path / "cifar-10-binary.tar.gz")


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(InputError, match=r"cifar100.*tfds:NAME"):
        load_images("cifar-100")


def test_provenance_exposes_a_subset(tmp_path):
    samples.write_cifar100(tmp_path)
    content = (tmp_path / "cifar-100-binary.tar.gz").read_bytes()
    provenance = json.loads(json.dumps(load_images("cifar100", tmp_path).provenance))
    assert len(provenance.pop("sha256")) == 64
    file = {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest(), "official": False}
    assert provenance == {
        "name": "cifar100",
        "train_size": 64,
        "test_size": 37,
        "complete": False,
        "files": [{"name": "cifar-100-binary.tar.gz", **file}],
    }


def test_the_hash_follows_the_data_and_not_the_container(tmp_path):
    def hash_in(folder):
        return load_images("cifar100", tmp_path / folder).provenance["sha256"]

    samples.write_cifar100(tmp_path / "a", archive=False)
    samples.write_cifar100(tmp_path / "b", python=True)
    hashes = {hash_in("a"), hash_in("b")}
    assert len(hashes) == 1
    for name in ("train.bin", "test.bin"):
        for label_or_pixel in (1, -1):
            path = tmp_path / "a" / "cifar-100-binary" / name
            content = bytearray(path.read_bytes())
            content[label_or_pixel] ^= 1
            path.write_bytes(content)
            hashes.add(hash_in("a"))
    assert len(hashes) == 5


def test_digits_are_stratified_and_keep_their_labels():
    data = load_images("digits")
    train, test = np.bincount(data.train.labels), np.bincount(data.test.labels)
    assert (train + test).sum() == 1797
    np.testing.assert_allclose(test / (train + test), 0.25, atol=0.005)
    assert (data.train.images.min(), data.train.images.max()) == (0, 255)
    means = np.stack([data.train.images[data.train.labels == c].mean(0) for c in range(10)])
    distances = np.square(data.test.images[:, None] - means[None]).sum((2, 3, 4))
    assert np.mean(distances.argmin(1) == data.test.labels) > 0.8


def test_cached_data_loads_without_the_slow_imports(tmp_path):
    samples.write_cifar100(tmp_path)
    program = (
        "import sys; from edropout.data import load_images; load_images('cifar100', sys.argv[1]);"
        "assert not {'tensorflow_datasets', 'scipy.io', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
