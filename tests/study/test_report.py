import csv
import html
import json
import math
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from edropout import cli
from edropout.runs import NOISE, PROBABILITIES, SILENT, Metrics, Request, Result, Wording
from edropout.study import (
    Design,
    Key,
    Pen,
    Report,
    Section,
    Study,
    as_markdown,
    claim_collection,
    compare,
    draw_bands,
    write_collection,
    write_report,
)
from edropout.study._formats import TextTable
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
    assert {path.stem for path in out.glob("*.png")} == {"verdict", "curves", "step_sizes"}
    assert "paper" not in title + answer + "".join(rest)
    assert json.loads((out / "summary.json").read_text())["arms"]["standard"]["seeds"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("seeds", "bottom"), [((4, 5, 6), 4), ((1, 1, 70), 1), ((-6, -6, -3), -6.73)]
)
def test_a_band_reaches_zero_only_if_a_seed_does(seeds, bottom):
    axes, errors = Figure().subplots(), np.column_stack([seeds, seeds])
    draw_bands(axes, {"arm": ([1, 2], errors)}, {"arm": Pen("black", "arm")})
    assert axes.dataLim.ymin == pytest.approx(bottom, abs=0.01)


def commonmark(text):
    return MarkdownIt().enable(["table", "strikethrough"]).render(text)


def python_markdown(text):
    return pytest.importorskip("markdown").markdown(text, extensions=["tables", "attr_list"])


@pytest.mark.parametrize("render", [commonmark, python_markdown])
@pytest.mark.parametrize(
    "text", [NAME, "Processor @ 2.00GHz", "@me ~~a~~ &amp; `b` *c* ![d](e) {.f}", "1. # a", "- b"]
)
def test_markdown_shows_text_as_it_was_written(render, text):
    page = render(
        as_markdown(Section(text, [text], [text], [TextTable(text, [text], [[text]])], []), [])
    )
    shown = [html.unescape(part) for part in re.split("<[^>]*>", page) if part.strip()]
    assert shown == [text] * 6 + ["Notes"]


def test_the_users_text_stays_text(written):
    out, report = written
    assert f"<td>{html.escape(NAME)}</td>" in commonmark((out / "summary.md").read_text())
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<table>" in report._repr_html_()
    with (out / "summary.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["arm"] for row in rows] == ["standard", "evolutional", f"'{NAME}"]
    assert float(rows[1]["gain"]) == report.rows()[1]["gain"]
    assert len(list(out.glob("final/*/seed-0/result.json"))) == 3


@pytest.mark.usefixtures("no_plots")
def test_the_command_line_reads_the_folder(capsys, tmp_path):
    compare(plain, seeds=3, out=tmp_path)
    cli.main(["report", str(tmp_path)])
    assert "evolutional is better than standard" in capsys.readouterr().out
    cli.main(["report", str(tmp_path), "--paper-claims"])
    assert '"over 10% better" for evolutional: supported' in capsys.readouterr().out


METRICS = {
    "network": Metrics(percent=True, cut_step=1600, columns=(PROBABILITIES, NOISE, SILENT)),
    "custom": Metrics(),
}
STEP_SIZES = (0.01, 0.1, 1.0)


def result(key, pace, floor, kind):
    """It falls to a plateau, and a tenth further at the cut."""
    weighted, step_size = key.arm == "evolutional", dict(key.point)["learning_rate"]
    request = Request(kind, {}, {}, key.split, METRICS[kind])
    metrics = [
        {
            "step": step,
            request.error_key: floor + 0.4 * math.exp(-pace * step / 400) - 0.1 * (step > 1600),
            "noise": 2 + weighted * step / 2000,
            "silent": (0.2 + 0.1 * weighted) * step_size * step / 2000,
            "probability_quantiles": [0, 0.2, 0.5, 1, 1.5, 2, 3],
        }
        for step in range(0, 2001, 50)
    ]
    return Result(request, metrics, 2000, False, {})


def made_up(pace=1, kind="network", seeds=(3, 3)):
    """0.1 is the step size that ends best."""
    results = {}
    for arm, own, count in zip(("standard", "evolutional"), (1, pace), seeds, strict=True):
        for size, speed, floor in zip(STEP_SIZES, (1, 1, 10), (0.6, 0.5, 0.52), strict=True):
            point = (("learning_rate", size), ("rate", 0.5))
            finals = range(count) if size == 0.1 else ()
            for split, seed in (("validation", 0), *(("test", seed) for seed in finals)):
                key = Key(arm, split, seed, point)
                results[key] = result(key, own * speed, floor + seed / 100, kind)
    arms = {"standard": "tuned", "evolutional": "tuned"}
    claims = {"better": 0.1, "faster": 0.5}
    design = Design(arms, {"learning_rate": STEP_SIZES}, claims, "standard", False, ())
    return Report(
        Study(design, metrics=METRICS[kind], wording=Wording(focus="evolutional"), results=results)
    )


def table(found, caption):
    (match,) = (each for each in found.section.tables if each.caption.startswith(caption))
    return [dict(zip(match.header, row, strict=True)) for row in match.rows]


@pytest.mark.parametrize(
    ("pace", "kind", "verdict"),
    [
        (8, "network", "supported"),
        (1.5, "network", "not supported"),
        (8, "custom", "unclear"),
    ],
)
def test_a_cut_of_the_step_size_does_not_hide_a_fast_arm(pace, kind, verdict):
    assert made_up(pace, kind).verdicts["evolutional"]["faster"] == verdict


def test_the_steps_saved_are_those_before_the_cut():
    # The target is 0.4 (0.05 + 0.95 / e^4) over the plateau, which takes 1,079 steps at pace 1.
    assert made_up(8).arms["evolutional"].verdicts["faster"].effect.mean == pytest.approx(
        1 - 150 / 1100
    )


def test_the_answer_compares_the_seeds_that_both_arms_have():
    assert "is 41.27%, against 41.27% for standard" in made_up(seeds=(5, 3)).section.answers[0]


def test_what_happens_inside():
    found = made_up()
    rows = table(found, "Test error")
    assert [(row["Mean noise"], row["Silent units, %"]) for row in rows] == [
        ("2.00", "2"),
        ("2.50", "3"),
    ]
    panels = found.figures()["evolution"].axes
    assert [axes.get_title() for axes in panels] == [
        each.label for each in METRICS["network"].columns
    ]


def test_the_deciding_columns_come_first():
    header = made_up().section.tables[0].header
    assert header[:4] == ["Arm", "Outcome", "Test error, %", "Gain over standard, %"]


def read_csv(path):
    with path.open(newline="") as file:
        return [tuple(row) for row in csv.reader(file)]


@pytest.mark.usefixtures("no_plots")
def test_curves_csv_has_every_number_of_the_final_runs(tmp_path):
    def train(trial):
        distance = abs(trial.settings["x"] - 2)
        yield {"step": 5, "error": distance + trial.seed, "sizes": [3, 4], "remark": "text"}
        yield {"step": 9, "error": math.nan if trial.seed == 8 else distance + 0.25}

    compare(train, arms=["standard"], grid={"x": (1, 2, 3)}, seeds=[7, 8], out=tmp_path)
    first = [("5", "sizes[0]", "3"), ("5", "sizes[1]", "4")]
    assert read_csv(tmp_path / "curves.csv") == [
        ("arm", "seed", "step", "metric", "value"),
        *(("standard", "7", *row) for row in [("5", "error", "7"), *first, ("9", "error", "0.25")]),
        *(("standard", "8", *row) for row in [("5", "error", "8"), *first]),
    ]


@pytest.mark.usefixtures("no_plots")
def test_a_collection_has_one_title_and_a_section_for_each_set(tmp_path):
    claim_collection(tmp_path, {})
    reports = {}
    for name in ("a", "b"):
        compare(plain, arms=["standard"], seeds=1, out=tmp_path / "sets" / name)
        reports[name] = write_report(tmp_path / "sets" / name, wording=Wording(f"Set {name}"))
    write_collection(tmp_path, reports, "Both")
    headings = re.findall(r"<h(\d)>(.*)</h", commonmark((tmp_path / "summary.md").read_text()))
    parts = [("3", "Test error"), ("3", "Notes")]
    assert headings == [("1", "Both"), ("2", "Set a"), *parts, ("2", "Set b"), *parts]
    assert [row[-1] for row in read_csv(tmp_path / "curves.csv")] == ["data", *"a" * 20, *"b" * 20]
