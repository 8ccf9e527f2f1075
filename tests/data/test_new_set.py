"""A section in `_published.toml` is all that a new image set needs."""

import hashlib
import tomllib
from itertools import combinations

import pytest

from edropout._errors import InputError
from edropout.data import IMAGE_SOURCES, download_images, load_images
from edropout.data._published import SHARE_A_FOLDER, _publication
from tests.data import samples
from tests.data.samples import assert_holds

SECTION = """
[{name}]
class_names = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]
shape = [28, 28, 1]
full_sizes = [64, 37]
editions.idx = {files}
downloads = [{downloads}]
"""
DOWNLOAD = '{{ url = "https://publisher.invalid/{}", sha256 = "{}" }}'
# Each has MNIST's file names, or names that end in them.
NEW_SETS = [("kmnist", ""), ("hiragana", ""), ("mnist_rotated", ""), ("emnist", "emnist-digits-")]


@pytest.fixture(params=NEW_SETS, ids=lambda param: param[0])
def added(request, mirror, monkeypatch, tmp_path_factory):
    """The name and the images of a set that was added, and that the mirror serves."""
    (name, prefix), folder = request.param, tmp_path_factory.mktemp("publisher")
    splits = samples.write_mnist(folder, seed=1)
    files = IMAGE_SOURCES["mnist"].editions[0].files
    downloads = []
    for file in files:
        path, content = f"{name}/{prefix}{file}.gz", (folder / f"{file}.gz").read_bytes()
        mirror.files[f"/{path}"] = content
        downloads.append(DOWNLOAD.format(path, hashlib.sha256(content).hexdigest()))
    files = [prefix + file for file in files]
    known = tomllib.loads(SECTION.format(name=name, files=files, downloads=", ".join(downloads)))
    monkeypatch.setitem(IMAGE_SOURCES, name, _publication(name, known[name]))
    return name, splits


@pytest.mark.parametrize("where", ["torchvision's folder", "the cache"])
def test_it_and_mnist_never_get_each_others_files(added, publish, mirror, tmp_path, where):
    name, splits = added
    if data_dir := None if where == "the cache" else tmp_path:
        mnist = samples.write_mnist(tmp_path / "MNIST/raw")
    else:
        mnist = publish("mnist")
    for _ in ("downloaded", "found"):
        mirror.requests.clear()
        assert_holds(load_images("mnist", data_dir), mnist)
        assert_holds(load_images(name, data_dir), splits)
    assert not mirror.requests


def test_it_is_not_taken_for_mnist(added, tmp_path):
    download_images(added[0], tmp_path)
    with pytest.raises(InputError, match="Could not download"):
        load_images("mnist", tmp_path)


def test_a_source_that_it_lacks_is_refused(added):
    with pytest.raises(InputError, match="none is offered from Hugging Face"):
        load_images(added[0], source="huggingface")


def test_the_sets_that_share_a_folder_have_no_file_name_in_common():
    for one, other in combinations(SHARE_A_FOLDER, 2):
        assert IMAGE_SOURCES[one].file_names.isdisjoint(IMAGE_SOURCES[other].file_names)
