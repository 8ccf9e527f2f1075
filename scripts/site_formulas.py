"""A MkDocs hook that turns formulas into MathML, which browsers draw without any script."""

import html
import re
from typing import Any

from latex2mathml.converter import convert

# What the arithmatex extension makes of `$...$` and of a `math` block.
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_page_content(content: str, **_: Any) -> str:
    return _FORMULA.sub(_as_mathml, content)


def _as_mathml(match: re.Match[str]) -> str:
    tag, latex = match.groups()
    mathml = convert(html.unescape(latex), display="block" if tag == "div" else "inline")
    return f'<{tag} class="arithmatex">{mathml}</{tag}>'
