"""Resuming, growing and sharing a study's folder."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from edropout.runs import RunFolder, locked
from edropout.study import StudyFolder, TrialError, _compare, compare, write_report
from tests.study.made_up import GRID, Counted, falling, plain

pytestmark = pytest.mark.usefixtures("no_plots")
SMALL = {"arms": ("standard", "evolutional"), "grid": GRID, "seeds": 3, "version": 1}


def added(out, train=plain, **changes):
    train = Counted(train)
    return train.trials, compare(train, out=out, **SMALL | changes)


def test_growing_a_study_redoes_nothing(tmp_path):
    trials, report = added(tmp_path)
    assert len(trials) == 12
    assert report.rows() == compare(plain, **SMALL).rows() == write_report(tmp_path).rows()
    assert added(tmp_path)[0] == []
    assert [trial.seed for trial in added(tmp_path, seeds=4)[0]] == [3, 3]
    assert [trial.arm for trial in added(tmp_path, arms=["none"])[0]] == ["none"] * 6
    trials, _ = added(tmp_path, grid={"learning_rate": (0.01, 0.1, 1, 10)})
    assert [trial.settings for trial in trials] == [{"learning_rate": 10}] * 2
    trials, _ = added(
        tmp_path, lambda t: falling(9), grid=GRID | {"rate": (0.5, 0.7)}, extend_grid=False
    )
    assert [trial.settings["rate"] for trial in trials] == [0.7] * 8
    with pytest.raises(ValueError, match="grid has 'rate'"):
        added(tmp_path)


def test_a_new_pick_takes_over_the_final_folders_and_the_old_runs_stay(tmp_path):
    def train(trial):
        return falling(0.01) if trial.settings["learning_rate"] == 0.2 else plain(trial)

    added(tmp_path, train)
    trials, report = added(tmp_path, train, grid={"learning_rate": (0.2,)})
    assert len(trials) == 2 + 6
    assert report.rows()[0]["error"] == pytest.approx(0.01, 1e-4)
    runs = [RunFolder(path) for path in sorted(tmp_path.glob("final/standard/seed-0*"))]
    assert [run.result().request.settings["learning_rate"] for run in runs] == [0.2, 0.1]


def test_runs_from_elsewhere_count_once_their_arm_is_added(tmp_path):
    here, elsewhere = tmp_path / "here", tmp_path / "elsewhere"
    added(here)
    added(elsewhere, arms=["none"])
    for stage in ("tuning", "final"):
        shutil.copytree(elsewhere / stage, here / stage, dirs_exist_ok=True)
    with pytest.raises(ValueError, match=r"'none', which is no arm of this study.*add the arm"):
        added(here)
    trials, report = added(here, arms=["none"])
    assert trials == []
    assert list(report.arms["none"].finals) == [0, 1, 2]


def test_finished_runs_outlive_a_failure(tmp_path):
    def train(trial):
        yield from plain(trial)
        if (trial.arm, trial.seed) == ("evolutional", 1):
            raise MemoryError("too large")

    with pytest.raises(TrialError, match=r"evolutional, test, .*seed 1.*too large") as failure:
        added(tmp_path, train)
    assert isinstance(failure.value.__cause__, MemoryError)
    assert "evolutional has unfinished runs" in repr(write_report(tmp_path))
    assert len(added(tmp_path)[0]) == 3


def test_jobs_share_a_folder_and_repeat_nothing(tmp_path):
    def job(arm, seed):
        return added(tmp_path, arms=[arm], seeds=[seed])[0]

    with ThreadPoolExecutor(6) as pool:
        done = pool.map(job, SMALL["arms"] * 3, [0, 0, 1, 1, 2, 2])
    assert sum(map(len, done)) == 12
    by_arm = sorted(write_report(tmp_path).rows(), key=lambda row: row["arm"], reverse=True)
    assert by_arm == compare(plain, **SMALL).rows()


@pytest.mark.parametrize("first_job", [lambda out: StudyFolder(out).read(), added])
def test_an_arm_that_another_job_adds_meanwhile_is_no_stranger(tmp_path, monkeypatch, first_job):
    """The second job starts once the first has read study.json, and goes as far as it can."""
    added(tmp_path)
    described, halted, second = StudyFolder.described, threading.Event(), []
    first = threading.current_thread()

    def start_the_second(folder):
        study = described(folder)
        if not second and threading.current_thread() is first:
            second.append(pool.submit(added, tmp_path, arms=["none"]))
            second[0].add_done_callback(lambda _: halted.set())
            halted.wait()
        return study

    def locked_or_halted(folder, *, wait):
        with locked(folder, wait=False) as is_free:
            if not is_free:
                halted.set()
        return locked(folder, wait=wait)

    monkeypatch.setattr(StudyFolder, "described", start_the_second)
    monkeypatch.setattr(_compare, "locked", locked_or_halted)
    with ThreadPoolExecutor(1) as pool:
        first_job(tmp_path)
    assert len(second[0].result()[0]) == 6
    assert len(StudyFolder(tmp_path).read().results) == 18


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return tmp_path_factory.mktemp("finished")


@pytest.fixture
def study(finished, tmp_path):
    added(finished)
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "".join(text.splitlines(keepends=True)[:-2]),
        lambda text: "".join(text.splitlines(keepends=True)[1:]),
        lambda text: text[:-9],
        lambda text: "",
        lambda text: text.replace('"error"', '"other"', 1),
        lambda text: text.replace('"loss"', '"other"', 1),
        lambda text: text.replace("0.", "1.", 1),
        lambda text: "[]\n" + text,
    ],
)
def test_damaged_metrics_are_named(study, damage):
    path = study / "final/standard/seed-1/metrics.jsonl"
    path.write_text(damage(path.read_text()))
    for read in (write_report, added):
        with pytest.raises(ValueError, match=r"standard/seed-1/metrics\.jsonl is damaged"):
            read(study)


@pytest.mark.parametrize(
    "name", ["study.json", "final/standard/seed-1/run.json", "final/standard/seed-1/result.json"]
)
def test_a_missing_key_is_named_or_of_no_account(study, name):
    rows, whole = write_report(study).rows(), json.loads((study / name).read_text())
    places = [(key,) for key in whole]
    places += [(key, inner) for key in ("design", "settings") for inner in whole.get(key, ())]
    for *outer, key in places:
        content = json.loads(json.dumps(whole))
        del (content[outer[0]] if outer else content)[key]
        (study / name).write_text(json.dumps(content))
        try:
            assert write_report(study).rows() == rows
        except ValueError as error:
            assert "is damaged" in str(error)


def test_other_line_endings_are_no_damage(study):
    rows = write_report(study).rows()
    for path in study.rglob("*.json*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert write_report(study).rows() == rows


def test_a_tuning_run_cannot_pass_for_a_final_one(study):
    (study / "tuning/standard/step-0.1").rename(study / "final/standard/seed-7")
    with pytest.raises(ValueError, match="seed-7 is not a run of this study: split was"):
        write_report(study)


def test_a_folder_with_the_users_files_or_a_grid_of_objects_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cannot be stored"):
        added(tmp_path, grid={"activation": (abs, max)})
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(ValueError, match=r"already holds summary\.csv"):
        added(tmp_path)
