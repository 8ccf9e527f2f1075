"""What a LIBSVM file's name says: which data set it belongs to, and as which part."""

import re
from pathlib import Path
from typing import NamedTuple

_ENDINGS = re.compile(r"(\.(txt|dat|data|svm|libsvm|svmlight))?(\.(gz|bz2|xz))?$", re.IGNORECASE)
_ROLES = {
    "train": r"(^|[._-])train(ing)?(?=$|[._-])|\.tr$",
    "test": r"(^|[._-])test(ing)?(?=$|[._-])|\.t$",
    "validation": r"(^|[._-])val(id|idation)?(?=$|[._-])",
}


class FileName(NamedTuple):
    """The parts of a name such as `rcv1_train.binary.bz2`.

    Attributes:
        stem: what a training file shares with its test file (`rcv1.binary`).
        role: `"train"`, `"test"`, `"validation"`, or None if the name does not say.
    """

    stem: str
    role: str | None

    @property
    def data_set(self) -> str:
        return self.stem.removesuffix(".binary")


def parse_name(path: Path) -> FileName:
    """Split a file's name. One that is only `train.txt` or the like is named after its folder.

    >>> parse_name(Path("rcv1_train.binary.bz2"))
    FileName(stem='rcv1.binary', role='train')
    """
    name = _ENDINGS.sub("", path.name, count=1)
    for role, pattern in _ROLES.items():
        stem, found = re.subn(pattern, "", name, count=1, flags=re.IGNORECASE)
        if found:
            return FileName(stem.strip("._-") or path.absolute().parent.name or "data", role)
    return FileName(name or path.name, None)
