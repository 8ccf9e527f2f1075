"""The protocol and the report, on a made-up model whose errors are known."""

import contextlib
import json
import threading
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from edropout._errors import InputError
from edropout.runs import RunFolder
from edropout.study._plans import STUDIES, find_study
from edropout.study._protocol import Study
from edropout.study._report import write_report
from edropout.study._summary import summarize

PLAN = STUDIES["mnist"].changed(
    {"arms": ["standard", "standard-matched", "evolutional"], "learning_rates": [0.1, 0.2, 0.3]}
)


class MadeUpTask:
    """Validation prefers 0.2 (0.1 for evolutional); the test set would prefer larger steps."""

    kind = "network"

    def __init__(self, diverging=(), name="toy"):
        self.calls, self.diverging = [], diverging
        provenance = {"name": name, "train_size": 9, "test_size": 3, "sha256": "0"}
        self.data = SimpleNamespace(provenance=provenance)

    def settle(self, settings):
        return settings

    def estimate_seconds(self, settings):
        return 10, 1

    def run(self, settings, out, on_step, wait):
        folder, arm, step = RunFolder(out), settings.dropout, settings.learning_rate
        with folder.claim("network", settings, self.data.provenance, wait=wait):
            if result := folder.result():
                return result
            self.calls.append(settings)
            time.sleep(0.005)
            name = "validation_error" if settings.validation else "test_error"
            error = (0.4 if arm == "evolutional" else 0.6) - step / 10 + settings.seed / 1000
            if settings.validation:
                error = abs(step - (0.1 if arm == "evolutional" else 0.2))
            diverged = step == 0.3 or (arm, settings.seed) in self.diverging
            line = {"train_loss": 1, "noise": 4, "silent": 0, "probability_quantiles": [1] * 7}
            folder.write_metrics(
                [line | {"step": t, name: error + (4 - t) / 100} for t in (1, 2, 3, 4)]
            )
            outcome = {"steps": 4, "diverged": diverged, "seconds_per_step": 1}
            return folder.finish(outcome | {name: None if diverged else error})


class Listener:
    estimate = None

    def estimated(self, runs, seconds):
        self.estimate = runs, seconds

    def running(self, label, steps):
        return contextlib.nullcontext()

    def finished(self, label, result):
        pass


def run(out, task=None, **changes):
    study = Study(PLAN.changed(changes), task or MadeUpTask(), out)
    study.run(Listener())
    return summarize(study.folder)


def test_arms_are_tuned_alike_on_validation_data(tmp_path):
    task, listener = MadeUpTask(), Listener()
    Study(PLAN, task, tmp_path).run(listener)
    assert listener.estimate == (24, 3 * 10 + 24)
    tuning = Counter(call.learning_rate for call in task.calls if call.validation)
    assert tuning == {0.1: 3, 0.2: 3, 0.3: 3}

    write_report(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    arms = summary["arms"]
    assert [(arm["learning_rate"], arm["at_edge"], arm["rate"]) for arm in arms.values()] == [
        (0.2, False, 0.5),
        (0.2, False, 0.75),
        (0.1, True, 0.5),
    ]
    assert arms["evolutional"]["gain"]["mean"] == pytest.approx(0.19 / 0.582)
    assert [found["verdict"] for found in summary["verdicts"].values()] == ["supported"] * 2
    text = (tmp_path / "summary.md").read_text()
    assert "0.1 (edge)" in text
    assert "standard diverged in tuning at step size 0.3" in text
    assert {path.stem for path in tmp_path.glob("*.png")} == {"curves", "step_sizes", "evolution"}


@pytest.mark.parametrize(
    ("changes", "doubts"),
    [
        ({"learning_rates": [0.1]}, ["not tuned"] * 2),
        ({"learning_rates": [0.1, 0.2]}, ["standard might do better"] * 2),
        ({"evaluations": 2}, [None, "5 evaluations"]),
    ],
)
def test_a_weak_design_gives_no_verdict(tmp_path, changes, doubts):
    for found, doubt in zip(run(tmp_path, **changes)["verdicts"].values(), doubts, strict=True):
        assert found["verdict"] == ("too little evidence" if doubt else "supported")
        assert (doubt or "lies above") in found["reason"]


def test_a_run_from_elsewhere_is_refused(tmp_path):
    run(tmp_path / "ours", seeds=1)
    run(tmp_path / "other", seeds=2, steps=7)
    (tmp_path / "other/final/standard/seed-1").rename(tmp_path / "ours/final/standard/seed-1")
    with pytest.raises(InputError, match="seed-1 is not a run of this study: steps was 7"):
        run(tmp_path / "ours", seeds=1)


def test_a_diverged_seed_counts_against_its_arm(tmp_path):
    summary = run(tmp_path, MadeUpTask(diverging=[("evolutional", 2)]))
    arm = summary["arms"]["evolutional"]
    assert (arm["diverged"], arm["test_errors"][2], arm["pairs"]) == ([2], 1, 5)
    assert summary["verdicts"]["over 10% better"]["verdict"] == "too little evidence"


def test_a_diverged_baseline_proves_nothing(tmp_path):
    summary = run(tmp_path, MadeUpTask(diverging=[("standard", seed) for seed in range(5)]))
    assert summary["arms"]["evolutional"]["gain"]["low"] > 0.1
    assert summary["verdicts"]["over 10% better"]["verdict"] == "too little evidence"


def test_jobs_share_a_folder_and_repeat_nothing(tmp_path):
    task = MadeUpTask()
    studies = [
        Study(PLAN.changed({"arms": arm, "seeds": [seed]}), task, tmp_path / "jobs")
        for arm in PLAN.arms
        for seed in (0, 1)
    ]
    jobs = [threading.Thread(target=study.run, args=(Listener(),)) for study in studies]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    assert len(task.calls) == 9 + 6
    assert run(tmp_path / "jobs", task)["arms"] == run(tmp_path / "alone")["arms"]
    assert len(task.calls) == 9 + 15


def test_a_report_on_a_part_keeps_the_users_text_as_text(tmp_path):
    run(tmp_path, MadeUpTask(name="<b>$\\x$|[a](b)"), arms="evolutional", seeds=1)
    for path in (
        *tmp_path.glob("final/*/*/result.json"),
        *tmp_path.glob("tuning/*/*0.2/result.json"),
    ):
        path.unlink()
    (section,), _ = write_report(tmp_path)
    assert "evolutional has unfinished runs." in section.notes
    assert all("too little evidence" in line for line in section.verdicts)
    assert r"\<b\>\$\\x\$\|\[a\](b)" in (tmp_path / "summary.md").read_text()


def test_a_changed_study_is_refused(tmp_path):
    run(tmp_path, seeds=1)
    with pytest.raises(InputError, match="steps was 6000, now 5"):
        run(tmp_path, steps=5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arms": ["standrad"]}, "standard-matched"),
        ({"arms": ["none", "none"]}, "twice"),
        ({"seeds": 0}, "from 1"),
        ({"learning_rates": ["fast"]}, "above 0"),
        ({"learning_rate": 0.1}, "learning_rates"),
        ({"validation": 0}, "held-out"),
        ({"epochs": 3}, "no setting"),
    ],
)
def test_bad_plans(changes, message):
    with pytest.raises(InputError, match=message):
        PLAN.changed(changes)


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_has_the_protocols_arms_and_a_quick_form(name):
    plan, quick = find_study(name), find_study(name, quick=True)
    assert {"none", "standard", "standard-matched", "uniform", plan.method} < set(plan.arms)
    assert quick.quick
    assert {"standard", plan.method} <= set(quick.arms)
