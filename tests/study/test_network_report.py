"""The report on a study of networks, from curves whose truth is known."""

import math

import pytest

from edropout.runs import NOISE, PROBABILITIES, SILENT, Metrics, Request, Result, Wording
from edropout.study import Design, Key, Report, Study
from edropout.study._report._figures import plot_study
from edropout.study._report._summary import summarize

METRICS = {
    "network": Metrics(percent=True, cut_step=1600, columns=(PROBABILITIES, NOISE, SILENT)),
    "custom": Metrics(),
}
STEP_SIZES = (0.01, 0.1, 1.0)


def result(key, pace, floor, kind, device):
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
    return Result(request, metrics, 2000, False, {"seconds_per_step": 0.1, "device": device})


def report(pace=1, kind="network", seeds=(3, 3), devices=("a", "a")):
    """0.1 is the step size that ends best, and 1.0 the one that falls fastest."""
    results = {}
    for arm, own, count, device in zip(
        ("standard", "evolutional"), (1, pace), seeds, devices, strict=True
    ):
        for size, speed, floor in zip(STEP_SIZES, (1, 1, 10), (0.6, 0.5, 0.52), strict=True):
            point = (("learning_rate", size), ("rate", 0.5))
            finals = range(count) if size == 0.1 else ()
            for split, seed in (("validation", 0), *(("test", seed) for seed in finals)):
                key = Key(arm, split, seed, point)
                results[key] = result(key, own * speed, floor + seed / 100, kind, device)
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
        (8, "custom", "too little evidence"),
        (1, "custom", "not supported"),
    ],
)
def test_a_cut_of_the_step_size_does_not_hide_a_fast_arm(pace, kind, verdict):
    assert report(pace, kind).verdicts["evolutional"]["faster"] == verdict


def test_the_steps_saved_are_those_before_the_cut():
    # The target is 0.4 (0.05 + 0.95 / e^4) over the plateau, which takes 1,079 steps at pace 1.
    assert report(8).arms["evolutional"].saving.mean == pytest.approx(1 - 150 / 1100)


def test_seconds_are_compared_only_on_one_device():
    (row,) = table(report(8), "Speed")
    assert (row["Seconds"], row["Seconds of standard"]) == ("15", "110")
    assert "Seconds" not in table(report(8, devices=("a", "b")), "Speed")[0]


def test_the_answer_compares_the_seeds_that_both_arms_have():
    assert "is 41.27%, against 41.27% for standard" in report(seeds=(5, 3)).section.answers[0]


def test_what_happens_inside(tmp_path):
    found = report()
    rows = table(found, "Test error")
    assert [(row["Mean noise"], row["Silent units, %"]) for row in rows] == [
        ("2.00", "2"),
        ("2.50", "3"),
    ]
    assert table(found, "At equal settings")[-1]["Silent units, %"] == "20 and 30"
    assert tmp_path / "evolution.png" in plot_study(found, tmp_path)


def test_picking_for_speed():
    (row,) = table(report(2), "Each where")
    assert (row["Step size"], row["standard, %"], row["Gain, %"]) == ("1", "42.00", "0.0")
    assert table(report(2), "At equal settings")[1]["Steps saved, %"] == "50"


def test_the_keys_of_format_1_count_the_first_crossing():
    baseline = summarize(report())["arms"]["standard"]
    assert (baseline["to_final_error"]["reached"], baseline["to_final_error"]["steps"]) == (3, 2000)
