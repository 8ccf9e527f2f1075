"""The image data sets, by name. A new one is one more entry in `IMAGE_SOURCES`."""

from pathlib import Path
from typing import Protocol

from edropout._errors import InputError
from edropout.data import _formats, _tfds
from edropout.data._digits import BundledDigits
from edropout.data._download import RemoteFile
from edropout.data._images import ImageData
from edropout.data._published import PublishedImages


class ImageSource(Protocol):
    def load(self, name: str, data_dir: Path | None) -> ImageData: ...

    def download(self, name: str, data_dir: Path | None) -> list[Path]: ...


_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist"
_SVHN = "http://ufldl.stanford.edu/housenumbers"
_CIFAR = "https://www.cs.toronto.edu/~kriz"
_CIFAR10_FILES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")

IMAGE_SOURCES: dict[str, ImageSource] = {
    "mnist": PublishedImages(
        classes=10,
        full_sizes=(60_000, 10_000),
        downloads=(
            RemoteFile(
                f"{_MNIST}/train-images-idx3-ubyte.gz",
                9_912_422,
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            ),
            RemoteFile(
                f"{_MNIST}/train-labels-idx1-ubyte.gz",
                28_881,
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            ),
            RemoteFile(
                f"{_MNIST}/t10k-images-idx3-ubyte.gz",
                1_648_877,
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            ),
            RemoteFile(
                f"{_MNIST}/t10k-labels-idx1-ubyte.gz",
                4_542,
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            ),
        ),
        layouts=(_formats.idx_files(), _formats.keras_mnist()),
        archive_stem="mnist",
        tfds_name="mnist",
        other_checksums=("731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1",),
        fingerprints=("2e141b97ecca6bc0", "f38f8aab38e092f5"),
    ),
    "svhn": PublishedImages(
        classes=10,
        full_sizes=(73_257, 26_032),
        downloads=(
            RemoteFile(
                f"{_SVHN}/train_32x32.mat",
                182_040_794,
                "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
            ),
            RemoteFile(
                f"{_SVHN}/test_32x32.mat",
                64_275_384,
                "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
            ),
        ),
        layouts=(_formats.svhn_matrices(),),
        archive_stem="svhn",
        tfds_name="svhn_cropped",
    ),
    "cifar10": PublishedImages(
        classes=10,
        full_sizes=(50_000, 10_000),
        downloads=(
            RemoteFile(
                f"{_CIFAR}/cifar-10-binary.tar.gz",
                170_052_171,
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            ),
        ),
        layouts=(
            _formats.cifar_binary(_CIFAR10_FILES, label_bytes=1, classes=10),
            _formats.cifar_pickles(_CIFAR10_FILES, label_key="labels", classes=10),
        ),
        archive_stem="cifar-?10(-binary|-python|-batches-bin|-batches-py)?",
        tfds_name="cifar10",
        other_checksums=("6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",),
    ),
    "cifar100": PublishedImages(
        classes=100,
        full_sizes=(50_000, 10_000),
        downloads=(
            RemoteFile(
                f"{_CIFAR}/cifar-100-binary.tar.gz",
                168_513_733,
                "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
            ),
        ),
        layouts=(
            _formats.cifar_binary(("train", "test"), label_bytes=2, classes=100),
            _formats.cifar_pickles(("train", "test"), label_key="fine_labels", classes=100),
        ),
        archive_stem="cifar-?100(-binary|-python)?",
        tfds_name="cifar100",
        other_checksums=("85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",),
    ),
    "digits": BundledDigits(),
}


def load_images(name: str, data_dir: Path | None = None) -> ImageData:
    """Read a data set into memory, downloading it only if no copy is found.

    Args:
        name: A key of `IMAGE_SOURCES`, or `"tfds:NAME"` for a TensorFlow Datasets set.
        data_dir: An existing folder to search and to download to. The default is the cache.

    >>> digits = load_images("digits")
    >>> digits.train.images.shape, digits.test.labels.shape, digits.classes
    ((1352, 28, 28, 1), (445,), 10)
    """
    return _source(name).load(name, data_dir)


def download_images(name: str, data_dir: Path | None = None) -> list[Path]:
    """Make `load_images(name, data_dir)` work offline, and return the paths that it will read.

    `data_dir` is created if need be. A copy that is already there is checked and kept.

    >>> download_images("digits")  # these ship with scikit-learn
    []
    """
    return _source(name).download(name, data_dir)


def _source(name: str) -> ImageSource:
    if name.startswith(_tfds.PREFIX):
        return _tfds.TfdsImages()
    if name not in IMAGE_SOURCES:
        raise InputError(
            f"There is no data set {name!r}. Choose from {', '.join(IMAGE_SOURCES)}, or write "
            f"{_tfds.PREFIX}NAME for one from TensorFlow Datasets."
        )
    return IMAGE_SOURCES[name]
