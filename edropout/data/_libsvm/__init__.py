"""Sparse rows in LIBSVM's text format: reading a set, and finding the sets in a folder."""

from edropout.data._libsvm._data import SparseData, read_libsvm
from edropout.data._libsvm._sources import SPARSE_SOURCES, download_sparse, find_sparse_sets

__all__ = ["SPARSE_SOURCES", "SparseData", "download_sparse", "find_sparse_sets", "read_libsvm"]
