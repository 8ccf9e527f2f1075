import json
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.data.samples import write_cifar100

ROOT = Path(__file__).parents[1]
RECORD = "experiments/results/as-published/cifar100"


def test_the_notebook_quotes_the_runs_as_published():
    notebook = nbformat.read(ROOT / "experiments/colab.ipynb", as_version=4)
    (text,) = (cell.source for cell in notebook.cells if cell.id == "cifar-text")
    summary = ROOT / RECORD / "summary.json"
    recorded = [
        (str(arm["pick"]["learning_rate"]), str(len(arm["seeds"])), f"{arm['mean_error']:.1%}")
        for arm in json.loads(summary.read_text())["arms"].values()
    ]
    assert re.findall(r", at .* \| ([\d.]+) \| (\d+) \| (.*%) \|", text) == recorded


def test_the_stored_notebook_shows_its_figures_and_no_folder_of_whoever_ran_it():
    notebook = nbformat.read(ROOT / "experiments/colab.ipynb", as_version=4)
    outputs = {cell.id: json.dumps(cell.get("outputs")) for cell in notebook.cells}
    assert all('"image/png"' in outputs[name] for name in ("masks", "noise", "cifar"))
    assert not re.findall(r"""[\s"'](/\w+/\S+)""", " ".join(outputs.values()))


@pytest.mark.filterwarnings("ignore:Jupyter is migrating its paths:DeprecationWarning")
def test_the_notebook_runs_beside_a_clone(tmp_path):
    clone = tmp_path / "edropout"
    shutil.copytree(ROOT / RECORD, clone / RECORD)
    shutil.copy(ROOT / "pyproject.toml", clone)
    write_cifar100(tmp_path / "drive/data", train=16, test=8)
    options = ["--quick", "--steps", "2", "--batch-size", "8", "--dtype", "bfloat16"]
    notebook = nbformat.read(ROOT / "experiments/colab.ipynb", as_version=4)
    cells = {cell.id: cell for cell in notebook.cells}
    cells["parameters"].source += f"""
GRID, STEPS, SEEDS = {{"learning_rate": (0.1,), "rate": (0.3,)}}, 200, 6
FULL_STUDY, OUT, OPTIONS = True, "drive", {[*options, "--arms", "standard"]!r}"""
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    def shown(name, kind):
        return [out["data"][kind] for out in cells[name].outputs if kind in out.get("data", ())]

    for arm in ("evolutional", "evolutional-odds"):
        assert f"{arm} is worse than standard" not in shown("win", "text/html")[0]
        assert f"{arm} is worse than standard" in shown("loss", "text/html")[0]
    assert all(shown(name, "image/png") for name in ("masks", "noise", "cifar", "full"))
    printed = " ".join("".join(out.get("text", "") for out in cells["cifar"].outputs).split())
    assert "standard at 0.01 ends at" in printed
    summary = json.loads((tmp_path / "drive/as-published/cifar100-quick/summary.json").read_text())
    assert summary["arms"]["standard"]["seeds"] == [0]
    assert summary["data"]["train_size"] == 16
    assert "computed in bfloat16" in "".join(out.get("text", "") for out in cells["full"].outputs)
