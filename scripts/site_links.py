"""A MkDocs hook that makes the repository's relative links work in the site too.

README.md becomes the home page. Whatever a page links to outside docs/ is added to the site,
under `repository/`. A link that leads nowhere is left alone, so that MkDocs reports it.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"

# Browsers would download these files, so each is shown as a page, in this language.
_LANGUAGES = {".py": "python", ".toml": "toml", ".cff": "yaml", ".yml": "yaml", ".txt": "", "": ""}
_LINK_TARGET = re.compile(r"(?<=\]\()[^)#\s]+")
_UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pending = [README, *DOCS.rglob("*.md")]
    done = set()
    while pending:
        path = pending.pop()
        if path in done:
            continue
        done.add(path)
        uri = _uri(path)
        if uri.endswith(".md"):
            markdown, linked = _relinked(_as_markdown(path), path)
            pending += linked
            file = File.generated(config, uri, content=markdown)
        else:
            file = File.generated(config, uri, abs_src_path=str(path))
        file.inclusion = InclusionLevel.INCLUDED if _in_manual(path) else InclusionLevel.NOT_IN_NAV
        if original := files.get_file_from_path(uri):
            files.remove(original)
        files.append(file)
    return files


def _in_manual(path: Path) -> bool:
    return path == README or (path.is_file() and path.is_relative_to(DOCS))


def _uri(path: Path) -> str:
    """Where a file or folder of the repository lies among the site's sources."""
    if _in_manual(path):
        return "index.md" if path == README else path.relative_to(DOCS).as_posix()
    uri = f"repository/{path.relative_to(ROOT).as_posix()}"
    return f"{uri}.md" if path.is_dir() or path.suffix in _LANGUAGES else uri


def _as_markdown(path: Path) -> str:
    if _in_manual(path):
        return path.read_text("utf-8")
    title = f"# `{path.relative_to(ROOT).as_posix()}`"
    if path.is_dir():
        names = sorted(child.name for child in path.iterdir() if child.name != "__pycache__")
        listing = "\n".join(f"- [`{name}`]({path.name}/{name})" for name in names)
        return f"{_UNSEARCHED}{title}\n\n{listing}"
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return _UNSEARCHED + text
    return f"{_UNSEARCHED}{title}\n\n````{_LANGUAGES[path.suffix]}\n{text}\n````"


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
