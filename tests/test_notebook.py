import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.data.samples import write_cifar100

NOTEBOOK = Path(__file__).parents[1] / "experiments/colab.ipynb"


@pytest.mark.filterwarnings("ignore:Jupyter is migrating its paths:DeprecationWarning")
def test_the_notebook_runs_with_small_settings(tmp_path):
    write_cifar100(tmp_path / "data", train=16, test=8)
    options = ["--data-dir", str(tmp_path / "data"), "--steps", "2", "--batch-size", "8"]
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (parameters,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    )
    parameters.source += f"\nQUICK, OUT, OPTIONS = True, {str(tmp_path)!r}, {options!r}"
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    summary = json.loads((tmp_path / "cifar100-quick/summary.json").read_text())
    assert [arm["seeds"] for arm in summary["arms"].values()] == [[0], [0]]
    assert ["image/png" in output["data"] for output in notebook.cells[-1].outputs] == [True] * 2
