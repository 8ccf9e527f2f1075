"""Real TFDS builders and record files. They hand over PNG bytes, so they need no TensorFlow."""

import hashlib
import importlib.util
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

from edropout._errors import InputError
from edropout.data import IMAGE_SOURCES, _pixels, download_images, load_images
from tests.data import samples
from tests.data.samples import assert_same_examples, png
from tests.data.server import closed_port_url

tfds = pytest.importorskip("tensorflow_datasets", reason="TFDS cannot be installed on Python 3.15")

TRAIN, TEST = samples.learnable(24, 9, (8, 12, 3), 3)
URL = f"{closed_port_url()}/shapes/labels.txt"
LABELS = " ".join(map(str, TRAIN[1])).encode()
LISTED = tfds.download.checksums.UrlInfo(
    len(LABELS), hashlib.sha256(LABELS).hexdigest(), "labels.txt"
)

HAS_TENSORFLOW = bool(importlib.util.find_spec("tensorflow"))
without_tensorflow = pytest.mark.skipif(HAS_TENSORFLOW, reason="TensorFlow is installed")


def examples(images, labels):
    return [{"image": png(x), "label": y} for x, y in zip(images, labels, strict=True)]


def features(shape=(8, 12, 3), classes=3):
    return {
        "image": tfds.features.Image(shape=shape),
        "label": tfds.features.ClassLabel(num_classes=classes),
    }


def prepare(splits, described=None, *, dataset="shapes", root=None, file_format="array_record"):
    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = dataset
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(described or features())
            )

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            yield from enumerate(rows)

    builder = Builder(data_dir=root or os.environ["TFDS_DATA_DIR"], file_format=file_format)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder.download_and_prepare(download_config=config)
    return Path(builder.data_dir)


class DownloadedShapes(tfds.core.GeneratorBasedBuilder):
    """Known to TFDS by name, but not yet prepared."""

    VERSION = tfds.core.Version("1.0.0")
    url_infos: ClassVar = {URL: LISTED}  # what a builder's checksums.tsv gives

    def _info(self):
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features()))

    def _split_generators(self, dl_manager):
        *_, url = self.url_infos
        labels = [int(word) for word in dl_manager.download(url).read_text().split()]
        return {
            "train": self._generate_examples(TRAIN[0], labels),
            "test": self._generate_examples(*TEST),
        }

    def _generate_examples(self, images, labels):
        yield from enumerate(examples(images, labels))


@pytest.mark.parametrize("own_folder", [True, False])
def test_a_prepared_set_reads_as_tfds_reads_it(tmp_path, own_folder):
    root = tmp_path if own_folder else None
    folder = prepare({"train": examples(*TRAIN), "test": examples(*TEST)}, root=root)
    data = load_images("tfds:shapes", root)
    assert_same_examples(data.train, TRAIN)
    assert_same_examples(data.test, TEST)
    source = tfds.builder_from_directory(folder).as_data_source("train")
    np.testing.assert_array_equal(data.train.images, [row["image"] for row in source])
    assert (data.classes, data.provenance["complete"]) == (3, None)
    assert len(data.provenance["files"]) == 4
    assert str(folder.parent.parent) not in json.dumps(data.provenance)
    assert load_images("tfds:shapes:1.0.0", root).provenance["sha256"] == data.provenance["sha256"]


def test_a_prepared_copy_is_used_instead_of_a_download(mirror, tmp_path):
    train, test = samples.learnable(12, 5, (28, 28, 1), 10)
    splits = {"train": examples(*train), "test": examples(*test)}
    folder = prepare(splits, features((28, 28, 1), 10), dataset="mnist")
    for data_dir in (None, tmp_path):
        data = load_images("mnist", data_dir)
        assert_same_examples(data.train, train)
        assert data.provenance["complete"] is False
    assert download_images("mnist") == [folder]
    assert not mirror.requests


def test_a_prepared_copy_of_a_named_set_has_the_publishers_classes():
    names = IMAGE_SOURCES["fashion_mnist"].class_names
    images, labels = train = samples.learnable(20, 1, (28, 28, 1), 10)[0]
    backwards = tfds.features.ClassLabel(names=[name.upper() for name in reversed(names)])
    rows = examples(images, 9 - labels)
    described = features((28, 28, 1)) | {"label": backwards}
    prepare({"train": rows, "test": rows}, described, dataset="fashion_mnist")
    data = load_images("fashion_mnist")
    assert_same_examples(data.train, train)
    assert data.class_names == names


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_a_prepared_set_keeps_the_hash_of_earlier_releases(file_format):
    if file_format == "tfrecord" and not HAS_TENSORFLOW:
        pytest.skip("TensorFlow is not installed")
    train, _ = samples.patterned(72, 9, (8, 12, 3), 3)
    rows = [row | {"note": "not read"} for row in examples(*train)]
    described = features() | {"note": tfds.features.Text()}
    splits = {"train": rows, "test": rows[:9]}
    prepare(splits, described, file_format=file_format)
    assert load_images("tfds:shapes").provenance["sha256"][:16] == "638143df0df94218"


@without_tensorflow
def test_tfrecord_files_ask_for_tensorflow_and_do_not_stop_a_download(publish, capsys):
    splits = publish("mnist")
    folder = prepare({"train": examples(*splits[0])}, features((28, 28, 1), 10), dataset="mnist")
    info = folder / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    with pytest.raises(InputError, match=r"needs TensorFlow to read.*pip install tensorflow"):
        load_images("tfds:mnist")
    samples.assert_holds(load_images("mnist"), splits)
    assert f"TFRecord files in {folder}" in capsys.readouterr().err


def test_an_unprepared_set_is_downloaded_through_the_mirror(mirror):
    mirror.files["/shapes/labels.txt"] = LABELS
    (folder,) = download_images("tfds:downloaded_shapes")
    assert list(folder.glob("*.array_record-*"))
    assert_same_examples(load_images("tfds:downloaded_shapes").train, TRAIN)
    assert mirror.requests == ["/shapes/labels.txt"]


def test_without_a_mirror_tfds_downloads_its_own_files(mirror, monkeypatch):
    mirror.files["/labels.txt"] = LABELS
    monkeypatch.setattr(DownloadedShapes, "url_infos", {f"{mirror.url}/labels.txt": LISTED})
    monkeypatch.delenv("EDROPOUT_MIRROR")
    assert_same_examples(load_images("tfds:downloaded_shapes").train, TRAIN)


def test_a_mirror_may_lack_the_files_of_other_configs(mirror, monkeypatch, capsys):
    other = f"{closed_port_url()}/large.zip"
    listed = {other: replace(LISTED, filename="large.zip"), URL: LISTED}
    configs = [tfds.core.BuilderConfig(name=name) for name in ("small", "large")]

    class ConfiguredShapes(DownloadedShapes):
        url_infos, BUILDER_CONFIGS = listed, configs

    mirror.files["/labels.txt"] = LABELS
    assert_same_examples(load_images("tfds:configured_shapes").train, TRAIN)
    assert f"EDROPOUT_MIRROR cannot give {other}" in capsys.readouterr().err
    for name in ("configured_shapes", "configured_shapes/small"):
        assert download_images(f"tfds:{name}")[0].parent.name == "small"
    assert "prepares" not in capsys.readouterr().err


def test_offline_an_unprepared_set_names_its_file():
    with pytest.raises(InputError, match="make demo") as error:
        load_images("tfds:downloaded_shapes")
    assert URL in str(error.value)


@without_tensorflow
def test_a_builder_that_needs_tensorflow_says_so(mirror, monkeypatch):
    mirror.files["/shapes/labels.txt"] = LABELS
    # TFDS encodes an array, unlike PNG bytes, with TensorFlow.
    rows = [(0, {"image": TRAIN[0][0], "label": 0})]
    monkeypatch.setattr(DownloadedShapes, "_generate_examples", lambda *_: iter(rows))
    with pytest.raises(InputError, match="needs TensorFlow"):
        load_images("tfds:downloaded_shapes")


def test_validation_stands_in_for_an_unlabelled_test_split():
    hidden = examples(TRAIN[0][:4], [-1] * 4)
    prepare({"train": examples(*TRAIN), "test": hidden, "validation": examples(*TEST)})
    data = load_images("tfds:shapes")
    assert_same_examples(data.test, TEST)
    assert data.provenance["test_split"] == "validation"


def test_a_lone_training_split_gives_up_a_quarter():
    prepare({"train": examples(*TRAIN)}, features(shape=(None, None, 3)))
    data = load_images("tfds:shapes")
    assert np.bincount(data.test.labels).tolist() == [2, 2, 2]
    assert len({bytes(image) for image in [*data.train.images, *data.test.images]}) == 24


def test_images_of_several_sizes_are_refused():
    rows = examples(*TRAIN) + examples(TEST[0][:, :4], TEST[1])
    prepare({"train": rows}, features(shape=(None, None, 3)))
    with pytest.raises(InputError, match="no fixed size"):
        load_images("tfds:shapes")


def test_a_set_too_large_for_memory_is_refused(monkeypatch):
    prepare({"train": examples(*TRAIN)})
    monkeypatch.setattr(_pixels, "memory_bytes", lambda: TRAIN[0].nbytes)
    with pytest.raises(InputError, match="does not fit in memory"):
        load_images("tfds:shapes")


@pytest.mark.parametrize("damage", [Path.unlink, lambda shard: os.truncate(shard, 1000)])
def test_a_set_with_a_damaged_shard_is_named(damage):
    shard = max(prepare({"train": examples(*TRAIN)}).glob("*.array_record-*"))
    damage(shard)
    with pytest.raises(InputError, match=f"{shard.parent} .*prepare or copy it again"):
        load_images("tfds:shapes")


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("cats_vs_dogs", "no fixed size"),
        ("downsampled_imagenet", "not an image classification set"),
        ("fashion_mnst", r"Did you mean tfds:fashion_mnist\?"),
        ("huggingface:mnist", "Community sets"),
        ("", "not a name"),
    ],
)
def test_unsuitable_names_are_refused_before_any_download(mirror, name, fault):
    with pytest.raises(InputError, match=fault):
        load_images(f"tfds:{name}")
    assert not mirror.requests
