"""Files as people keep them read like the clean ones."""

import bz2
import gzip
import lzma
import pickle
import shutil
import zipfile

import numpy as np
import pytest

from edropout._errors import InputError
from edropout.data import IMAGE_SOURCES, load_images
from tests.data import samples
from tests.data.samples import assert_holds


@pytest.mark.parametrize("below", ["", "one", "one/two"])
@pytest.mark.parametrize("archive", [True, False])
@pytest.mark.parametrize("python", [True, False])
def test_both_cifars_side_by_side(tmp_path, below, archive, python):
    ten = samples.write_cifar10(tmp_path / below, python=python, archive=archive)
    hundred = samples.write_cifar100(tmp_path / below, python=python, archive=archive)
    for name, classes, splits in (("cifar10", 10, ten), ("cifar100", 100, hundred)):
        data = load_images(name, tmp_path)
        assert_holds(data, splits)
        assert (data.name, data.classes) == (name, classes)
        assert data.train.images.flags.c_contiguous and data.train.images.flags.writeable


def test_svhn_calls_its_zero_ten(tmp_path):
    splits = samples.write_svhn(tmp_path / "svhn")
    assert 0 in splits[0][1]
    assert_holds(load_images("svhn", tmp_path), splits)


@pytest.mark.parametrize(
    ("rename", "pack"),
    [
        (lambda name: name, bytes),
        (lambda name: f"{name}.gz", gzip.compress),
        (lambda name: f"{name}.bz2", bz2.compress),
        (lambda name: f"{name}.xz", lzma.compress),
        (lambda name: f"{name}.gz", bytes),
        (lambda name: name, gzip.compress),
        (lambda name: f"{name}.gz", lambda content: gzip.compress(gzip.compress(content))),
        (lambda name: name.replace("-idx", ".idx"), bytes),
        (lambda name: f"{name}/{name.replace('-idx', '.idx')}", bytes),
        (lambda name: f"mnist/{name.partition('-')[0]}/{name}", bytes),
    ],
    ids=["raw", "gz", "bz2", "xz", "false gz", "hidden gz", "twice", "dotted", "each", "by split"],
)
def test_mnist_however_it_was_saved(tmp_path, rename, pack):
    splits = samples.write_mnist(tmp_path / "clean", gzipped=False)
    files = {rename(path.name): pack(path.read_bytes()) for path in (tmp_path / "clean").iterdir()}
    samples.write_files(tmp_path / "saved", files)
    assert_holds(load_images("mnist", tmp_path / "saved"), splits)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("name", ["mnist", "svhn"])
def test_a_folder_that_was_packed(tmp_path, name, kind):
    splits = getattr(samples, f"write_{name}")(tmp_path / "clean")
    shutil.make_archive(tmp_path / "saved" / name.upper(), kind, tmp_path, "clean")
    assert_holds(load_images(name, tmp_path / "saved"), splits)


def test_torchvisions_folder_with_lookalikes(tmp_path):
    for other in ("EMNIST", "FashionMNIST", "KMNIST"):
        samples.write_mnist(tmp_path / other / "raw", seed=1)
    with pytest.raises(InputError, match="Could not download"):
        load_images("mnist", tmp_path)
    for gzipped in (True, False):
        splits = samples.write_mnist(tmp_path / "MNIST" / "raw", gzipped=gzipped)
    assert_holds(load_images("mnist", tmp_path), splits)


def test_keras_folder(tmp_path):
    datasets = tmp_path / ".keras" / "datasets"
    samples.write_mnist(datasets / "fashion-mnist", seed=1)
    mnist = (x, y), (x_test, y_test) = samples.learnable(9, 5, (28, 28, 1), 10)
    arrays = {"x_train": x[..., 0], "y_train": y, "x_test": x_test[..., 0], "y_test": y_test}
    np.savez_compressed(datasets / "mnist.npz", **arrays)
    ten = samples.write_cifar10(datasets / "cifar-10-batches-py-target", python=True, archive=False)
    hundred = samples.write_cifar100(datasets, python=True)
    (datasets / "cifar-100-python.tar.gz").rename(datasets / "cifar-100-python-target_archive")
    for name, splits in (("mnist", mnist), ("cifar10", ten), ("cifar100", hundred)):
        assert_holds(load_images(name, datasets.parent), splits)


def python2_pickle(planes, labels):
    """The opcodes of the official files, whose strings are all byte strings."""

    def string(content):
        return pickle.BINSTRING + len(content).to_bytes(4, "little") + content

    def integers(*values):
        return b"".join(pickle.BININT + v.to_bytes(4, "little", signed=True) for v in values)

    dtype = b"cnumpy\ndtype\n(" + string(b"u1") + integers(0, 1) + b"tR"
    dtype += b"(" + integers(3) + string(b"|") + b"NNN" + integers(-1, -1, 0) + b"tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(" + integers(0) + b"t"
    array += string(b"b") + b"tR(" + integers(1) + b"(" + integers(*planes.shape) + b"t" + dtype
    array += pickle.NEWFALSE + string(planes.tobytes()) + b"tb"
    items = string(b"data") + array + string(b"fine_labels") + b"](" + integers(*labels) + b"e"
    return b"\x80\x02}(" + items + b"u."


@pytest.mark.parametrize(
    "dumps",
    [
        lambda planes, y: python2_pickle(planes, y.tolist()),
        lambda planes, y: pickle.dumps({b"data": planes, b"fine_labels": y.tolist()}, 2),
        lambda planes, y: pickle.dumps({"data": planes, "fine_labels": y}, 5),
        lambda planes, y: pickle.dumps({"data": planes.copy("F"), "fine_labels": list(y)}, 4),
        lambda planes, y: pickle.dumps({"data": planes.copy("F"), "fine_labels": y.astype(">i8")}),
    ],
    ids=["python 2", "protocol 2", "protocol 5", "numpy scalars", "big-endian"],
)
def test_pickles_of_every_age(tmp_path, dumps):
    splits = samples.learnable(9, 5, (32, 32, 3), 100)
    for name, (images, labels) in zip(("train", "test"), splits, strict=True):
        planes = images.transpose(0, 3, 1, 2).reshape(-1, 3072)
        (tmp_path / name).write_bytes(dumps(planes, labels))
    assert_holds(load_images("cifar100", tmp_path), splits)


def test_unrelated_files_and_link_loops_are_passed_over(tmp_path):
    samples.write_files(tmp_path, {"train": b"+1 3:1\n", "test": b"-1 2:1\n"})
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "self").symlink_to(tmp_path / "self")
    (tmp_path / "dangling").symlink_to(tmp_path / "nowhere")
    splits = samples.write_cifar100(tmp_path / "z")
    assert_holds(load_images("cifar100", tmp_path), splits)


def test_two_different_copies_are_ambiguous(tmp_path):
    splits = samples.write_mnist(tmp_path / "a", gzipped=False)
    samples.write_mnist(tmp_path / "b", gzipped=False)
    assert_holds(load_images("mnist", tmp_path), splits)
    samples.write_mnist(tmp_path / "b", gzipped=False, seed=1)
    with pytest.raises(InputError, match=r"different copies .*/a and .*/b\. Give the one"):
        load_images("mnist", tmp_path)


@pytest.mark.parametrize("saved_as", ["archive.zip", "archive (1).zip", "download", "a/b/c.ZIP"])
def test_kaggles_zip_under_any_name(tmp_path, saved_as):
    splits = samples.write_mnist(tmp_path / "clean", gzipped=False)
    path = tmp_path / "data" / saved_as
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (tmp_path / "clean").iterdir():
            archive.write(file, file.name.replace("-idx", ".idx"))
            archive.write(file, f"{file.name}/{file.name}")
    assert_holds(load_images("mnist", tmp_path / "data"), splits)


@pytest.mark.parametrize("below", ["", "Fashion-MNIST", "FashionMNIST/raw"])
def test_fashion_mnist_is_found(tmp_path, below):
    samples.write_mnist(tmp_path / "MNIST" / "raw")
    splits = samples.write_mnist(tmp_path / below, seed=1)
    data = load_images("fashion_mnist", tmp_path)
    assert_holds(data, splits)
    assert data.class_names[9] == "Ankle boot"


@pytest.mark.parametrize("below", ["", "sets/Fashion_MNIST"])
@pytest.mark.parametrize("form", ["npz", "folders", "numbered folders", "parquet"])
def test_a_named_set_in_the_users_forms_keeps_its_publishers_labels(tmp_path, form, below):
    splits = samples.learnable(20, 10, (28, 28, 1), 10)
    names = IMAGE_SOURCES["fashion_mnist"].class_names
    for role, (images, labels) in zip(("train", "test"), splits, strict=True):
        if form == "npz":
            samples.write_npz(tmp_path / below / "saved.npz", splits)
        elif form == "parquet":
            samples.write_parquet(
                tmp_path / below / f"data/{role}-0.parquet", (images, labels), names
            )
        else:
            folders = [name.replace("/", "_") for name in names] if form == "folders" else range(10)
            in_colour = images.repeat(3, -1), labels
            samples.write_class_folders(tmp_path / below / role, in_colour, folders)
    data = load_images("fashion_mnist", tmp_path)
    samples.assert_same_examples(data.train, splits[0])
    samples.assert_same_examples(data.test, splits[1])
    assert data.class_names == names


def test_other_images_are_not_taken_for_a_named_set(tmp_path, capsys):
    ten = samples.learnable(20, 10, (32, 32, 3), 10)
    samples.write_npz(tmp_path / "cifar10.npz", ten)
    samples.write_class_folders(tmp_path / "pets", ten[0], range(10))
    with pytest.raises(InputError, match="Could not download"):
        load_images("svhn", tmp_path)
    assert_holds(load_images("cifar10", tmp_path), ten)
    (tmp_path / "cifar10.npz").rename(tmp_path / "saved.npz")
    for name, reason in (("cifar100", "lacks half of the classes"), ("mnist", "(32, 32, 3)")):
        with pytest.raises(InputError, match="Could not download"):
            load_images(name, tmp_path)
        assert reason in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mnist", "mnist_train.csv"),
        ("mnist", "mnist.pkl.gz"),
        ("mnist", "archive.zip"),
        ("mnist", "train-images-idx3-ubyte (1).gz"),
        ("mnist", "a/b/c/d/train-images-idx3-ubyte"),
        ("mnist", "KMNIST/raw/train-images-idx3-ubyte"),
        ("cifar10", "cifar-10-python.tar.gz.crdownload"),
        ("cifar10", "train.7z"),
        ("svhn", "svhn/train/digitStruct.mat"),
    ],
)
def test_what_looks_like_the_data_is_named_before_a_download(tmp_path, capsys, name, file):
    samples.write_files(tmp_path, {file: b"?", "notes.txt": b"?", "cifar-100-python.tar.gz": b"?"})
    with pytest.raises(InputError, match="Could not download"):
        load_images(name, tmp_path)
    assert capsys.readouterr().err.startswith(f"Not reading {tmp_path / file}: ")
