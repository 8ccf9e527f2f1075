"""Data sets as arrays, from the user's files, from TensorFlow Datasets or by download."""

from edropout.data._images import ImageData, Split
from edropout.data._sources import IMAGE_SOURCES, download_images, load_images

__all__ = ["IMAGE_SOURCES", "ImageData", "Split", "download_images", "load_images"]
