"""What is known of a published image set, and reading a copy of it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edropout.data._containers import BadFileError, read_archive, read_file, standard_name
from edropout.data._downloads import RemoteFile
from edropout.data._images._data import ImageData, describe_files, with_provenance
from edropout.data._images._formats import Layout
from edropout.data._images._listing import Listing
from edropout.data._images._own import gather


class Copy(NamedTuple):
    """A data set in memory, and the files or the folder that it was read from."""

    data: ImageData
    paths: list[Path]


@dataclass(frozen=True)
class Publication:
    class_names: tuple[str, ...]
    shape: tuple[int, int, int]
    full_sizes: tuple[int, int]  # training and test examples
    downloads: tuple[RemoteFile, ...]
    hub_folder: str  # of the second source, Hugging Face's Parquet files
    layouts: tuple[Layout, ...]
    archive_stem: str  # a regular expression for the names of archives that hold a layout
    tfds_name: str
    other_checksums: tuple[str, ...] = ()  # of official files that we read but do not download

    @property
    def classes(self) -> int:
        return len(self.class_names)

    def read_listing(self, name: str, listing: Listing) -> ImageData:
        """Read a copy that is in one of the forms of the user's own images."""
        return gather(name, listing, self.class_names, self.shape, self.full_sizes)

    def read_files(self, name: str, paths: list[Path]) -> ImageData:
        """Read a layout's files, or one archive that holds them."""
        official = {*(remote.sha256 for remote in self.downloads), *self.other_checksums}
        wanted = {file for layout in self.layouts for file in layout.files}
        with ThreadPoolExecutor(1) as pool:  # hashing overlaps with decompressing
            files = pool.submit(describe_files, paths, official)
            if standard_name(paths[0].name) in wanted:
                blobs = {standard_name(path.name): read_file(path) for path in paths}
            else:
                blobs = read_archive(paths[0], wanted)
            layout = next((each for each in self.layouts if set(each.files) <= set(blobs)), None)
            if not layout:
                raise BadFileError(f"{paths[0]} lacks {self.missing(set(blobs))}")
            splits = layout.decode([blobs[file] for file in layout.files], self.shape, self.classes)
        return with_provenance(
            name,
            *splits,
            classes=self.classes,
            full_sizes=self.full_sizes,
            files=files.result(),
            class_names=self.class_names,
        )

    def missing(self, present: set[str]) -> str:
        """Name the files that the most nearly present layout lacks."""
        nearest = max(self.layouts, key=lambda layout: len(present.intersection(layout.files)))
        return ", ".join(name for name in nearest.files if name not in present)
