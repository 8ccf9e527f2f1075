"""Data sets as arrays, from the user's files, from TensorFlow Datasets or by download.

The names outside `__all__` serve the rest of this project, and may change.
"""

from edropout.data._downloads import RemoteFile as RemoteFile
from edropout.data._downloads import fetch as fetch
from edropout.data._images import IMAGE_SOURCES, ImageData, Split, download_images, load_images
from edropout.data._images import misread_reason as misread_reason
from edropout.data._libsvm import (
    SPARSE_SOURCES,
    SparseData,
    download_sparse,
    find_sparse_sets,
    read_libsvm,
)
from edropout.data._splits import split_indices

__all__ = [
    "IMAGE_SOURCES",
    "SPARSE_SOURCES",
    "ImageData",
    "SparseData",
    "Split",
    "download_images",
    "download_sparse",
    "find_sparse_sets",
    "load_images",
    "read_libsvm",
    "split_indices",
]
