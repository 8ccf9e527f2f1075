"""The site's hooks, on a small made-up repository. CI runs these where it builds the manual."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("mkdocs", reason="needs the docs extra")

ROOT = Path(__file__).parents[1]
FILES = {
    "README.md": "# Home\n\n[page](docs/page.md#page) ![plot](results/plot.png)",
    "docs/page.md": "# Page\n\n[home](../README.md) [all](../results) [code](../run.py) $a < b_i$",
    "results/summary.md": "# Summary\n\n![plot](plot.png) [page](../docs/page.md)",
    "results/plot.png": "pixels",
    "run.py": "print('hello')",
    "mkdocs.yml": """
        site_name: test
        use_directory_urls: false
        hooks: [scripts/site_links.py, scripts/site_formulas.py]
        markdown_extensions: [pymdownx.arithmatex: {generic: true}]
    """,
}


def build(root, files):
    shutil.copytree(ROOT / "scripts", root / "scripts")
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, "-m", "mkdocs", "build", "--strict"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_links_out_of_docs_work_in_the_site_and_formulas_are_rendered(tmp_path):
    result = build(tmp_path, FILES)
    assert result.returncode == 0, result.stderr
    site = tmp_path / "site"

    def follow(page, label):
        pattern = rf'href="([^"#]+)[^"]*">(?:<code>)?{label}<|alt="{label}" src="([^"]+)"'
        return (page.parent / "".join(re.findall(pattern, page.read_text())[0])).resolve()

    page = follow(site / "index.html", "page")
    summary = follow(follow(page, "all"), "summary.md")
    assert follow(page, "home") == site / "index.html"
    assert follow(summary, "page") == page
    assert follow(summary, "plot").read_text() == "pixels"
    assert follow(site / "index.html", "plot") == follow(summary, "plot")
    assert "hello" in follow(page, "code").read_text()
    assert "<msub><mi>b</mi><mi>i</mi></msub>" in page.read_text()


def test_a_link_to_a_missing_file_fails_the_build(tmp_path):
    result = build(tmp_path, FILES | {"docs/page.md": "[gone](../results/gone.png)"})
    assert result.returncode != 0
    assert "gone.png" in result.stderr
