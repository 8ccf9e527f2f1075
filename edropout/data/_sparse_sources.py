"""Which LIBSVM sets a study runs on: the user's own, or else the paper's three."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from edropout._errors import InputError
from edropout._files import PARTIAL_SUFFIX
from edropout.data._containers import COMPRESSIONS, READ_ERRORS
from edropout.data._download import RemoteFile, fetch
from edropout.data._folders import existing_folder, folder_or_cache, tell
from edropout.data._libsvm_file import open_text
from edropout.data._libsvm_lines import looks_like_example
from edropout.data._libsvm_names import parse_name
from edropout.data._search import files_by_depth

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

_PUBLISHED = {parse_name(Path(file.name)) for files in SPARSE_SOURCES.values() for file in files}
_SNIFFED_CHARACTERS = 2**16


def find_sparse_sets(data_dir: Path | None) -> dict[str, SparseFiles]:
    """Return each set's training file and test file (or None), by name.

    These are the LIBSVM files in `data_dir` or a few folders below. Without any, they are the
    paper's sets, downloaded to `data_dir` or the cache.
    """
    if data_dir is not None:
        if found := _sets_in(existing_folder(data_dir)):
            return found
        tell(f"There are no LIBSVM files in {data_dir}, so the paper's will be downloaded there.")
    downloads = {name: download_sparse(name, data_dir) for name in SPARSE_SOURCES}
    return {name: (train, next(iter(rest), None)) for name, (train, *rest) in downloads.items()}


def download_sparse(name: str, data_dir: Path | None = None) -> list[Path]:
    """Return the files of one of `SPARSE_SOURCES`, after downloading those not yet there."""
    if name not in SPARSE_SOURCES:
        raise InputError(f"There is no data set {name!r}. Choose from {', '.join(SPARSE_SOURCES)}.")

    def local_copy(remote: RemoteFile) -> Path:
        unpacked = folder_or_cache(data_dir) / Path(remote.name).stem
        return unpacked if unpacked.is_file() else fetch(remote, data_dir)

    return [local_copy(remote) for remote in SPARSE_SOURCES[name]]


def _sets_in(folder: Path) -> dict[str, SparseFiles]:
    sets: dict[str, SparseFiles] = {}
    for (parent, stem), roles in _group_files(folder).items():
        # Beside NAME, a NAME.tr is only the part of it that validation leaves.
        train = roles.get(None) or roles.get("train")
        if "train" in roles and "test" in roles and ".tr" not in roles["train"].suffixes:
            train = roles["train"]  # and here NAME would be the two together
        if train is None:
            continue
        name = parse_name(train).data_set
        if name in sets:
            name = "-".join([*parent.relative_to(folder).parts, stem])
        while name in sets:
            name += "-other"
        sets[name] = train, roles.get("test")
    return dict(sorted(sets.items()))


def _group_files(folder: Path) -> dict[tuple[Path, str], dict[str | None, Path]]:
    """Return the files of each folder and stem by role, the nearest first."""
    groups: dict[tuple[Path, str], dict[str | None, Path]] = defaultdict(dict)
    for files in files_by_depth(folder):
        paths = [Path(file.path) for file in files if not file.name.endswith(PARTIAL_SUFFIX)]
        # Of two copies, the unpacked one is the quicker to read.
        for path in sorted(paths, key=lambda path: (path.suffix in COMPRESSIONS, path)):
            if not any(part.startswith(".") for part in path.relative_to(folder).parts):
                stem, role = parse_name(path)
                groups[path.parent, stem].setdefault(role, path)
    # One sound file vouches for its partner, whose faults are then reported, not passed over.
    return {key: roles for key, roles in groups.items() if any(map(_is_libsvm, roles.values()))}


def _is_libsvm(path: Path) -> bool:
    if parse_name(path) in _PUBLISHED:
        return True
    with suppress(*READ_ERRORS), open_text(path) as text:
        for line in text.read(_SNIFFED_CHARACTERS).splitlines():
            content = line.partition("#")[0]
            if len(content.split()) > 1:
                return looks_like_example(content)
    return False
