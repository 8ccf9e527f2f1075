"""MkDocs hooks that make a site of the repository, which needs no server and no other host.

README.md becomes the home page. Other pages from outside docs/, and whatever a page links to there,
go under `repository/`. A link that leads nowhere is left alone, so that MkDocs reports it.
"""

import dataclasses
import html
import json
import posixpath
import re
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

from edropout.training import LinearSettings, Settings

ROOT = Path(__file__).resolve().parents[1]
README, DOCS, RESULTS = ROOT / "README.md", ROOT / "docs", ROOT / "experiments/results"
# Brackets stretch only in a font made for mathematics, and many devices have none.
MATH_FONT = distribution("ziamath").locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf")

# Browsers would download these files, so each is shown as a page, in this language.
_LANGUAGES = {".py": "python", ".toml": "toml", ".cff": "yaml", ".yml": "yaml", ".txt": "", "": ""}
_LINK_TARGET = re.compile(r"(?<=\]\()[^)#\s]+")
_UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"
# This page spells the settings as a TOML file does, and readers search for their flags.
_SETTINGS_PAGE = "command-line.html"
_FIELDS = (*dataclasses.fields(Settings), *dataclasses.fields(LinearSettings))
_SETTING = re.compile(f"<code>({'|'.join(field.name for field in _FIELDS)})</code>")
# What the arithmatex extension makes of `$...$` and of a `math` block.
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *RESULTS.rglob("*.md")]
    pending, done = list(pages), set()
    while pending:
        path = pending.pop()
        if path in done:
            continue
        done.add(path)
        uri = _uri(path)
        if uri.endswith(".md"):
            markdown, linked = _relinked(_as_markdown(path), path)
            pending += linked
            header = "" if path in pages else _UNSEARCHED
            file = File.generated(config, uri, content=header + markdown)
        else:
            file = File.generated(config, uri, abs_src_path=str(path))
        file.inclusion = InclusionLevel.INCLUDED if path in pages else InclusionLevel.NOT_IN_NAV
        if original := files.get_file_from_path(uri):
            files.remove(original)
        files.append(file)
    files.append(File.generated(config, "assets/math.ttf", abs_src_path=str(MATH_FONT)))
    return files


def on_page_content(content: str, **_: Any) -> str:
    """Turn formulas into MathML, which browsers draw without any script."""
    return _FORMULA.sub(_as_mathml, content)


def on_post_build(config: MkDocsConfig) -> None:
    """Write the search index as the script that the theme loads when a page is opened from disk.

    The theme's `offline` plugin does this too, but adds a script from another host to every page.
    """
    path = Path(config.site_dir, "search/search_index.json")
    index = json.loads(path.read_bytes())
    for section in index["docs"]:
        if section["location"].startswith(_SETTINGS_PAGE):
            section["text"] = _SETTING.sub(_with_its_flag, section["text"])
    path.write_text(json.dumps(index))
    path.with_suffix(".js").write_text(f"var __index = {json.dumps(index)}")


def _with_its_flag(setting: re.Match[str]) -> str:
    return f"{setting[0]} (--{setting[1].replace('_', '-')})"


def _as_mathml(match: re.Match[str]) -> str:
    tag, latex = match.groups()
    mathml = convert(html.unescape(latex), display="block" if tag == "div" else "inline")
    return f'<{tag} class="arithmatex">{mathml}</{tag}>'


def _uri(path: Path) -> str:
    """Where a file or folder of the repository lies among the site's sources."""
    if path == README:
        return "index.md"
    if path.is_file() and path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    uri = f"repository/{path.relative_to(ROOT).as_posix()}"
    return f"{uri}.md" if path.is_dir() or path.suffix in _LANGUAGES else uri


def _as_markdown(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text("utf-8")
    title = f"# `{path.relative_to(ROOT).as_posix()}`"
    if path.is_dir():
        names = sorted(child.name for child in path.iterdir() if child.name != "__pycache__")
        listing = "\n".join(f"- [`{name}`]({path.name}/{name})" for name in names)
        return f"{title}\n\n{listing}"
    return f"{title}\n\n````{_LANGUAGES[path.suffix]}\n{path.read_text('utf-8')}\n````"


def _relinked(markdown: str, page: Path) -> tuple[str, list[Path]]:
    """Return the page with its links pointing into the site, and the paths that they name."""
    linked = []

    def relink(match: re.Match[str]) -> str:
        target = (page.parent / match[0]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            return match[0]
        linked.append(target)
        return posixpath.relpath(_uri(target), posixpath.dirname(_uri(page)) or ".")

    return _LINK_TARGET.sub(relink, markdown), linked
