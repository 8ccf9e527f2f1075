"""Which copy `load_images` and `download_images` use, and what they record about it."""

import hashlib
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from edropout._errors import InputError
from edropout.data import (
    IMAGE_SOURCES,
    download_images,
    load_images,
    split_indices,
)
from edropout.data._files import folder_or_cache
from edropout.data._published import fingerprint
from tests.data import samples
from tests.data.samples import assert_holds, shuffled

PUBLISHED = ["mnist", "fashion_mnist", "svhn", "cifar10", "cifar100"]


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.parametrize("own_folder", [True, False])
def test_after_a_download_loading_needs_no_network(publish, mirror, tmp_path, name, own_folder):
    splits = publish(name)
    data_dir = tmp_path / "new" / "folder" if own_folder else None
    paths = download_images(name, data_dir)
    assert set(paths) == set(filter(Path.is_file, folder_or_cache(data_dir).rglob("*")))
    mirror.requests.clear()
    assert download_images(name, data_dir) == paths
    data = load_images(name, data_dir)
    assert not mirror.requests
    assert_holds(data, splits)
    assert data.provenance["complete"] is True
    assert [file["official"] for file in data.provenance["files"]] == [True] * len(paths)


def test_both_mnists_share_a_folder(publish, know, tmp_path):
    sets = {name: publish(name) for name in ("mnist", "fashion_mnist")}
    know("mnist", sets["mnist"])
    for data_dir in (None, tmp_path):
        for name in [*sets, *sets]:
            assert_holds(load_images(name, data_dir), sets[name])


def test_fashion_is_told_from_mnist_in_any_order(know, tmp_path, capsys):
    digits, clothes = (samples.learnable(20, 10, (28, 28, 1), 10, seed) for seed in (0, 1))
    know("mnist", digits)
    know("fashion_mnist", clothes)
    samples.write_npz(tmp_path / "mnist.npz", shuffled(digits))
    provenance = load_images("mnist", tmp_path).provenance
    assert provenance["complete"] and "warning" not in provenance
    assert not capsys.readouterr().err
    samples.write_npz(tmp_path / "mnist.npz", shuffled(clothes))
    provenance = load_images("mnist", tmp_path).provenance
    assert not provenance["complete"] and "those of fashion_mnist" in provenance["warning"]
    assert capsys.readouterr().err == provenance["warning"] + "\n"


@pytest.mark.parametrize("change", ["pixel", "labels", "more", "fewer"])
def test_changed_images_are_not_the_publishers_but_a_subset_may_be(know, tmp_path, change):
    train, (images, labels) = splits = samples.learnable(20, 10, (28, 28, 1), 10)
    know("mnist", splits)
    images[0, 0, 0] ^= change == "pixel"
    rows = {"more": [*range(10), 0], "fewer": range(9)}.get(change, range(10))
    test = images[rows], np.roll(labels[rows], change == "labels")
    samples.write_npz(tmp_path / "mnist.npz", (train, test))
    provenance = load_images("mnist", tmp_path).provenance
    assert not provenance["complete"] and ("warning" in provenance) == (change != "fewer")


@pytest.mark.parametrize("name", ["mnist", "cifar100"])
def test_the_fingerprints_are_those_of_the_real_images(name):
    folder = Path(os.environ.get("DATA_DIR") or "absent", name)
    if not folder.is_dir():
        pytest.skip("DATA_DIR has no copy")
    data = load_images(name, folder)
    assert tuple(map(fingerprint, (data.train, data.test))) == IMAGE_SOURCES[name].fingerprints


def test_an_empty_folder_is_filled(publish, tmp_path):
    splits = publish("cifar100")
    assert_holds(load_images("cifar100", tmp_path), splits)
    assert [path.name for path in tmp_path.iterdir()] == ["cifar-100-binary.tar.gz"]


def test_an_unfinished_download_is_completed(publish, mirror, tmp_path):
    splits = publish("mnist")
    download_images("mnist", tmp_path)[-1].unlink()
    mirror.requests.clear()
    assert_holds(load_images("mnist", tmp_path, source="publisher"), splits)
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
    assert not list(folder_or_cache(None).iterdir())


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


def test_the_splits_are_those_of_stored_runs():
    order = np.random.RandomState(0).permutation(50).tolist()
    for arguments, held_out, end in [((0.0,), 0, 50), ((0.001,), 1, 50), ((0.25, 10), 2, 10)]:
        parts = [part.tolist() for part in split_indices(50, *arguments)]
        assert parts == [order[held_out:end], order[:held_out]]


@pytest.mark.parametrize(
    "path", ["_images._data.ImageData", "_libsvm._data.SparseData", "_libsvm._file.SparseSplit"]
)
def test_the_classes_that_stored_pickles_name_are_found(path):
    module, _, name = path.rpartition(".")
    assert pickle.loads(f"cedropout.data.{module}\n{name}\n.".encode()).__name__ == name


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
        "assert not {'tensorflow_datasets', 'scipy', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


def test_without_tfds_only_its_own_sets_are_refused(publish, monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    splits = publish("mnist")
    samples.write_files(tmp_path, {"mnist/3.0.1/features.json": b"{}"})
    for name in ("tfds:mnist", "tfds:unprepared"):
        with pytest.raises(InputError, match=r"cannot be imported.*Python 3\.15.*older Python"):
            load_images(name, tmp_path)
    assert_holds(load_images("mnist", tmp_path), splits)
    assert "Not reading the prepared copy of mnist" in capsys.readouterr().err
