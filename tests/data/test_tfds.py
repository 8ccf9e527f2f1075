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
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader

from edropout._errors import InputError
from edropout.data import IMAGE_SOURCES, download_images, load_images
from edropout.data._images import _memory
from tests.data import samples
from tests.data.samples import assert_same_examples, png
from tests.data.server import closed_port_url

TRAIN, TEST = samples.learnable(24, 9, (8, 12, 3), 3)
URL = f"{closed_port_url()}/shapes/labels.txt"
LABELS = " ".join(map(str, TRAIN[1])).encode()
LISTED = tfds.download.checksums.UrlInfo(
    len(LABELS), hashlib.sha256(LABELS).hexdigest(), "labels.txt"
)

without_tensorflow = pytest.mark.skipif(
    bool(importlib.util.find_spec("tensorflow")), reason="TensorFlow is installed"
)


def examples(images, labels):
    return [{"image": png(x), "label": y} for x, y in zip(images, labels, strict=True)]


def features(shape=(8, 12, 3), classes=3):
    return {
        "image": tfds.features.Image(shape=shape),
        "label": tfds.features.ClassLabel(num_classes=classes),
    }


def prepare(splits, described=None, *, dataset="shapes", root=None):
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

    builder = Builder(data_dir=root or os.environ["TFDS_DATA_DIR"], file_format="array_record")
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
        labels = [int(word) for word in dl_manager.download(URL).read_text().split()]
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


def test_tfrecord_files_need_no_tensorflow():
    folder = prepare({"train": examples(*TRAIN), "test": examples(*TEST)})
    for shard in list(folder.glob("*.array_record-*")):
        reader = ArrayRecordReader(str(shard))
        records = reader.read_all()
        reader.close()
        shard.unlink()
        framed = b"".join(len(r).to_bytes(8, "little") + b"CRC1" + r + b"CRC2" for r in records)
        last = shard.with_name(shard.name.replace("array_record", "tfrecord"))
        last.write_bytes(framed)
    info = folder / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    assert_same_examples(load_images("tfds:shapes").train, TRAIN)
    last.write_bytes(framed[:-9])
    with pytest.raises(InputError, match=last.name):
        load_images("tfds:shapes")


def test_an_unprepared_set_is_downloaded_through_the_mirror(mirror):
    mirror.files["/shapes/labels.txt"] = LABELS
    (folder,) = download_images("tfds:downloaded_shapes")
    assert list(folder.glob("*.array_record-*"))
    assert_same_examples(load_images("tfds:downloaded_shapes").train, TRAIN)
    assert mirror.requests == ["/shapes/labels.txt"]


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
@pytest.mark.parametrize("name", ["fashion_mnist", "cifar100", "svhn_cropped"])
def test_a_stock_builder_asks_for_tensorflow_before_downloading(mirror, name):
    with pytest.raises(InputError, match="needs TensorFlow"):
        load_images(f"tfds:{name}")
    assert not mirror.requests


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
    monkeypatch.setattr(_memory, "memory_bytes", lambda: TRAIN[0].nbytes)
    with pytest.raises(InputError, match="does not fit in memory"):
        load_images("tfds:shapes")


@pytest.mark.parametrize("damage", [Path.unlink, lambda shard: os.truncate(shard, 1000)])
def test_a_damaged_shard_is_named(damage):
    shard = max(prepare({"train": examples(*TRAIN)}).glob("*.array_record-*"))
    damage(shard)
    with pytest.raises(InputError, match=f"{shard.name}.*prepare or copy it again"):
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
