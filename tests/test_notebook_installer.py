"""The notebook's installer, on a made-up Colab whose pip only notes what it is asked."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from IPython.core.inputtransformer2 import TransformerManager

NOTEBOOK = json.loads((Path(__file__).parents[1] / "experiments/colab.ipynb").read_text())
SOURCE = "".join(next(cell for cell in NOTEBOOK["cells"] if cell["id"] == "install")["source"])
INSTALLER = TransformerManager().transform_cell(SOURCE)
COLABS = {"jax": "0.7.2", "jaxlib": "0.7.2", "numpy": "2.1.3"}


def write_clone(folder):
    (folder / "edropout/cli").mkdir(parents=True)
    (folder / "experiments").mkdir()
    (folder / "pyproject.toml").touch()
    return folder


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    """Return the cell's ROOT, and the arguments of each call of pip."""

    def run(folder, installed=COLABS, upload=None):
        for name, version in installed.items():
            info = tmp_path / f"site/{name}-{version}.dist-info"
            info.mkdir(parents=True, exist_ok=True)
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        calls = []

        def magic(name, line):
            calls.append([name, *shlex.split(line.format(**names))])

        names = {"get_ipython": lambda: SimpleNamespace(run_line_magic=magic)}
        colab = SimpleNamespace(
            files=SimpleNamespace(upload=lambda: {upload: b""} if upload else {})
        )
        library = [path for path in sys.path if path.startswith(sys.base_prefix)]
        library = [path for path in library if not path.endswith("-packages")]
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            patch.setattr(sys, "path", ["", *library, str(tmp_path / "site")])
            patch.setitem(sys.modules, "google.colab", colab)
            exec(INSTALLER, names)
        return names["ROOT"], calls

    return run


def pip_call(clone):
    pins = ["jax==0.7.2", "jaxlib==0.7.2", "numpy==2.1.3"]
    return ["pip", "install", "--quiet", f"{clone}[check-device]", *pins]


@pytest.mark.parametrize("working_folder", [".", "edropout", "edropout/experiments"])
def test_a_clone_is_not_taken_for_the_installed_package(tmp_path, run_cell, working_folder):
    clone = write_clone(tmp_path / "my files/edropout")
    assert run_cell(clone.parent / working_folder) == (clone, [pip_call(clone)])


@pytest.mark.parametrize("top", [".", "edropout-main"], ids=["git archive", "GitHub"])
def test_a_zip_is_asked_for_and_installed_once(tmp_path, run_cell, top):
    write_clone(tmp_path / "zipped" / top)
    (content := tmp_path / "content").mkdir()
    archive = shutil.make_archive(content / "edropout (1)", "zip", tmp_path / "zipped")
    clone = content / "edropout" / top
    assert run_cell(content, upload=archive) == (clone, [pip_call(clone)])
    assert run_cell(content, COLABS | {"edropout": "1"}) == (clone, [])


def test_a_cancelled_upload_says_what_to_do(tmp_path, run_cell):
    with pytest.raises(FileNotFoundError, match=r"No zip was uploaded\. Run this cell again"):
        run_cell(tmp_path)
    assert not (tmp_path / "edropout").exists()
