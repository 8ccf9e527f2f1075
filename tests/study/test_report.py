import csv
import json

import numpy as np
import pytest
from matplotlib.figure import Figure

from edropout import cli
from edropout.study import compare
from edropout.study._report._drawing import Pen, draw_bands
from tests.study.made_up import GRID, plain

NAME = "=../<b>$\\x$|[a](b)中"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    def train(trial):
        trial.facts.update(trained_on=12_500 if trial.split == "test" else 11_250, scored_on=99)
        return plain(trial)

    out = tmp_path_factory.mktemp("study")
    arms = {"standard": "standard", "evolutional": "evolutional", NAME: lambda key, x, rate: x}
    return out, compare(train, arms=arms, grid=GRID | {"kind": ("_a/b", None)}, seeds=3, out=out)


def test_the_answer_and_its_plot_come_first(written):
    out, _ = written
    title, answer, outcome, _, plot, *rest = (out / "summary.md").read_text().split("\n\n")
    assert answer == "**Use evolutional at rate 0.5. No other rate was tried.**"
    assert outcome.startswith("The arm evolutional is better than standard.")
    assert plot == "![plot](verdict.png)"
    assert "Final runs trained on 12,500 examples" in "".join(rest)
    assert rest[-1].startswith("Rule")
    assert {path.stem for path in out.glob("*.png")} == {"verdict", "curves", "step_sizes"}
    assert "paper" not in title + answer + "".join(rest)
    assert json.loads((out / "summary.json").read_text())["arms"]["standard"]["seeds"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("seeds", "bottom"), [((4, 5, 6), 4), ((1, 1, 70), 1), ((-6, -6, -3), -6.73)]
)
def test_a_band_reaches_zero_only_if_a_seed_does(seeds, bottom):
    axes, errors = Figure().subplots(), np.column_stack([seeds, seeds])
    draw_bands(axes, {"arm": ([1, 2], errors)}, {"arm": Pen("black", "arm")}, "Error")
    assert axes.dataLim.ymin == pytest.approx(bottom, abs=0.01)


def test_the_users_text_stays_text(written):
    out, report = written
    assert r"=../\<b\>\$\\x\$\|\[a\](b)" in (out / "summary.md").read_text()
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<table>" in report._repr_html_()
    with (out / "summary.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["arm"] for row in rows] == ["standard", "evolutional", f"'{NAME}"]
    assert float(rows[1]["gain"]) == report.rows()[1]["gain"]
    assert len(list(out.glob("final/*/seed-0/result.json"))) == 3


@pytest.mark.usefixtures("no_plots")
def test_the_command_line_reads_the_folder(written, capsys, tmp_path):
    compare(plain, seeds=3, out=tmp_path)
    cli.main(["report", str(tmp_path)])
    assert '"better" for evolutional: supported' in capsys.readouterr().out
    cli.main(["report", str(tmp_path), "--paper-claims"])
    assert '"over 10% better" for evolutional: supported' in capsys.readouterr().out
