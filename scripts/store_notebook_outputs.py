"""Run the notebook and store its outputs, so that a preview shows its figures."""

import base64
import io
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

NOTEBOOK = Path(__file__).resolve().parents[1] / "experiments/colab.ipynb"


def smaller(png: str) -> str:
    """The same picture in 256 colours."""
    with Image.open(io.BytesIO(base64.b64decode(png))) as image, io.BytesIO() as file:
        reduced = image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
        reduced.save(file, "PNG", optimize=True)
        return base64.b64encode(file.getvalue()).decode()


def main() -> None:
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    metadata = dict(notebook.metadata)
    client = NotebookClient(notebook, record_timing=False, coalesce_streams=True)
    client.execute(cwd=NOTEBOOK.parent)
    notebook.metadata = metadata
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]  # the progress
        for data in (out.data for out in cell.outputs if "image/png" in out.get("data", ())):
            data["image/png"] = smaller(data["image/png"])
    nbformat.write(notebook, NOTEBOOK)


if __name__ == "__main__":
    main()
