"""The forms that people keep their own images in: `.npz`, class folders and Parquet."""

import json
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from edropout._errors import InputError
from edropout.data._containers import reading
from edropout.data._folders import tell, tell_unread
from edropout.data._images._pixels import Encoded, as_pixels, refuse_too_large

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
IMAGE_SUFFIXES |= {".avif", ".ppm", ".pgm", ".pbm"}
_UNREAD_SUFFIXES = (".heic", ".heif", ".svg", ".dcm", ".dng", ".cr2", ".nef", ".psd", ".jxl")
_ROLES = {"train": "train(ing)?", "test": "test(ing)?", "validation": "val(id|idation)?"}


class Part(NamedTuple):
    """Labels as the source has them, and pixels or a function that yields the image files."""

    labels: np.ndarray
    images: np.ndarray | Callable[[], Iterator[Encoded]]


class Listing(NamedTuple):
    """What a source holds, by role. With `names`, the labels are positions in it."""

    where: object
    parts: dict[str, Part]
    files: Sequence[Path] = ()
    names: tuple[str, ...] | None = None

    def splits(self) -> dict[str, Part]:
        """The training set, then the test set if there is one. Contests label theirs -1."""
        if "train" not in self.parts or not self.parts["train"].labels.size:
            raise InputError(f"{self.where} has no training images. Add some, and call them train.")
        hidden = {-1} - set(self.parts["train"].labels.tolist())
        scored = [role for role in ("test", "validation") if role in self.parts]
        scored = [role for role in scored if set(self.parts[role].labels.tolist()) - hidden]
        return {role: self.parts[role] for role in ["train", *scored[:1]]}


def role_of(name: str) -> str | None:
    """Which split a name such as `Training`, `seg_test` or `val-00001.parquet` stands for."""
    for role, word in _ROLES.items():
        if re.search(rf"(?<![a-z]){word}(?![a-z])", name, re.IGNORECASE):
            return role
    return None


def read_npz(file: Path | IO[bytes], where: str) -> Listing:
    with reading(where, "an .npz file of plain arrays"), zipfile.ZipFile(file) as npz:
        members = {name.lower().removesuffix(".npy"): name for name in npz.namelist()}
        keys = {
            role: key[1:]
            for key in members
            for role, word in _ROLES.items()
            if re.fullmatch(f"x_{word}", key) and f"y{key[1:]}" in members
        }
        if "train" not in keys:
            raise InputError(
                f"{where} holds {', '.join(members) or 'nothing'}. Call the arrays x_train and "
                "y_train, and those of a test set x_test and y_test."
            )
        if "test" in keys:
            keys.pop("validation", None)
        total = 0
        for key in keys.values():
            with npz.open(members[f"x{key}"]) as stream:
                is_old = npy.read_magic(stream) == (1, 0)
                read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
                (count, *shape), _, dtype = read_header(stream)
            refuse_too_large(where, total := total + count, tuple(shape), dtype.itemsize)
        parts = {}
        for role, key in keys.items():
            with npz.open(members[f"x{key}"]) as images, npz.open(members[f"y{key}"]) as labels:
                x, y = npy.read_array(images), npy.read_array(labels)
            if y.ndim == 2 and y.shape[1] > 1 and (np.count_nonzero(y, axis=1) == 1).all():
                y = y.argmax(1)  # one-hot
            if y.size != len(x):
                raise InputError(
                    f"{where} has {len(x):,} images in x{key}, and y{key} has shape {y.shape}. "
                    "Give each image one label."
                )
            parts[role] = Part(y.ravel(), as_pixels(x, f"x{key} in {where}") if len(x) else x)
    return Listing(where, parts, [file] if isinstance(file, Path) else [])


def read_class_folders(folder: Path, files: Sequence[Path]) -> Listing:
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    classes = _classify(folder, {path.parent for path in images})
    rows: dict[str, dict[Path, str]] = defaultdict(dict)
    for path in images:
        role, name = classes.get(path.parent, ("unread", ""))
        rows[role][path] = unicodedata.normalize("NFC", name)  # macOS splits accents off
    if all(map(role_of, set(rows["train"].values()))):
        raise InputError(
            f"{folder} holds no folders of images for two or more classes. Arrange them as "
            "CLASS/IMAGE or train/CLASS/IMAGE, or give an .npz file or Parquet files."
        )
    tell_unread(list(rows.pop("unread", ())), "not in a class of the training or the test set")
    tell_unread([p for p in files if p.suffix.lower() in _UNREAD_SUFFIXES], "save as PNG or JPEG")
    parts = {
        role: Part(np.array(list(row.values())), partial(zip, list(map(str, row)), row))
        for role, row in rows.items()
    }
    return Listing(folder, parts)


def _classify(folder: Path, leaves: set[Path]) -> dict[Path, tuple[str, str]]:
    """Return the role and the class of those folders of images that have one."""
    tree: dict[Path, set[Path]] = defaultdict(set)
    for leaf in leaves:
        for each in [leaf, *leaf.parents][: len(leaf.parts) - len(folder.parts)]:
            tree[each.parent].add(each)
    # A class may be called "train" too, but then it holds the images themselves.
    trains = [path for path in tree if path != folder and role_of(path.name) == "train"]
    tops = {"train": folder}
    if trains:
        siblings = tree[min(trains, key=lambda path: len(path.parts)).parent]
        for role in _ROLES:
            _refuse_rivals(role, found := {path for path in siblings if role_of(path.name) == role})
            if found:
                (tops[role],) = found
    classes = {}
    for role, top in tops.items():
        # Pass through the folders that archives add, as in Kaggle's seg_train/seg_train/CLASS.
        while len(tree[top]) == 1 and (role == "train" or tree[top] == {top / top.name}):
            (top,) = tree[top]
        for leaf in (leaf for leaf in leaves if top in leaf.parents):
            classes[leaf] = role, leaf.parts[len(top.parts)]
        if merged := [path for path in tree[top] if len(tree[path]) > 1]:
            tell(f"The folders in {min(merged)} and its likes count as one class")
    return classes


def _refuse_rivals(role: str, folders: set[Path]) -> None:
    if len(folders) > 1:
        one, other, *_ = sorted(folders)
        raise InputError(f"Both {one} and {other} hold a {role} set. Give or keep only one.")


def read_parquet(where: Path, files: Sequence[Path]) -> Listing:
    from pyarrow import parquet

    by_role: dict[str | None, list[Path]] = defaultdict(list)
    for path in files:
        role = role_of(path.name) or role_of(path.parent.name if path.parent != where else "")
        by_role["train" if path == where else role].append(path)
    if set(by_role) == {None}:
        by_role["train"] = by_role.pop(None)
    tell_unread(by_role[None], "neither train, test nor validation by name")
    for role in _ROLES:
        _refuse_rivals(role, {path.parent for path in by_role[role]})
    with reading(files[0], "a Parquet file"):
        schema = parquet.read_schema(files[0])
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    images = [field.name for field in schema if "binary" in str(field.type)]
    labels = [key for key in ("label", "labels", "fine_label") if key in schema.names]
    labels = labels[:1] or [key for key, feature in features.items() if "names" in feature]
    images = [key for key in ("image", "img") if key in images][:1] or images
    if len(images) != 1 or len(labels) != 1:
        raise InputError(
            f"{files[0]} has the columns {', '.join(schema.names)}. Call the one that holds the "
            "image files `image`, and the one with their classes `label`."
        )

    def column(paths: Sequence[Path], key: str) -> Iterator[tuple[str, Any]]:
        for path in paths:
            with reading(path, "a Parquet file"), parquet.ParquetFile(path) as file:
                batches = file.iter_batches(256, columns=[key])
                values = (value for batch in batches for value in batch[key].to_pylist())
                for row, value in enumerate(values):
                    value = value["bytes"] if isinstance(value, dict) else value
                    if value is None and key in images:
                        raise ValueError(f"row {row} holds no image, at most its path")
                    yield f"row {row} of {path}", -1 if value is None else value

    parts = {
        role: Part(
            np.array([label for _, label in column(by_role[role], labels[0])]),
            partial(column, by_role[role], images[0]),
        )
        for role in _ROLES
        if by_role[role]
    }
    return Listing(where, parts, files, tuple(features.get(labels[0], {}).get("names", ())) or None)
