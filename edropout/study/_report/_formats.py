"""A report as Markdown, HTML, plain text and CSV. Whatever the user named stays text in each."""

import csv
import html
import io
import re
from collections.abc import Sequence
from typing import Any

from edropout.study._report._text import Section, Table


def as_markdown(section: Section, plots: Sequence[str]) -> str:
    """`plots` are links, already quoted for a URL. The first goes with the answer."""
    first, *others = map(_escape, section.answers)
    images = [f"![plot]({link})" for link in plots]
    blocks = [f"# {_escape(section.title)}", f"**{first}**", *others]
    blocks += [*images[:1], "\n".join(f"- {_escape(line)}" for line in section.verdicts)]
    for table in section.tables:
        lines = [list(map(_escape, row)) for row in (table.header, *table.rows)]
        lines.insert(1, ["---"] * len(table.header))
        blocks += [
            f"## {_escape(table.caption)}",
            "\n".join(f"| {' | '.join(row)} |" for row in lines),
        ]
    blocks += ["## Notes", "\n".join(f"- {_escape(note)}" for note in section.notes), *images[1:]]
    return "\n\n".join(filter(None, blocks)) + "\n\n"


def as_html(section: Section) -> str:
    def tags(name: str, texts: Sequence[str]) -> str:
        return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

    def table(table: Table) -> str:
        rows = [tags("th", table.header), *(tags("td", row) for row in table.rows)]
        return f"<table>{tags('caption', [table.caption])}<tr>{'</tr><tr>'.join(rows)}</tr></table>"

    notes = tags("p", [*section.notes, section.rule])
    # The classes keep a notebook from reading dollar signs as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{tags("p", section.answers[:1])}</b>'
        f"{tags('p', section.answers[1:])}"
        f"{''.join(map(table, section.tables))}<ul>{tags('li', section.verdicts)}</ul>"
        f"<details><summary>Notes</summary>{notes}</details></div>"
    )


def as_plain_text(section: Section) -> str:
    blocks = [[section.title], section.answers]
    for table in section.tables:
        rows = [[_printable(cell) for cell in row] for row in (table.header, *table.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligned = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
        blocks.append([f"{table.caption}:", *("  " + "  ".join(row) for row in aligned)])
    blocks += [section.notes, section.verdicts]
    return "\n\n".join("\n".join(map(_printable, block)) for block in blocks if block)


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        # A line break would split the row, and a spreadsheet runs text that starts as a formula.
        text = _printable(value)
        return f"'{text}" if re.match(r"\s*[=+@-]", text) else text

    text, names = io.StringIO(), list(dict.fromkeys(name for row in rows for name in row))
    table: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(cell, line) for line in table)
    return text.getvalue()


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _escape(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]<>|#&$~!@])", r"\\\1", " ".join(_printable(text).split()))
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", escaped)  # nor may it start a list
