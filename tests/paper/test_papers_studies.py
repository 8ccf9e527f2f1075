"""The paper's own studies: their settings, their curves, and the two verdicts on each claim."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from edropout._errors import InputError
from edropout.paper import (
    PUBLISHED,
    RECIPES,
    Reproduction,
    _reproduce,
    find_study,
    report_on,
    reproductions,
    write_claims,
)
from edropout.paper._cost import Cost
from edropout.paper._curves import ErrorCurve, _published
from edropout.training import NetworkTask
from tests.training.tiny import images

DATA = images(shape=(32, 32, 3), train=300)
SLOW, FAST, BEST = (0.7, 12_000), (0.5, 1000), (0.48, 800)
"""Each is the floor that an error falls to from 0.99, and its pace in steps."""


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    """The runs are made up, and tracing each arm's real network would take most of the time."""
    monkeypatch.setattr(NetworkTask, "program_hashes", lambda *_: {})


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a study whose curves are made up, by method and step size. Any other run is slow."""
    monkeypatch.setattr("edropout.study._figures.save_figures", lambda *_: [])

    def run(name, curves, folder=None, complete=True, quick=False, **changes):
        trained = []

        def train(task, trial):
            trained.append(settings := task.settings_for(trial))
            curve = curves.get((settings.dropout, settings.learning_rate), SLOW)
            noise = 1 + 0.004 * np.random.default_rng([trial.seed, len(trial.arm)]).normal()
            for step in np.linspace(0, settings.steps, settings.evaluations + 1, dtype=int)[1:]:
                if callable(curve):
                    error = curve(step)
                else:
                    error = (floor := curve[0] * noise) + (0.99 - floor) * np.exp(-step / curve[1])
                scores = {f"{trial.split}_error": error, f"{trial.split}_loss": error**2}
                yield {"step": step, "noise": 4.0, "train_error": error / 2, **scores}

        monkeypatch.setattr(NetworkTask, "__call__", train)
        plan = find_study(name, quick=quick).changed(changes)
        facts = {"name": plan.settings.dataset, "complete": complete}
        task = NetworkTask(
            plan.settings, replace(DATA, provenance=DATA.provenance | facts), plan.labels
        )
        part = Reproduction(plan, task, tmp_path / (folder or name))
        return part.run(None, lambda *_: None, progress=False), trained

    return run


def verdicts(report):
    return {
        claim.text: tuple(getattr(found, "verdict", found) for found in readings.values())
        for claim, readings in report.findings.items()
    }


def cifar(control, method=FAST):
    return {("evolutional", 0.01): method, ("standard", 0.01): control}


def test_a_gain_that_is_all_step_size_holds_only_as_drawn(run):
    report, trained = run("cifar100", cifar(control=BEST))
    claims = "over 10% better", "over 50% faster"
    assert verdicts(report) == dict.fromkeys(claims, ("supported", "not supported", "not run"))
    rule, finals = trained[:8], trained[8:]
    short = replace(RECIPES["cifar100"], flip=True, steps=23_400, cut_at=5 / 6, evaluations=30)
    long = replace(short, steps=54_600, cut_at=13 / 14, evaluations=70)
    assert finals[:3] == [
        replace(long, dropout="standard-unscaled", learning_rate=0.001),
        replace(short, dropout="evolutional", learning_rate=0.01),
        replace(short, dropout="standard", learning_rate=0.01),
    ]
    assert [each.seed for each in finals] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    # 270 images are left for training, which is two batches.
    assert {(each.steps, each.validation, each.schedule) for each in rule} == {
        (20, 0.1, "constant")
    }
    assert sorted(each.learning_rate for each in rule) == sorted([0.001, 0.005, 0.01, 0.1] * 2)
    assert [(row["label"], row["outcome"], row["against"]) for row in report.rows()] == [
        ("standard-unscaled at 0.001", "worse", "standard at 0.01"),
        ("evolutional at 0.01", "worse", "standard at 0.01"),
        ("standard at 0.01", None, "standard at 0.01"),
    ]


def test_each_kind_of_standard_dropout_gets_its_own_verdict_as_described(run):
    curves = cifar(control=BEST) | {("standard-unscaled", 0.005): (0.65, 9000)}
    report, trained = run("cifar100", curves, arms=["all"])
    assert set(verdicts(report).values()) == {("supported", "not supported", "supported")}
    finals = {(each.dropout, each.learning_rate, each.steps) for each in trained[12:]}
    assert len(trained) == 12 + 3 * len(finals)
    assert finals == {
        ("evolutional", 0.01, 23_400),
        ("standard", 0.01, 23_400),
        ("standard", 0.001, 54_600),
        ("standard-unscaled", 0.005, 23_400),
        ("standard-unscaled", 0.001, 54_600),
    }
    assert report.section.opening[0].endswith("edropout reproduce cifar100 --dtype auto --arms all")


@pytest.mark.parametrize("nearer", ["standard", "standard-unscaled"])
def test_the_arm_nearer_the_papers_training_curve_stands_for_it(run, nearer):
    train = _published()["cifar100"]["standard"]["train"]

    def twice_the_papers(step):  # the made-up training error is half of it
        return 2 * np.interp(step, train["steps"], train["errors"]) / 100

    curves = {("evolutional", 0.01): FAST, (nearer, 0.001): twice_the_papers}
    report, _ = run("cifar100", curves, arms=["standard", "standard-unscaled", "evolutional"])
    assert report.stand_ins["standard"] == nearer
    gain = 1 - report.arms["evolutional"].mean_error / report.arms[nearer].mean_error
    assert next(iter(report.findings.values()))["as_drawn"].effect.mean == pytest.approx(gain)
    (found,) = (each for each in report.agreements if each.arm == nearer)
    assert found.our_pace == pytest.approx(found.papers_pace, rel=0.01)
    assert found.papers_pace == pytest.approx(26_465 - 14_220, rel=0.02)


def test_a_pace_is_counted_between_the_first_crossings():
    curve = ErrorCurve(np.array([0, 10, 20, 30, 40]), np.array([100, 80, 95, 80, 60]))
    assert [curve.steps_between(90, low) for low in (70, 50)] == [30, None]


def double(key, x, rate):
    return 2 * x


def test_a_researchers_own_arm_is_judged_at_an_equal_step_size(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(double=double))
    report, _ = run("cifar100", {}, arms=["standard", "mine:double"])
    assert "add standard-same-step to --arms" in report.section.answers[-1]
    report, _ = run("cifar100", {}, arms=["standard-same-step", "mine:double"])
    assert "of mine:double at 0.01 against standard at 0.01 is" in report.section.answers[-1]


def test_the_rule_goes_by_speed_and_its_pick_becomes_the_control(run):
    def early_but_poor(step):
        return 0.6

    def late_but_good(step):
        return 0.99 if step < 20 else 0.1

    curves = cifar(control=late_but_good) | {("standard", 0.005): early_but_poor}
    report, _ = run("cifar100", curves | {("standard", 0.1): lambda step: np.nan})
    assert report.rule.step_sizes == {"standard": 0.005, "evolutional": 0.01}
    assert report.picks["standard-tuned"]["learning_rate"] == 0.005
    assert "evolutional-tuned" not in report.arms
    better, _ = report.findings.values()
    assert better["as_described"].effect.mean == pytest.approx(1 - 0.5 / 0.6, abs=0.01)


def test_a_tuned_arm_on_its_own_is_still_the_usual_arm_at_the_pick(run):
    whole, _ = run("cifar100", cifar(control=BEST))
    report, trained = run("cifar100", cifar(control=BEST), arms=["standard-tuned"])
    assert (trained, report.findings) == ([], whole.findings)


def test_the_cost_says_what_the_rule_may_add(tmp_path, monkeypatch):
    monkeypatch.setattr(_reproduce, "cost_of", lambda *_: Cost(0, 0, 100))
    plan = find_study("cifar100")
    part = Reproduction(plan, NetworkTask(plan.settings, DATA, plan.labels), tmp_path)
    outlook = part.outlook(None, 1)
    assert (outlook.runs, outlook.more, outlook.more_seconds) == (17, 6, 600)


@pytest.mark.parametrize("arm", ["standard-same-step", "standard-matched"])
def test_svhn_has_no_control_at_a_step_size_that_it_does_not_know(arm):
    with pytest.raises(InputError, match="also takes 'evolutional-tuned'"):
        find_study("svhn").changed({"arms": [arm]})


def test_without_the_rule_there_is_no_verdict_as_described(run):
    arms = ["standard", "evolutional", "standard-same-step"]
    report, _ = run("cifar100", cifar(control=BEST), arms=arms)
    assert set(verdicts(report).values()) == {("supported", "not run", "not run")}


def test_svhn_runs_each_method_at_the_rules_pick(run):
    curves = {("standard", 0.005): FAST, ("evolutional", 0.1): FAST}
    report, trained = run("svhn", curves, seeds=1)
    assert [(each.dropout, each.learning_rate, each.steps) for each in trained[8:]] == [
        ("standard", 0.005, 11_850),
        ("evolutional", 0.1, 11_850),
    ]
    assert verdicts(report) == {"converges faster": ("no known step sizes", "unclear")}
    assert run("svhn", curves, seeds=1)[1] == []


def test_a_file_in_the_way_is_refused_before_the_rule_has_run(run, tmp_path):
    (tmp_path / "svhn").mkdir()
    (tmp_path / "svhn/summary.md").write_text("Mine.")
    with pytest.raises(InputError, match=r"already holds summary\.md"):
        run("svhn", {})
    assert not (tmp_path / "svhn/rule").exists()


def test_a_rule_that_began_before_its_study_keeps_its_precision(tmp_path, monkeypatch):
    def stop(task, trial):
        yield {"step": 1, "validation_error": 0.5}
        raise KeyboardInterrupt

    def part():
        return next(reproductions(find_study("svhn"), None, tmp_path, None, 600, claim=True))

    monkeypatch.setattr(NetworkTask, "__call__", stop)
    monkeypatch.setattr("edropout.training._tasks.load_images", lambda *_, **__: DATA)
    with monkeypatch.context() as on_a_tpu, pytest.raises(KeyboardInterrupt):
        on_a_tpu.setattr("edropout.training._settings.has_fast_bfloat16", lambda device: True)
        part().run(None, lambda *_: None, progress=False)
    assert not (tmp_path / "study.json").exists()
    assert part().task.settings.dtype == "bfloat16"


def test_the_papers_curves_end_where_its_figures_do():
    ends = {
        (name, method): (splits["test"]["steps"][-1], round(splits["test"]["errors"][-1], 1))
        for name in ("cifar100", "mnist")
        for method, splits in _published()[name].items()
    }
    assert ends == {
        ("cifar100", "standard"): (118_105, 53.9),
        ("cifar100", "evolutional"): (58_539, 47.2),
        ("mnist", "standard"): (7035, 1.2),
        ("mnist", "evolutional"): (7035, 2.6),
    }


def above_the_papers(name, method, points):
    curve = _published()[name][method]["test"]
    return lambda step: (np.interp(step, curve["steps"], curve["errors"]) + points) / 100


def test_the_report_says_which_curves_agree_and_which_do_not(run):
    curves = {
        ("evolutional", 0.01): above_the_papers("cifar100", "evolutional", 1.5),
        ("standard", 0.001): above_the_papers("cifar100", "standard", -8),
    }
    report, _ = run("cifar100", curves, seeds=1, arms=["standard", "evolutional"])
    found = [(each.arm, each.until, each.distance) for each in report.agreements]
    expected = ("standard", 54_600, 8), ("evolutional", 23_400, 1.5)
    assert found == [(arm, until, pytest.approx(gap, abs=0.1)) for arm, until, gap in expected]
    assert report.section.answers[1].startswith("Our standard at 0.001 disagrees")
    assert " lower, at step" in report.section.answers[1]
    assert report.section.answers[2].startswith("Our evolutional at 0.01 agrees")

    test, _ = report.figures()["training_and_test"].axes
    assert test.get_xlim() == (0, 54_600)
    labels = [line.get_label() for line in test.lines]
    assert {"the paper's standard", "our standard at 0.001", "our evolutional at 0.01"} < {*labels}


def test_a_distance_ends_at_a_cut_that_the_paper_does_not_make(run):
    papers = above_the_papers("cifar10", "evolutional", 1)
    curves = {("evolutional", 0.01): lambda step: papers(step) - 0.05 * (step > 12_480)}
    (found,) = run("cifar10", curves, seeds=1, arms=["evolutional"])[0].agreements
    assert (found.until, found.distance) == (12_480, pytest.approx(1, abs=0.2))


@pytest.mark.parametrize("less", [{"complete": False}, {"train_size": 200}])
def test_a_sample_is_labelled_and_gets_no_distance(run, less):
    report, _ = run("cifar100", cifar(control=BEST), seeds=1, arms=["evolutional"], **less)
    assert report.agreements == []
    assert "a sample" in report.section.answers[-1]
    assert "a sample" in report.figures()["training_and_test"].get_suptitle()


def test_the_headline_compares_errors_of_the_same_seeds_and_names_divergence(run):
    arms = ["standard", "evolutional", "standard-same-step"]
    run("cifar100", cifar(control=lambda step: np.nan), seeds=1, arms=arms)
    report, _ = run("cifar100", cifar(control=BEST), arms=arms[:2])
    headline = report.section.answers[0]
    assert f"evolutional at 0.01 ends at {report.arms['evolutional'].errors[0]:.2%}" in headline
    assert "over 1 seed," in headline
    assert "standard at 0.01 diverges on 1" in headline


def test_a_quick_run_is_named_as_one_and_its_figure_reaches_the_papers_curves(run):
    report, _ = run("cifar100", cifar(control=BEST), quick=True)
    section, figure = report.section, report.figures()["training_and_test"]
    assert all("quick run" in text for text in (section.title, section.answers[0]))
    assert "quick run" in figure.get_suptitle()
    assert "of 3 seeds" not in report.files[0].read_text()
    test_panel = figure.axes[0]
    papers = [line for line in test_panel.lines if line.get_label().startswith("the paper's")]
    assert [sum(line.get_xdata() <= test_panel.get_xlim()[1]) for line in papers] == [2, 2]


def test_batch_norm_has_relus(run):
    _, trained = run("batchnorm", {})
    sigmoids = [each.dropout for each in trained if each.activation == "sigmoid"]
    assert (len(trained), sigmoids) == (18, ["none"] * 3)
    assert {(each.learning_rate, each.batch_size) for each in trained} == {(0.001, 100)}


@pytest.mark.parametrize(
    ("rivals_error", "verdict"), [(0.6, "supported"), (0.49, "supported"), (0.45, "not supported")]
)
def test_only_a_loss_counts_against_being_comparable_to_batch_norm(run, rivals_error, verdict):
    curves = {("evolutional", 0.001): FAST, ("batchnorm-dropout", 0.001): (rivals_error, 3000)}
    report, _ = run("batchnorm", curves, arms=["evolutional", "batchnorm-dropout"])
    assert list(verdicts(report).values()) == [(verdict, verdict)]


def test_the_matched_control_has_the_methods_noise_and_step_size(run):
    _, trained = run("mnist", {}, seeds=1, arms=["evolutional", "standard-matched"])
    assert (trained[-1].rate, trained[-1].learning_rate, trained[-1].pixel_max) == (0.75, 0.1, 1)


@pytest.mark.parametrize("has_begun", [False, True])
def test_runs_of_any_arm_can_be_copied_in(run, tmp_path, has_begun):
    curves = {("standard", 0.1): FAST, ("evolutional", 0.1): FAST}
    whole, _ = run("mnist", curves, seeds=1)
    elsewhere = (tmp_path / "mnist").rename(tmp_path / "elsewhere")
    if has_begun:
        run("mnist", curves, seeds=1, arms=["standard"])
    for runs in ("final", "rule/tuning"):
        shutil.copytree(elsewhere / runs, tmp_path / "mnist" / runs, dirs_exist_ok=True)
    report, trained = run("mnist", curves, seeds=1)
    assert trained == []
    assert (report.rows(), report.findings) == (whole.rows(), whole.findings)


def test_the_folder_rebuilds_its_report_and_the_table_has_every_claim(run, tmp_path):
    report, _ = run("cifar100", cifar(control=BEST))
    written = report.files[0].read_text()
    report_on(tmp_path / "cifar100")
    assert report.files[0].read_text() == written
    found = json.loads((tmp_path / "cifar100/summary.json").read_text())["findings"]
    assert found["over 10% better"]["as_described"]["verdict"] == "not supported"
    assert report_on(tmp_path / "cifar100/rule")[0][0].step_sizes == report.rule.step_sizes

    rows = write_claims(tmp_path)[0].tables[0].rows
    assert len(rows) == sum(len(plan.claims) for plan in PUBLISHED.values())
    assert ["svhn", "converges faster", "not run", "not run", "-"] in rows
    assert "| [cifar100](cifar100/summary.md) |" in (tmp_path / "claims.md").read_text()
    (row,) = (row for row in rows if row[1] == "over 10% better")
    gain = 1 - report.arms["evolutional"].mean_error / report.arms["standard-unscaled"].mean_error
    assert row[2].startswith(f"supported: {100 * gain:.1f} (")


@pytest.mark.parametrize(
    ("changes", "named"),
    [({"rate": 0.3}, "rate = 0.3"), ({"steps": 23_400}, "the schedule of standard")],
)
def test_the_table_marks_other_settings_and_answers_as_their_report(run, tmp_path, changes, named):
    arms = ["standard", "evolutional"]
    report, _ = run("cifar100", cifar(control=BEST), "mine", arms=arms, **changes)
    rows = [row for row in write_claims(tmp_path)[0].tables[0].rows if "mine" in row[0]]
    assert {row[0] for row in rows} == {f"mine (not the paper's study: {named})"}
    assert [row[1:] for row in rows] == report.section.tables[0].rows


def test_the_command_that_a_report_names_makes_that_study(run):
    changes = {"rate": 0.3, "flip": False, "arms": ["standard-tuned", "none"], "seeds": 2}
    report, _ = run("cifar10", cifar(control=BEST), dtype="float32", **changes)
    assert "Li, Gong and Yang" in report.section.opening[0]
    flags = "--rate 0.3 --no-flip --dtype float32"
    flags += " --arms none,standard-same-step,standard-tuned --seeds 2"
    assert report.section.opening[0].endswith(f": edropout reproduce cifar10 {flags}")


def test_a_users_schedule_holds_for_every_arm(run):
    preprint = {"flip": False, "steps": 15_600, "cut_at": 0.8, "evaluations": 40}
    _, trained = run("cifar100", {}, seeds=1, arms=["standard"], **preprint)
    assert trained == [replace(RECIPES["cifar100"], dropout="standard", learning_rate=0.001)]


@pytest.mark.parametrize("changes", [{"learning_rates": [1]}, {"extend_grid": True}])
def test_tuning_flags_ask_for_the_tuned_study(changes):
    with pytest.raises(InputError, match="add --tuned"):
        find_study("mnist").changed(changes)


@pytest.mark.parametrize("options", ["", "OUT=there", "QUICK=1", "ARGS=--estimate"])
def test_the_target_runs_one_study_whatever_is_passed(options):
    command = ["make", "-n", "ACCELERATOR=cpu", "ARGS=", "reproduce-mnist", *options.split()]
    lines = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).splitlines()
    (command,) = (line for line in lines if "edropout reproduce mnist" in line)
    assert "--tuned" not in command
