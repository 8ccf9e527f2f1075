"""A folder never answers for other code."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from edropout import InputError
from edropout.runs import _code
from edropout.study import Identity, Metrics, Task, Trial, TrialError, compare, write_report
from tests.study.made_up import GRID, TWO, plain

pytestmark = pytest.mark.usefixtures("no_plots")


class Seen(Task):
    """Its hashes are `model`, or what that function makes of a trial, and its arm's function."""

    def __init__(self, model="a", horizon=(1, 7), train=plain):
        self.identity, self.model, self.train = Identity({"horizon": horizon}), model, train

    def __call__(self, trial):
        return self.train(trial)

    def program_hashes(self, trial):
        model, method = self.model, trial.dropout.method
        return {
            "the model": model(trial) if callable(model) else model,
            "the arm": method.__name__ if callable(method) else method.name,
        }


def mine(key, x, rate):
    return x


def edited(key, x, rate):
    return 2 * x


def failing(trial):
    raise KeyError("typo")


@pytest.fixture
def runs(tmp_path):
    """Run a study in the one folder, and count its new runs."""

    def runs(task, **options):
        done, usual = [], {"arms": TWO, "seeds": 2, "out": tmp_path, "progress": False}
        compare(task, on_run=lambda *run: done.append(run), **usual | options)
        return len(done)

    return runs


@pytest.fixture
def upgrade(monkeypatch):
    def upgrade(jax):
        monkeypatch.setattr(_code, "_environment", lambda: {"jax": jax})

    upgrade("1")
    return upgrade


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (Seen(horizon=2), {}, r"horizon was \[1, 7\], now 2"),
        (Seen("b"), {}, r"a change in the model\. Undo"),
        (Seen("b"), {"version": "v1"}, r"a change in the model\. Undo"),
        (Seen("b"), {"arms": ["none"]}, r"a change in the model\. Undo"),
        (Seen(lambda t: "ab"[t.settings["learning_rate"] == 1]), {}, "a change in the model"),
        (Seen(), {"arms": {"mine": edited}}, "a change in the arm"),
        (Seen(), {"version": "v2"}, "version was 'v1', now 'v2'"),
        (Seen(), {"arms": {"standard": "uniform"}}, "'standard' was standard, now uniform"),
        (Seen(), {"arm_settings": {"standard": {"depth": 2}}}, "had the settings {}"),
    ],
)
def test_another_experiment_is_refused_and_changes_nothing(runs, tmp_path, task, options, message):
    first = {"arms": {"standard": "standard", "mine": mine}, "grid": GRID, "seeds": 1}
    runs(Seen(), version="v1", **first)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        runs(task, **first | ({"version": "v1"} if options.get("arms") else {}) | options)
    assert contents(tmp_path) == before


def test_the_same_program_resumes_with_no_version_also_after_an_upgrade(runs, upgrade):
    assert runs(Seen()) == 4
    assert runs(Seen(), seeds=3) == 2
    assert runs(Seen(), arms=["none"]) == 2
    upgrade("2")
    assert runs(Seen()) == 0
    with pytest.raises(InputError, match=r"a change in the model\. Undo"):
        runs(Seen("b"), version="v1")


def test_a_version_vouches_for_an_upgrade_and_for_no_edit_after_it(runs, upgrade):
    runs(Seen("a"))
    upgrade("2")
    with pytest.raises(
        InputError, match=r"a change in the model.*jax was 1, now 2.*add version='v1'"
    ):
        runs(Seen("a under jax 2"))
    assert runs(Seen("a under jax 2"), version="v1") == 0
    assert runs(Seen("a under jax 2")) == 0
    with pytest.raises(InputError, match=r"a change in the model\. Undo"):
        runs(Seen("b under jax 2"), version="v1")


class Unseen(Task):
    __call__ = staticmethod(plain)


@pytest.mark.parametrize("task", [plain, Unseen()])
def test_code_that_cannot_be_seen_is_reused_only_under_a_version(runs, task):
    assert runs(task) == 4
    with pytest.raises(InputError, match=r"cannot see into.*add version='v1' to compare"):
        runs(task)
    assert runs(task, version=7, seeds=3) == 2
    with pytest.raises(InputError, match="add version=7 to compare"):
        runs(task)
    with pytest.raises(InputError, match="version was 7, now 8"):
        runs(task, version=8)


def test_an_arm_whose_function_is_not_passed_cannot_be_seen(runs):
    runs(Seen(), arms={"mine": mine})
    with pytest.raises(InputError, match=r"whose function this call does not pass.*add version"):
        runs(Seen("b"))
    assert runs(Seen(), version=1) == 4


def test_a_program_that_can_no_longer_be_seen_has_changed(runs):
    runs(Seen(), version=1)
    hidden = Seen()
    hidden.program_hashes = lambda trial: None
    with pytest.raises(InputError, match="a change in the model"):
        runs(hidden, version=1)


@pytest.mark.parametrize(
    ("here", "elsewhere", "message"),
    [
        ((Seen("a"), None), (Seen("b"), None), "a change in the model"),
        ((plain, 1), (plain, 2), "version was 2, now 1"),
    ],
)
@pytest.mark.parametrize("seeds", [2, 3])
def test_a_run_of_other_code_that_arrives_meanwhile_is_refused(
    runs, tmp_path, here, elsewhere, message, seeds
):
    """With three seeds the study needs that run, and with two it would only report it."""
    other, out = tmp_path / "other", tmp_path / "out"
    runs(elsewhere[0], version=elsewhere[1], seeds=[2], out=other)

    def copy(*_):
        shutil.copytree(other / "final", out / "final", dirs_exist_ok=True)

    with pytest.raises(InputError, match=message):
        compare(here[0], version=here[1], arms=TWO, seeds=seeds, out=out, on_run=copy)


@pytest.mark.parametrize(
    ("versions", "second", "message"),
    [
        ((None, None), Seen("b"), "a change in the model"),
        ((None, None), Seen(horizon=2), "horizon was"),
        ((1, 2), plain, "version was 1, now 2"),
        ((None, 2), plain, "version was None, now 2"),
        ((None, None), plain, "add version="),
    ],
)
def test_a_folder_is_taken_before_its_first_run_has_begun(runs, versions, second, message):
    class Queue(ThreadPoolExecutor):
        """The second job comes while the first one's runs wait."""

        refusals = 0

        def submit(self, function, *arguments):
            if isinstance(arguments[-1], Trial):
                with pytest.raises(InputError, match=message):
                    runs(second, version=versions[1], arms=["none"])
                self.refusals += 1
            return super().submit(function, *arguments)

    with Queue(1) as pool:
        first = plain if second is plain else Seen()
        runs(first, version=versions[0], arms=["standard"], seeds=1, executor=pool)
    assert pool.refusals == 1


def interrupted(trial):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("train", "error"), [(failing, TrialError), (interrupted, KeyboardInterrupt)]
)
def test_a_call_that_left_no_result_blocks_no_mended_one(runs, train, error):
    with pytest.raises(error):
        runs(Seen("typo", horizon=0, train=train), version=1)
    with pytest.raises(error):
        runs(train)
    assert runs(plain) == 4


def test_an_arm_may_be_mended_until_it_has_a_result(runs):
    task = Seen(
        train=lambda trial: failing(trial) if trial.dropout.method is mine else plain(trial)
    )
    with pytest.raises(TrialError):
        runs(task, arms={"standard": "standard", "mine": mine})
    assert runs(task, arms={"standard": "standard", "mine": edited}) == 3


def writing_first(train):
    def write(trial):
        (trial.folder / "weights").write_text("precious")
        return train(trial)

    return write


@pytest.mark.parametrize("train", [failing, interrupted])
@pytest.mark.parametrize(
    ("mended", "home"),
    [(Seen(), "final"), (Seen("b"), "failed-*/final"), (plain, "failed-*/final")],
)
def test_an_unfinished_first_run_is_kept_and_blocks_nothing(runs, tmp_path, train, mended, home):
    with pytest.raises((TrialError, KeyboardInterrupt)):
        runs(Seen(train=writing_first(train)))
    assert runs(mended) == 4
    (kept,) = tmp_path.rglob("weights")
    assert kept.match(f"{tmp_path}/{home}/standard/seed-0/weights")


@pytest.mark.parametrize("cause", ["pandas", "the number of cores"])
def test_what_can_only_change_the_data_excuses_no_other_change(runs, monkeypatch, cause):
    def seen(model, data):
        task = Seen()
        task.program_hashes = lambda trial: {"the model": model, "the data": data}
        return task

    runs(seen("a", "a"), version=1)
    other = _code._environment() | {cause: "another"}
    monkeypatch.setattr(_code, "_environment", lambda: other)
    with pytest.raises(InputError, match=r"a change in the model\. Undo"):
        runs(seen("b", "a"), version=1)
    assert runs(seen("a", "b"), version=1) == 0


def test_no_version_makes_one_metric_of_two(runs):
    before, now = Unseen(), Unseen()
    before.metrics, now.metrics = Metrics("squared error"), Metrics("error rate")
    runs(before, version=1)
    with pytest.raises(InputError, match="metric was 'squared error', now 'error rate'"):
        runs(now, version=1)


def with_data(model, data=lambda trial: "a"):
    task = Seen()
    task.program_hashes = lambda trial: {"the model": model(trial), "the data": data(trial)}
    return task


@pytest.mark.parametrize(
    ("here", "elsewhere", "message"),
    [
        ((plain, 1), (plain, 2), "version was 2, now 1"),
        ((with_data(lambda _: "a"), None), (with_data(lambda _: "b"), None), "change in the model"),
    ],
)
def test_a_report_refuses_the_merged_folder_that_compare_refuses(
    runs, tmp_path, here, elsewhere, message
):
    other, out = tmp_path / "other", tmp_path / "out"
    runs(here[0], version=here[1], out=out)
    runs(elsewhere[0], version=elsewhere[1], seeds=[2], out=other)
    shutil.copytree(other / "final", out / "final", dirs_exist_ok=True)
    for read in (lambda: write_report(out), lambda: runs(here[0], version=here[1], out=out)):
        with pytest.raises(InputError, match=message):
            read()


def test_a_program_may_follow_its_seeds_data(runs, tmp_path):
    assert runs(with_data(str, str)) == 4
    assert len(write_report(tmp_path).study.results) == 4


@pytest.mark.parametrize("has_a_folder", [True, False])
@pytest.mark.parametrize(
    "is_faulty",
    [
        lambda trial: (trial.arm, trial.settings["learning_rate"]) == ("evolutional", 1),
        lambda trial: trial.split == "test",
    ],
)
def test_a_late_trial_that_cannot_be_traced_fails_before_any_run(tmp_path, has_a_folder, is_faulty):
    task = Seen(lambda trial: str(1 / (not is_faulty(trial))), train=failing)
    with pytest.raises(TrialError, match="ZeroDivision"):
        compare(task, arms=TWO, grid=GRID, out=tmp_path if has_a_folder else None)


def test_a_baseline_may_be_an_arm_that_the_folder_has(runs):
    runs(plain, version=1, arms={"usual": "standard"})
    assert runs(plain, version=1, arms=["none", "uniform"], baseline="usual") == 4
    with pytest.raises(InputError, match="baseline is 'usaul'"):
        runs(failing, version=1, baseline="usaul")
