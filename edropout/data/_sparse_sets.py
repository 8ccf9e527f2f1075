"""Which LIBSVM sets a study runs on: the user's own, or else the paper's three."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from edropout._errors import InputError
from edropout.data._download import RemoteFile, fetch, require_only_source
from edropout.data._files import existing_folder, folder_or_cache, tell, tell_unread, visible_files
from edropout.data._libsvm import open_text, parse_name
from edropout.data._published import mentioned

SparseFiles = tuple[Path, Path | None]

_HOME = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/"

# The training file, then the test file where there is one. No checksums are published.
SPARSE_SOURCES = {
    "real-sim": (RemoteFile(f"{_HOME}real-sim.bz2"),),
    "news20": (RemoteFile(f"{_HOME}news20.binary.bz2"),),
    "rcv1": (
        RemoteFile(f"{_HOME}rcv1_train.binary.bz2"),
        RemoteFile(f"{_HOME}rcv1_test.binary.bz2"),
    ),
}
"""The paper's sparse data sets. Its keys are the names that `download_sparse` takes."""

_PUBLISHED = {parse_name(Path(file.name)) for files in SPARSE_SOURCES.values() for file in files}
_SNIFFED_CHARACTERS = 2**16
_UNFINISHED = ".unfinished-download"  # tells a download that stopped from the user's choice of sets
_NOT_LIBSVM = "not a LIBSVM training file or its test file (unpack it, or save it as UTF-8)"
_COMPRESSIONS = (".gz", ".bz2", ".xz")
_EXAMPLE = re.compile(r"\s*[-+]?\d[\d.eE+-]*\s+(qid:\S+\s+)?\d+:[-+.\d][-+.\deE]*(\s|$)")


def find_sparse_sets(data_dir: Path | None) -> dict[str, SparseFiles]:
    """Find the LIBSVM sets in a folder. If it has none, download the paper's three.

    Args:
        data_dir: The folder to search, down to three folders below it. With None, the paper's
            sets are taken from the cache.

    Returns:
        Each set's training file and test file, by the set's name. The test file may be None.

    Raises:
        InputError: If the folder does not exist or a download fails.
    """
    if data_dir is None:
        return _download_all(None)
    folder = existing_folder(data_dir)
    files = visible_files(folder)
    found = _sets_in(folder, files)
    used = {path for paths in found.values() for path in paths if path}
    papers = [folder / file.name for remotes in SPARSE_SOURCES.values() for file in remotes]
    unfinished = folder / _UNFINISHED
    if found and not (unfinished.exists() and used <= set(papers)):
        if used < set(papers):
            missing = ", ".join(path.name for path in papers if path not in used)
            tell(f"{folder} lacks the paper's {missing}; `edropout download NAME` fetches a set.")
        unused = [path for path in files if parse_name(path).data_set not in found]
        tell_unread([path for path in unused if _looks_sparse(path)], _NOT_LIBSVM)
        return found
    if found:
        tell(f"Finishing the download of the paper's sets. To do without, delete {unfinished}")
    else:
        tell_unread([path for path in files if _looks_sparse(path)], _NOT_LIBSVM)
        tell(f"There are no LIBSVM files in {folder}, so the paper's will be downloaded there.")
    with suppress(OSError):  # the download names a read-only folder
        unfinished.touch()
    found = _download_all(folder)
    unfinished.unlink(missing_ok=True)
    return found


def _download_all(data_dir: Path | None) -> dict[str, SparseFiles]:
    downloads = {name: download_sparse(name, data_dir) for name in SPARSE_SOURCES}
    return {name: (train, next(iter(rest), None)) for name, (train, *rest) in downloads.items()}


def _looks_sparse(path: Path) -> bool:
    pattern = r"real-?sim|news20|rcv1|svm|\.(train|test|t|csv|arff|zip|tar|7z|rar|bz2|xz)\b"
    return bool(re.search(pattern, path.name, re.IGNORECASE)) and not mentioned(Path(path.name))


def download_sparse(
    name: str, data_dir: Path | None = None, *, source: str | None = None
) -> list[Path]:
    """Download those files of one of the paper's sparse sets that are not there yet.

    Args:
        name: A key of `SPARSE_SOURCES`.
        data_dir: The folder to fill, which is created if need be. The default is the cache.
        source: As in `load_images`, but only the publisher offers these sets.

    Returns:
        The training file, and then the test file if the set has one.

    Raises:
        InputError: If the name is unknown or the download fails.
    """
    require_only_source(name, source)
    if name not in SPARSE_SOURCES:
        raise InputError(f"There is no data set {name!r}. Choose from {', '.join(SPARSE_SOURCES)}.")

    def local_copy(remote: RemoteFile) -> Path:
        unpacked = folder_or_cache(data_dir) / Path(remote.name).stem
        return unpacked if unpacked.is_file() else fetch([remote], data_dir)[0]

    return [local_copy(remote) for remote in SPARSE_SOURCES[name]]


def _sets_in(folder: Path, files: list[Path]) -> dict[str, SparseFiles]:
    groups: dict[tuple[Path, str], dict[str | None, Path]] = defaultdict(dict)
    # The nearest first. Of two copies, the unpacked one is the quicker to read.
    for path in sorted(files, key=lambda p: (len(p.parts), p.suffix in _COMPRESSIONS, p)):
        if os.path.isfile(path):  # noqa: PTH113
            stem, role = parse_name(path)
            groups[path.parent, stem].setdefault(role, path)
    sets: dict[str, SparseFiles] = {}
    for (parent, stem), roles in groups.items():
        # Beside NAME, a NAME.tr is only the part of it that validation leaves.
        train = roles.get(None) or roles.get("train")
        if "train" in roles and "test" in roles and ".tr" not in roles["train"].suffixes:
            train = roles["train"]  # and here NAME would be the two together
        # One sound file vouches for its partner, whose faults are then reported, not passed over.
        if train is None or not any(map(_is_libsvm, roles.values())):
            continue
        name = parse_name(train).data_set
        if name in sets:
            name = "-".join([*parent.relative_to(folder).parts, stem])
        while name in sets:
            name += "-other"
        sets[name] = train, roles.get("test")
    return dict(sorted(sets.items()))


def _is_libsvm(path: Path) -> bool:
    if parse_name(path) in _PUBLISHED:
        return True
    with suppress(InputError), open_text(path) as text:
        for line in text.read(_SNIFFED_CHARACTERS).splitlines():
            content = line.partition("#")[0]
            if len(content.split()) > 1:
                return bool(_EXAMPLE.match(content))
    return False
