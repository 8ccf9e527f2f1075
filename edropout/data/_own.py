"""The three forms of the user's own images: class folders, an `.npz` file, and Parquet files."""

import json
import math
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from edropout._errors import InputError
from edropout.data._files import reading, tell, tell_unread, visible_files
from edropout.data._images import UNLABELLED, Listing, Part
from edropout.data._pixels import Encoded, arrays_to_bytes, refuse_too_large

_ROLES = {"train": "train(ing)?", "test": "test(ing)?", "validation": "val(id|idation)?"}
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
IMAGE_SUFFIXES |= {".avif", ".ppm", ".pgm", ".pbm"}
_UNREAD_SUFFIXES = (".heic", ".heif", ".svg", ".dcm", ".dng", ".cr2", ".nef", ".psd", ".jxl")
_SPLIT_NAME = re.compile(
    rf"({'|'.join(_ROLES.values())})[-_ ]?(set|data|images)?\d*", re.IGNORECASE
)
_STRUCTURAL_NAMES = ("images", "jpegimages", "annotations")
_MOST_CHANNELS = 4
_PARQUET = "a Parquet file"
_ROWS_AT_ONCE = 256


def list_path(path: Path) -> Listing:
    if path.is_file():
        if path.suffix.lower() == ".parquet":
            return read_parquet(path, [path])
        if path.suffix.lower() == ".npz":
            return read_npz(path, str(path))
        raise InputError(f"{path} is no .npz or .parquet file. If it is an archive, unpack it.")
    files = visible_files(path, depth=16)
    shards = [file for file in files if file.suffix == ".parquet" and file.stem != "metadata"]
    has_images = any(file.suffix.lower() in IMAGE_SUFFIXES for file in files)
    if shards and (not has_images or any(role_of(str(s.relative_to(path))) for s in shards)):
        return read_parquet(path, shards)
    return _read_class_folders(path, files)


def role_of(name: str) -> str | None:
    """Which split a name such as `Training`, `seg_test` or `val-00001.parquet` stands for."""
    for role, word in _ROLES.items():
        if re.search(rf"(?<![a-z]){word}(?![a-z])", name, re.IGNORECASE):
            return role
    return None


def _refuse_rivals(role: str, folders: Collection[Path]) -> None:
    if len(folders) > 1:
        one, other, *_ = sorted(folders)
        raise InputError(f"Both {one} and {other} hold a {role} set. Give or keep only one.")


# Class folders, with or without a folder for each split above them.


class ImageTree:
    """The folders below `root` that lead to images."""

    def __init__(self, root: Path, with_images: set[Path]) -> None:
        self.root, self.with_images = root, with_images
        self._children: dict[Path, set[Path]] = defaultdict(set)
        for leaf in with_images:
            for folder in [leaf, *leaf.parents][: len(leaf.parts) - len(root.parts)]:
                self._children[folder.parent].add(folder)
        self.parents = set(self._children)

    def children(self, folder: Path) -> list[Path]:
        return sorted(self._children.get(folder, ()))

    def unwrapped(self, folder: Path, classes: Collection[str] = ()) -> Path:
        """Pass through only children, as in `seg_train/seg_train`, unless they name a class."""
        while len(inner := self.children(folder)) == 1 and _folded(inner[0].name) not in classes:
            folder = inner[0]
        return folder


def _read_class_folders(folder: Path, files: Sequence[Path]) -> Listing:
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    places = _roles_and_classes(ImageTree(folder, {path.parent for path in images}))
    rows: dict[str, dict[Path, str]] = defaultdict(dict)
    for path in images:
        role, name = places.get(path.parent, ("unread", ""))
        rows[role][path] = unicodedata.normalize("NFC", name)  # macOS splits accents off
    tell_unread(list(rows.pop("unread", ())), "not in a class of the training or the test set")
    tell_unread([p for p in files if p.suffix.lower() in _UNREAD_SUFFIXES], "save as PNG or JPEG")
    parts = {
        role: Part(np.array(list(row.values())), partial(zip, list(map(str, row)), row))
        for role, row in rows.items()
    }
    return Listing(folder, parts)


def _roles_and_classes(tree: ImageTree) -> dict[Path, tuple[str, str]]:
    """Return the split and the class of each folder of images that has them."""
    splits = _split_folders(tree)
    holders = {"train": tree.unwrapped(splits.pop("train"))}
    classes = tree.children(holders["train"])
    _refuse_shared_subfolders(tree, classes)
    _refuse_non_classes(tree.root, [path.name for path in classes])
    if merged := [path for path in classes if len(tree.children(path)) > 1]:
        tell(f"All folders inside a class's folder, such as {merged[0]}, count as that one class")

    names = {_folded(path.name) for path in classes}
    holders |= {role: tree.unwrapped(folder, names) for role, folder in splits.items()}
    return {
        leaf: (role, leaf.parts[len(holder.parts)])
        for role, holder in holders.items()
        for leaf in tree.with_images
        if holder in leaf.parents
    }


def _split_folders(tree: ImageTree) -> dict[str, Path]:
    """Return the folder of each split. Without any, the root is the training set."""
    # A class may be called "train" too, but only a split holds several folders of images.
    trains = [
        folder
        for folder in tree.parents - {tree.root}
        if role_of(folder.name) == "train" and tree.children(tree.unwrapped(folder))
    ]
    if not trains:
        return {"train": tree.root}
    depth = min(len(folder.parts) for folder in trains)
    nearest = [folder for folder in trains if len(folder.parts) == depth]
    _refuse_rivals("train", nearest)
    splits = {}
    for role in _ROLES:
        found = [path for path in tree.children(nearest[0].parent) if role_of(path.name) == role]
        _refuse_rivals(role, found)
        if found:
            splits[role] = found[0]
    return splits


def _refuse_shared_subfolders(tree: ImageTree, classes: list[Path]) -> None:
    """`a/cat, a/dog, b/cat, b/dog` may be the classes a and b, or the classes cat and dog.

    One subfolder in every class, as in `CLASS/images`, leaves no such doubt.
    """
    inner = {
        folder: {child.name for child in tree.children(tree.unwrapped(folder))}
        for folder in classes
    }
    branching = [folder for folder in classes if inner[folder]]
    for index, one in enumerate(branching):
        for other in branching[index + 1 :]:
            if len(shared := sorted(inner[one] & inner[other])) > 1:
                raise InputError(
                    f"The layout of {tree.root} is ambiguous: {one} and {other} both hold the "
                    f"folders {shared[0]!r} and {shared[1]!r}. If the outer folders are splits, "
                    "call them train and test. If they are versions of the data, give one of "
                    "them. If they are classes, move the images up into them."
                )


def _refuse_non_classes(root: Path, names: list[str]) -> None:
    """Refuse too few folders, and those that are named as splits or for what they hold."""
    splits = [name for name in names if _SPLIT_NAME.fullmatch(name)]
    if all(map(role_of, names)) and len(set(map(role_of, names))) > 1:
        splits = names
    structural = splits if len(splits) > 1 else [n for n in names if n.lower() in _STRUCTURAL_NAMES]
    if structural or len(names) < 2:
        found = f" These are not classes: {', '.join(structural)}." if structural else ""
        raise InputError(
            f"{root} holds no folders of images for two or more classes.{found} Arrange the images "
            "as CLASS/IMAGE or train/CLASS/IMAGE, or give an .npz file or Parquet files."
        )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


# Arrays in one `.npz` file.


def read_npz(file: Path | IO[bytes], where: str) -> Listing:
    with reading(where, "an .npz file of plain arrays"), zipfile.ZipFile(file) as npz:
        members = {name.lower().removesuffix(".npy"): name for name in npz.namelist()}
        endings = _endings_by_role(where, members)
        _check_headers(where, npz, [members[f"x{ending}"] for ending in endings.values()])
        parts = {}
        for role, ending in endings.items():
            images, labels = (_read_array(npz, members[letter + ending]) for letter in "xy")
            parts[role] = Part(_one_label_each(where, ending, labels, len(images)), images)

        parts = Listing(where, parts).splits()
        arrays = {
            f"x{endings[role]}": _channels_last(f"x{endings[role]} in {where}", part.images)
            for role, part in parts.items()
            if isinstance(part.images, np.ndarray)
        }
        pixels, white = arrays_to_bytes(where, arrays)
    parts = {role: Part(parts[role].labels, x) for role, x in zip(parts, pixels, strict=True)}
    files = [file] if isinstance(file, Path) else []
    return Listing(where, parts, files, white=white)


def _endings_by_role(where: str, members: dict[str, str]) -> dict[str, str]:
    """Return what follows `x` and `y` in the names of each split's arrays, such as `_val`."""
    endings = {
        role: name[1:]
        for name in members
        for role, word in _ROLES.items()
        if re.fullmatch(f"x_{word}", name) and f"y{name[1:]}" in members
    }
    if "train" not in endings:
        raise InputError(
            f"{where} holds {', '.join(members) or 'nothing'}. Call the arrays x_train and "
            "y_train, and those of a test set x_test and y_test."
        )
    if "test" in endings:
        endings.pop("validation", None)
    return endings


def _check_headers(where: str, npz: zipfile.ZipFile, members: list[str]) -> None:
    total = 0
    for member in members:
        with npz.open(member) as stream:
            is_old = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            (count, *shape), _, dtype = read_header(stream)
        total += count
        refuse_too_large(where, total, tuple(shape), dtype.itemsize)


def _read_array(npz: zipfile.ZipFile, member: str) -> np.ndarray:
    with npz.open(member) as stream:
        return npy.read_array(stream)


def _one_label_each(where: str, ending: str, labels: np.ndarray, count: int) -> np.ndarray:
    is_matrix = labels.ndim == 2 and labels.shape[1] > 1
    if is_matrix and (np.count_nonzero(labels, axis=1) == 1).all():
        labels = labels.argmax(1)  # one-hot
    if labels.size != count:
        raise InputError(
            f"{where} has {count:,} images in x{ending}, and y{ending} has shape {labels.shape}. "
            "Give each image one label."
        )
    return labels.ravel()


def _channels_last(where: str, array: np.ndarray) -> np.ndarray:
    """Take channels last, first or absent, or square grey images as rows."""
    if array.ndim == 2 and (side := math.isqrt(array.shape[1])) ** 2 == array.shape[1]:
        array = array.reshape(-1, side, side)
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim == 4 and array.shape[1] <= _MOST_CHANNELS < array.shape[3]:
        array = np.moveaxis(array, 1, -1)
    if array.ndim != 4 or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            f"{where} is {array.dtype} of shape {array.shape}. Save numbers of shape "
            "(example, height, width) or (example, height, width, channel)."
        )
    return array


# Image files and labels as columns of Parquet files, as Hugging Face stores them.


class _Shard(NamedTuple):
    """One Parquet file's labels, and the class names that it declares for them, if any."""

    path: Path
    labels: list[Any]
    names: tuple[str, ...]


def read_parquet(where: Path, files: Sequence[Path]) -> Listing:
    paths = _paths_by_role(where, files)
    if not paths["train"]:
        return Listing(where, {})
    image_key, label_key = _choose_columns(paths["train"][0])
    splits = {"train": [_read_shard(path, label_key) for path in paths["train"]]}
    no_class = {None, UNLABELLED} - _labels_in(splits["train"])
    for role in ("test", "validation"):
        shards = [_read_shard(path, label_key) for path in paths[role]]
        if _labels_in(shards) - no_class:
            splits[role] = shards
            break

    used = [shard for shards in splits.values() for shard in shards]
    for shard in used:
        _refuse_rows_without_class(shard)
    names = _common_names(splits["train"], used)
    parts = {
        role: Part(
            np.array([label for shard in shards for label in _renumbered(shard, names)]),
            partial(_images, paths[role], image_key),
        )
        for role, shards in splits.items()
    }
    return Listing(where, parts, files, names or None)


def _paths_by_role(where: Path, files: Sequence[Path]) -> dict[str | None, list[Path]]:
    paths: dict[str | None, list[Path]] = defaultdict(list)
    for path in files:
        role = role_of(path.name) or role_of(path.parent.name if path.parent != where else "")
        paths["train" if path == where else role].append(path)
    if set(paths) == {None}:
        paths["train"] = paths.pop(None)
    tell_unread(paths[None], "neither train, test nor validation by name")
    for role in _ROLES:
        _refuse_rivals(role, {path.parent for path in paths[role]})
    return paths


def _read_schema(path: Path) -> tuple[Any, dict[str, tuple[str, ...]]]:
    """Return the file's schema, and the class names of each column that declares some."""
    from pyarrow import parquet

    with reading(path, _PARQUET):
        schema = parquet.read_schema(path)
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        return schema, {key: tuple(it["names"]) for key, it in features.items() if "names" in it}


def _choose_columns(path: Path) -> tuple[str, str]:
    """Return the column of images and that of labels: by a usual name, or else the only one."""
    schema, declared = _read_schema(path)
    binary = [field.name for field in schema if "binary" in str(field.type)]
    images = [key for key in ("image", "img") if key in binary][:1] or binary
    labels = [key for key in ("label", "labels", "fine_label") if key in schema.names][:1]
    labels = labels or list(declared)
    if len(images) != 1 or len(labels) != 1:
        raise InputError(
            f"{path} has the columns {', '.join(schema.names)}. Call the one that holds the "
            "image files `image`, and the one with their classes `label`."
        )
    return images[0], labels[0]


def _read_shard(path: Path, key: str) -> _Shard:
    schema, declared = _read_schema(path)
    if key not in schema.names:
        raise InputError(
            f"{path} has no column {key!r}, which holds the training set's classes. Add it, or "
            "move the file away."
        )
    labels = list(_column(path, key))
    if not all(isinstance(label, str | bytes | int | float | None) for label in labels):
        raise InputError(
            f"The column {key!r} of {path} holds {schema.field(key).type}. Give each image one "
            "class, as a whole number or a name."
        )
    return _Shard(path, labels, declared.get(key, ()))


def _labels_in(shards: Sequence[_Shard]) -> set[Any]:
    return {label for shard in shards for label in shard.labels}


def _refuse_rows_without_class(shard: _Shard) -> None:
    declared = set(range(len(shard.names)))
    for row, label in enumerate(shard.labels):
        if label is None or (declared and label not in declared):
            fault = "no label" if label is None else f"the label {label!r}"
            known = f", and the file declares the classes 0 to {max(declared)}" if declared else ""
            raise InputError(
                f"Some images in {shard.path} have no class: row {row} has {fault}{known}. Label "
                "or remove them."
            )


def _common_names(training: Sequence[_Shard], shards: Sequence[_Shard]) -> tuple[str, ...]:
    """Return the classes of all the files, in the order of their first declaration."""
    first = shards[0]
    others = [shard for shard in shards if shard.names != first.names]
    if not others:
        return first.names
    for shard in (first, *others):
        if not shard.names or len(set(shard.names)) < len(shard.names):
            raise InputError(
                f"{first.path} and {others[0].path} declare different classes, which cannot be "
                f"matched: {shard.path.name} {'repeats a name' if shard.names else 'names none'}. "
                "Save all the files with the same class names."
            )
    trained = {name for shard in training for name in shard.names}
    for shard in others:
        if strays := {shard.names[int(label)] for label in set(shard.labels)} - trained:
            raise InputError(
                f"{shard.path} has images of the class {min(strays)!r}, which no training file "
                "declares. Spell the classes alike in all the files."
            )
    return tuple(dict.fromkeys(name for shard in shards for name in shard.names))


def _renumbered(shard: _Shard, names: tuple[str, ...]) -> list[Any]:
    if shard.names == names:
        return shard.labels
    numbers = {name: number for number, name in enumerate(names)}
    return [numbers[shard.names[int(label)]] for label in shard.labels]


def _images(paths: Sequence[Path], key: str) -> Iterator[Encoded]:
    for path in paths:
        for row, value in enumerate(_column(path, key)):
            content = value.get("bytes") if isinstance(value, dict) else value
            if content is None:
                raise InputError(
                    f"Row {row} of {path} holds no image, at most its path. Save the file with "
                    "the images inside it."
                )
            yield f"row {row} of {path}", content


def _column(path: Path, key: str) -> Iterator[Any]:
    from pyarrow import parquet

    with reading(path, _PARQUET), parquet.ParquetFile(path) as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[key]):
            yield from batch[key].to_pylist()
