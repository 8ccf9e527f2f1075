"""Image files and labels as columns of Parquet files, as Hugging Face stores them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edropout._errors import InputError
from edropout.data._containers import reading
from edropout.data._folders import tell_unread
from edropout.data._images._listing import (
    ROLES,
    UNLABELLED,
    Listing,
    Part,
    refuse_rivals,
    role_of,
)
from edropout.data._images._pixels import Encoded

_KIND = "a Parquet file"
_ROWS_AT_ONCE = 256


class _Table(NamedTuple):
    """One file's labels, and the class names that it declares for them, if any."""

    path: Path
    labels: list[Any]
    names: tuple[str, ...]


def read_parquet(where: Path, files: Sequence[Path]) -> Listing:
    paths = _paths_by_role(where, files)
    if not paths["train"]:
        return Listing(where, {})
    image_key, label_key = _choose_columns(paths["train"][0])
    splits = {"train": [_read_table(path, label_key) for path in paths["train"]]}
    no_class = {None, UNLABELLED} - _labels_in(splits["train"])
    for role in ("test", "validation"):
        tables = [_read_table(path, label_key) for path in paths[role]]
        if _labels_in(tables) - no_class:
            splits[role] = tables
            break

    used = [table for tables in splits.values() for table in tables]
    for table in used:
        _refuse_rows_without_class(table)
    names = _common_names(splits["train"], used)
    parts = {
        role: Part(
            np.array([label for table in tables for label in _renumbered(table, names)]),
            partial(_images, paths[role], image_key),
        )
        for role, tables in splits.items()
    }
    differ = len({table.names for table in used}) > 1
    misread = ("files that declare their classes in different orders had their labels swapped",)
    return Listing(where, parts, files, names or None, once_misread=misread if differ else ())


def _paths_by_role(where: Path, files: Sequence[Path]) -> dict[str | None, list[Path]]:
    paths: dict[str | None, list[Path]] = defaultdict(list)
    for path in files:
        role = role_of(path.name) or role_of(path.parent.name if path.parent != where else "")
        paths["train" if path == where else role].append(path)
    if set(paths) == {None}:
        paths["train"] = paths.pop(None)
    tell_unread(paths[None], "neither train, test nor validation by name")
    for role in ROLES:
        refuse_rivals(role, {path.parent for path in paths[role]})
    return paths


def _read_schema(path: Path) -> tuple[Any, dict[str, tuple[str, ...]]]:
    """Return the file's schema, and the class names of each column that declares some."""
    from pyarrow import parquet

    with reading(path, _KIND):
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


def _read_table(path: Path, key: str) -> _Table:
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
    return _Table(path, labels, declared.get(key, ()))


def _labels_in(tables: Sequence[_Table]) -> set[Any]:
    return {label for table in tables for label in table.labels}


def _refuse_rows_without_class(table: _Table) -> None:
    declared = set(range(len(table.names)))
    for row, label in enumerate(table.labels):
        if label is None or (declared and label not in declared):
            fault = "no label" if label is None else f"the label {label!r}"
            known = f", and the file declares the classes 0 to {max(declared)}" if declared else ""
            raise InputError(
                f"Some images in {table.path} have no class: row {row} has {fault}{known}. Label "
                "or remove them."
            )


def _common_names(training: Sequence[_Table], tables: Sequence[_Table]) -> tuple[str, ...]:
    """Return the classes of all the files, in the order of their first declaration."""
    first = tables[0]
    others = [table for table in tables if table.names != first.names]
    if not others:
        return first.names
    for table in (first, *others):
        if not table.names or len(set(table.names)) < len(table.names):
            raise InputError(
                f"{first.path} and {others[0].path} declare different classes, which cannot be "
                f"matched: {table.path.name} {'repeats a name' if table.names else 'names none'}. "
                "Save all the files with the same class names."
            )
    trained = {name for table in training for name in table.names}
    for table in others:
        if strays := {table.names[int(label)] for label in set(table.labels)} - trained:
            raise InputError(
                f"{table.path} has images of the class {min(strays)!r}, which no training file "
                "declares. Spell the classes alike in all the files."
            )
    return tuple(dict.fromkeys(name for table in tables for name in table.names))


def _renumbered(table: _Table, names: tuple[str, ...]) -> list[Any]:
    if table.names == names:
        return table.labels
    numbers = {name: number for number, name in enumerate(names)}
    return [numbers[table.names[int(label)]] for label in table.labels]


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

    with reading(path, _KIND), parquet.ParquetFile(path) as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[key]):
            yield from batch[key].to_pylist()
