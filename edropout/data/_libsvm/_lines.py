"""LIBSVM lines as people save them -> the strict form that scikit-learn's reader takes.

That reader neither sorts indices nor says where a fault is, so whatever it refuses comes here.
"""

import math
import re
from dataclasses import dataclass, field

MAX_INDEX = 2**26 - 1  # so that the matrix is never wider than `edropout.linear` allows
MAX_CLASSES = 1000

_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)
_INDEX = re.compile(r"\+?\d+", re.ASCII)
# Joined files keep their byte-order marks, DOS ends a file with Ctrl-Z, and editors restyle minus.
_STRAYS = str.maketrans({"\ufeff": None, "\x1a": None, "\u2212": "-"})
_FORM = "Write each line as `LABEL INDEX:VALUE INDEX:VALUE ...`, and start comments with #."


class LineError(Exception):
    """What is wrong with a line, and the remedy. The caller says which line."""


@dataclass
class Rules:
    """What a training file and its test file must agree on."""

    first_index: int = 0
    labels: set[float] = field(default_factory=set)
    is_test: bool = False

    def admit(self, found: set[float]) -> None:
        """Note more labels. Two classes may have any numbers, and more have whole ones."""
        labels = self.labels | found
        if self.is_test and len(self.labels) == 2 < len(labels):
            first, second = sorted(self.labels)
            raise LineError(
                f"{min(found - self.labels):.15g} is a third label, after {first:.15g} and "
                f"{second:.15g}. Use the same two labels in the training and the test file."
            )
        if len(labels) > MAX_CLASSES or (len(labels) > 2 and any(label % 1 for label in labels)):
            raise LineError(
                "the labels look like a regression's targets. Give classes: any two numbers, or "
                f"up to {MAX_CLASSES:,} whole numbers."
            )
        self.labels = labels


def tidy_line(line: str, rules: Rules) -> str:
    """Return the line sorted and without comments, and note its label in `rules`."""
    tokens = line.partition("#")[0].translate(_STRAYS).split()
    if not tokens:
        return ""
    label, *pairs = tokens
    if ":" in label and not label.strip("0123456789.:+-eE"):
        raise LineError(f"the line starts with {_quoted(label)} and has no label. {_FORM}")
    label_value = _number(label, "label")
    if pairs and pairs[0].startswith("qid:"):
        del pairs[0]
    values: dict[int, float] = {}
    for pair in pairs:
        index, value = _entry(pair, rules)
        if index in values:
            raise LineError(f"index {index} occurs twice. Keep one value, or add them up.")
        values[index] = value
    rules.admit({label_value})
    return " ".join([label, *(f"{index}:{values[index]!r}" for index in sorted(values))])


def looks_like_example(line: str) -> bool:
    """Whether the line starts with a label and an `INDEX:VALUE` pair."""
    return bool(re.match(r"\s*[-+]?\d[\d.eE+-]*\s+(qid:\S+\s+)?\d+:[-+.\d][-+.\deE]*(\s|$)", line))


def _entry(pair: str, rules: Rules) -> tuple[int, float]:
    index, colon, value = pair.partition(":")
    if not (colon and index and value):
        raise LineError(f"{_quoted(pair)} is not INDEX:VALUE. {_FORM}")
    if not _INDEX.fullmatch(index):
        raise LineError(f"the index in {_quoted(pair)} must be a whole number from 0 or 1.")
    digits = index.lstrip("+0") or "0"
    if len(digits) > len(str(MAX_INDEX)) or int(digits) > MAX_INDEX:
        raise LineError(
            f"index {_quoted(digits)} is past the limit of {MAX_INDEX:,}. "
            "Renumber the features that occur, or hash them into fewer columns."
        )
    if int(digits) < rules.first_index:
        raise LineError("index 0 occurs, but indices were said to start at 1. Drop that setting.")
    return int(digits), _number(value, "value")


def _number(text: str, role: str) -> float:
    if not _NUMBER.fullmatch(text):
        remedy = "Write decimals with a point, and put spaces between entries."
        raise LineError(
            f"the {role} {_quoted(text)} is not a number. {remedy if ',' in text else _FORM}"
        )
    if not math.isfinite(number := float(text)):
        raise LineError(f"the {role} {_quoted(text)} is not finite. Correct or remove it.")
    return number


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")
