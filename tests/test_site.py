"""The site, built from a small made-up repository. CI runs these where it builds the manual."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("mkdocs", reason="needs mkdocs, which `make docs` installs")

ROOT = Path(__file__).parents[1]
REPORT = "repository/experiments/results/summary"
HEADINGS = [f"Heading{i}" for i in range(12)]
PAGE = rf"""# Page

[home](../README.md) [all](../experiments/results) [code](../run.py) $a < b_i$

Install `jax[cuda13]`, and run three seeds. `<b>` is text, and `dropout` no flag here.

| Small | Table |
| --- | --- |
| a | b |

| {" | ".join(HEADINGS)} |
|{" --- |" * 12}
|{" 1 |" * 12}

![plot](../experiments/results/plot.svg)

```math
\left( \frac{{\frac{{a^2}}{{b}}}}{{\frac{{c}}{{d_i}}}} \right)
```

```pycon
>>> for i in [1]:
...     print(i)
1
>>> i
1
```
"""
# Uses the page as a reader would, and leaves what it saw in the document.
PROBE = """
delete Map.groupBy;  // as in browsers from before 2024
addEventListener("load", async () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => all(selector)[0];
  const box = (element) => element.getBoundingClientRect();
  const pause = () => new Promise((resolve) => setTimeout(resolve, 500));
  const seen = { found: {} };
  await document.fonts.ready;
  await pause();
  seen.cells = all("td").map((cell) => ({
    inView: box(cell).right <= innerWidth,
    heading: getComputedStyle(cell, "::before").content,
  }));
  const figure = one("main img").parentElement;
  seen.figure = {
    link: figure.href,
    width: figure.scrollWidth,
    hint: getComputedStyle(figure, "::before").content,
  };
  const formula = one("div.arithmatex");
  seen.formula = {
    font: [...document.fonts].map((font) => font.status),
    clipped: formula.scrollHeight > formula.clientHeight,
    bracket: box(one("div.arithmatex mo")).height / box(one("mfrac")).height,
  };
  document.execCommand = () => (seen.copied = all("textarea").at(-1).value);
  one("[data-clipboard-target]").click();
  one("#__search").click();
  const flags = ["--seeds", "--dropout", "--batch-size", "--sgd"];
  for (const query of [...flags, "JAX[cuda13]", "seeds", "seeds install", "<b>", "hello"]) {
    await pause();
    one(".md-search__input").value = query;
    one(".md-search__input").dispatchEvent(new KeyboardEvent("keyup"));
    await pause();
    seen.found[query] = all(".md-search-result mark").map((mark) =>
      [mark.closest("a").pathname.split("/").at(-1), mark.textContent]);
  }
  document.body.dataset.seen = JSON.stringify(seen);
});
"""
FILES = {
    "README.md": "# Home\n\n[page](docs/page.md#page) ![plot](experiments/results/plot.svg)",
    "docs/page.md": PAGE,
    "docs/command-line.md": "# Settings\n\n`dropout`, `batch_size` and `optimizer`, such as `sgd`",
    "docs/probe.js": PROBE,
    "experiments/results/summary.md": "# Summary\n\n![plot](plot.svg) [page](../../docs/page.md)"
    " `--seeds`",
    "experiments/results/plot.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="1400"/>',
    "run.py": "print('hello')",
    "mkdocs.yml": f"""
        INHERIT: {json.dumps(str(ROOT / "mkdocs.yml"))}
        nav: [index.md, page.md, command-line.md, {REPORT}.md]
        watch: []
        plugins: [search]
        extra_javascript: [probe.js]
    """,
}


def build(root, files):
    for folder in ["scripts", "docs/assets"]:
        shutil.copytree(ROOT / folder, root / folder)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, "-m", "mkdocs", "build", "--strict"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    result = build(root, FILES)
    assert result.returncode == 0, result.stderr
    return root / "build/site"


@pytest.fixture(scope="module")
def seen(site, tmp_path_factory):
    """What the probe saw of the page, opened from disk in the narrowest window of Chromium."""
    browser = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    flags = ["--headless", "--dump-dom", "--window-size=500,800", "--virtual-time-budget=20000"]
    flags += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags += ["--disable-gpu", "--disable-quic", "--no-first-run"]
    flags.append(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # it refuses to start as root otherwise
    command = [browser, *flags, (site / "page.html").as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    return json.loads(html.unescape(re.findall('data-seen="([^"]*)"', document.stdout)[0]))


def test_links_out_of_docs_work_in_the_site_and_formulas_are_rendered(site):
    def follow(page, label):
        pattern = rf'href="([^"#]+)[^"]*">(?:<code>)?{label}<|alt="{label}" src="([^"]+)"'
        return (page.parent / "".join(re.findall(pattern, page.read_text())[0])).resolve()

    page = follow(site / "index.html", "page")
    summary = follow(follow(page, "all"), "summary.md")
    assert follow(page, "home") == site / "index.html"
    assert follow(summary, "page") == page
    assert follow(summary, "plot").read_text() == FILES["experiments/results/plot.svg"]
    assert follow(site / "index.html", "plot") == follow(summary, "plot")
    assert "hello" in follow(page, "code").read_text()
    assert "<msub><mi>b</mi><mi>i</mi></msub>" in page.read_text()


def test_a_broken_link_and_a_report_outside_the_navigation_fail_the_build(tmp_path):
    faults = {"docs/page.md": "[gone](../gone.png)", "experiments/results/unlisted.md": "# Report"}
    result = build(tmp_path, FILES | faults)
    assert result.returncode != 0
    assert "gone.png" in result.stderr
    assert re.search(r"WARNING.*nav.*\n.*unlisted\.md", result.stderr)


def test_a_page_loads_only_files_of_the_site(site):
    loaded = re.findall(
        r'<(?:script|img|link) [^>]*(?:src|href)="([^"]+)"', (site / "page.html").read_text()
    )
    assert "assets/site.js" in loaded
    assert [name for name in loaded if not (site / name).is_file()] == []


def test_search_from_disk_finds_words_as_typed_in_the_manual_and_the_reports(seen):
    assert {query: sorted(marks) for query, marks in seen["found"].items()} == {
        "--seeds": [["summary.html", "--seeds"]],
        "--dropout": [["command-line.html", "--dropout"]],
        "--batch-size": [["command-line.html", "--batch-size"]],
        "--sgd": [],  # a value, and no setting
        "JAX[cuda13]": [["page.html", "jax[cuda13]"]],
        "seeds": [["page.html", "seeds"], ["summary.html", "seeds"]],
        "seeds install": [["page.html", "Install"], ["page.html", "seeds"]],
        "<b>": [["page.html", "<b>"]],
        "hello": [],  # only in a linked source file
    }


def test_only_a_table_that_does_not_fit_becomes_cards_and_no_cell_is_hidden(seen):
    assert all(cell["inView"] for cell in seen["cells"])
    assert [cell["heading"].strip('"') for cell in seen["cells"]] == ["none", "none", *HEADINGS]


def test_a_wide_figure_stays_legible_says_that_it_scrolls_and_links_to_itself(seen):
    assert seen["figure"]["width"] > 1400 / 2
    assert "Scroll sideways" in seen["figure"]["hint"]
    assert seen["figure"]["link"].endswith("/plot.svg")


def test_a_tall_formula_is_whole_and_its_brackets_stretch(seen):
    assert seen["formula"]["font"] == ["loaded"]
    assert not seen["formula"]["clipped"]
    assert seen["formula"]["bracket"] > 0.9


def test_the_copy_button_leaves_out_prompts_and_outputs(seen):
    assert seen["copied"] == "for i in [1]:\n    print(i)\ni"
