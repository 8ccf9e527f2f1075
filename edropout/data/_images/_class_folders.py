"""Image files in a folder for each class, with or without a folder for each split above."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from edropout._errors import InputError
from edropout.data._folders import tell, tell_unread
from edropout.data._images._listing import ROLES, Listing, Part, refuse_rivals, role_of

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
IMAGE_SUFFIXES |= {".avif", ".ppm", ".pgm", ".pbm"}
_UNREAD_SUFFIXES = (".heic", ".heif", ".svg", ".dcm", ".dng", ".cr2", ".nef", ".psd", ".jxl")
_SPLIT_NAME = re.compile(rf"({'|'.join(ROLES.values())})[-_ ]?(set|data|images)?\d*", re.IGNORECASE)
_LAYOUT_NAMES = ("images", "jpegimages", "annotations")


class _Tree:
    """The folders below `root` that lead to images."""

    def __init__(self, root: Path, with_images: set[Path]) -> None:
        self.root, self.with_images = root, with_images
        self._children: dict[Path, set[Path]] = defaultdict(set)
        for leaf in with_images:
            for folder in [leaf, *leaf.parents][: len(leaf.parts) - len(root.parts)]:
                self._children[folder.parent].add(folder)

    def parents(self) -> list[Path]:
        return [folder for folder in self._children if folder != self.root]

    def children(self, folder: Path) -> list[Path]:
        return sorted(self._children.get(folder, ()))

    def unwrapped(self, folder: Path, classes: Collection[str] = ()) -> Path:
        """Pass through only children, as in `seg_train/seg_train`, unless they name a class."""
        while len(inner := self.children(folder)) == 1 and _folded(inner[0].name) not in classes:
            folder = inner[0]
        return folder


def read_class_folders(folder: Path, files: Sequence[Path]) -> Listing:
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    places = _roles_and_classes(_Tree(folder, {path.parent for path in images}))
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


def _roles_and_classes(tree: _Tree) -> dict[Path, tuple[str, str]]:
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


def _split_folders(tree: _Tree) -> dict[str, Path]:
    """Return the folder of each split. Without any, the root is the training set."""
    # A class may be called "train" too, but only a split holds several folders of images.
    trains = [
        folder
        for folder in tree.parents()
        if role_of(folder.name) == "train" and tree.children(tree.unwrapped(folder))
    ]
    if not trains:
        return {"train": tree.root}
    depth = min(len(folder.parts) for folder in trains)
    nearest = [folder for folder in trains if len(folder.parts) == depth]
    refuse_rivals("train", nearest)
    splits = {}
    for role in ROLES:
        found = [path for path in tree.children(nearest[0].parent) if role_of(path.name) == role]
        refuse_rivals(role, found)
        if found:
            splits[role] = found[0]
    return splits


def _refuse_shared_subfolders(tree: _Tree, classes: list[Path]) -> None:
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
    """Refuse too few folders, and those that are named as splits or as parts of a layout."""
    splits = [name for name in names if _SPLIT_NAME.fullmatch(name)]
    if all(map(role_of, names)) and len(set(map(role_of, names))) > 1:
        splits = names
    structural = splits if len(splits) > 1 else [n for n in names if n.lower() in _LAYOUT_NAMES]
    if structural or len(names) < 2:
        found = f" These are not classes: {', '.join(structural)}." if structural else ""
        raise InputError(
            f"{root} holds no folders of images for two or more classes.{found} Arrange the images "
            "as CLASS/IMAGE or train/CLASS/IMAGE, or give an .npz file or Parquet files."
        )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
