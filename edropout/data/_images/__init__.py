"""Labelled images: the published sets, TensorFlow Datasets' and the user's own."""

from edropout.data._images._data import ImageData, Split, with_provenance
from edropout.data._images._misread import misread_reason
from edropout.data._images._sources import IMAGE_SOURCES, download_images, load_images

__all__ = [
    "IMAGE_SOURCES",
    "ImageData",
    "Split",
    "download_images",
    "load_images",
    "misread_reason",
    "with_provenance",
]
