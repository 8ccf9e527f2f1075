"""A report as Markdown, HTML, plain text and CSV. Whatever the user named stays text in each."""

import csv
import html
import io
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TextTable:
    """Its deciding columns come first, since a phone shows no others."""

    caption: str
    header: list[str]
    rows: list[list[str]]


class Link(str):
    """A table's cell that Markdown links to `target`, which is already quoted for a URL."""

    target: str

    def to(self, target: str) -> "Link":
        self.target = target
        return self


@dataclass(frozen=True)
class Section:
    """One study's report. It is read as the opening, answers, verdicts, tables and notes."""

    title: str
    answers: Sequence[str]
    verdicts: Sequence[str]
    tables: Sequence[TextTable]
    notes: Sequence[str]
    opening: Sequence[str] = ()


def table_of(caption: str, rows: Sequence[Mapping[str, str]]) -> TextTable:
    """Columns that hold nothing but dashes are left out."""
    header = [name for name in rows[0] if any(row[name] != "-" for row in rows)]
    return TextTable(caption, header, [[row[name] for name in header] for row in rows])


def as_markdown(section: Section, plots: Sequence[str], heading: str = "#") -> str:
    """`plots` are links, already quoted for a URL. The first goes with the answer."""
    first, *others = map(_escape, section.answers)
    images = [f"![plot]({link})" for link in plots]
    blocks = [f"{heading} {_escape(section.title)}", *map(_escape, section.opening)]
    blocks += [f"**{first}**", *others, *images[:1], _bullets(section.verdicts)]
    for table in section.tables:
        lines = [list(map(_escape, row)) for row in (table.header, *table.rows)]
        lines.insert(1, ["---"] * len(table.header))
        blocks += [
            f"{heading}# {_escape(table.caption)}",
            "\n".join(f"| {' | '.join(row)} |" for row in lines),
        ]
    blocks += [f"{heading}# Notes", _bullets(section.notes), *images[1:]]
    return "\n\n".join(filter(None, blocks)) + "\n\n"


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {_escape(line)}" for line in lines)


def as_html(section: Section) -> str:
    def tags(name: str, texts: Sequence[str]) -> str:
        return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

    def table(table: TextTable) -> str:
        rows = [tags("th", table.header), *(tags("td", row) for row in table.rows)]
        return f"<table>{tags('caption', [table.caption])}<tr>{'</tr><tr>'.join(rows)}</tr></table>"

    # The classes keep a notebook from reading dollar signs as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{tags("p", section.opening)}'
        f"<b>{tags('p', section.answers[:1])}</b>{tags('p', section.answers[1:])}"
        f"<ul>{tags('li', section.verdicts)}</ul>{''.join(map(table, section.tables))}"
        f"<details><summary>Notes</summary>{tags('p', section.notes)}</details></div>"
    )


def as_plain_text(section: Section) -> str:
    blocks = [[section.title], section.opening, section.answers, section.verdicts]
    for table in section.tables:
        rows = [[_printable(cell) for cell in row] for row in (table.header, *table.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligned = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
        blocks.append([f"{table.caption}:", *("  " + "  ".join(row) for row in aligned)])
    blocks.append(section.notes)
    return "\n\n".join("\n".join(map(_printable, block)) for block in blocks if block)


def as_csv(rows: Sequence[dict[str, Any]], first: Sequence[str] = ()) -> bytes:
    """The columns that come `first` are named even if there is no row."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        # A line break would split the row, and a spreadsheet runs text that starts as a formula.
        text = _printable(value)
        return f"'{text}" if re.match(r"\s*[=+@-]", text) else text

    text, names = io.StringIO(), list(dict.fromkeys(itertools.chain(first, *rows)))
    table: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(cell, line) for line in table)
    return text.getvalue().encode(errors="replace")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _escape(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]#])", r"\\\1", " ".join(_printable(text).split()))
    # Not every Markdown takes a backslash before these. A lone @ mentions nobody.
    escaped = re.sub(r"[<>|&$~{]|@(?=\S)", lambda found: f"&#{ord(found[0])};", escaped)
    escaped = re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", escaped)  # nor may it start a list
    return f"[{escaped}]({text.target})" if isinstance(text, Link) else escaped
