"""Folders written by released formats must keep opening. Never regenerate tests/stored/."""

import contextlib
import functools
import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx

import edropout
from edropout import linear
from edropout._arms import GENERAL_ARMS, ArmDropout
from edropout._errors import InputError
from edropout.paper import RECIPES, _reproduce, find_study, report_on, reproductions
from edropout.runs import RunFolder
from edropout.study import compare
from edropout.training import NetworkTask, load_model, make_train, train_network
from tests.training.tiny import images


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Copy a stored folder. Plots take most of a report's time, so there are none."""
    monkeypatch.setattr("edropout.study._figures.save_figures", lambda *_: [])
    return lambda name: shutil.copytree(Path(__file__).parent / "stored" / name, tmp_path / name)


@pytest.fixture
def format_1(stored):
    return stored("format-1")


def test_a_network_run(format_1):
    run = RunFolder(format_1 / "network")
    ramps = (np.arange(4 * 32 * 32 * 3) * 7 % 251).astype(np.uint8).reshape(4, 32, 32, 3)
    expected = json.loads((format_1 / "network-probabilities.json").read_text())
    np.testing.assert_allclose(load_model(run.path).predict_proba(ramps), expected, 1e-3)

    stored = run.result()
    settings = replace(RECIPES["batchnorm"], **stored.request.settings)
    data = replace(images(), provenance=stored.request.data)
    assert train_network(settings, data, run.path) == stored


def test_an_unfinished_study_ends_as_the_release_ends_it(format_1, monkeypatch):
    out = format_1 / "unfinished-study"
    monkeypatch.setattr(_reproduce, "images_for", lambda *_: images(shape=(32, 32, 3)))
    small = {"steps": 6, "batch_size": 16, "evaluations": 3, "validation": 0.25}
    varied = {"arms": ["standard"], "learning_rates": [0.001, 0.003], "seeds": 2}
    steps, trials = [], []

    def watch(label, length):
        return contextlib.nullcontext(lambda step, line: steps.append(step))

    plan = find_study("batchnorm", tuned=True).changed(small | varied)
    (part,) = reproductions(plan, None, out, watch, 60, claim=True)
    report = part.run(None, lambda trial, _: trials.append(trial), progress=False)
    # Both picks lie at the edge, and stay there.
    assert [trial.split for trial in trials] == ["test"] * 2
    assert steps[:5] == [3, 4, 5, 6, 0]
    ends = json.loads((format_1 / "unfinished-study-ends.json").read_text())
    for name, end in ends.items():
        assert report.picks[name.split("/")[1]]["learning_rate"] == end["learning_rate"]
        # Later lines of the other arm would hang on which masks a key gives.
        if "standard" in name:
            for line, expected in zip(RunFolder(out / name).metrics(), end["metrics"], strict=True):
                assert list(line) == list(expected)
                assert line["test_loss"] == pytest.approx(expected["test_loss"], 1e-3)
    assert report_on(out)[0][0].picks == report.picks


def test_an_unfinished_run_resumes_on_its_own(format_1):
    run = RunFolder(format_1 / "unfinished-study/final/standard/seed-0")
    settings, steps = replace(RECIPES["batchnorm"], **run.request().settings), []
    data = images(shape=(32, 32, 3))
    result = train_network(settings, data, run.path, on_step=lambda step, _: steps.append(step))
    end = json.loads((format_1 / "unfinished-study-ends.json").read_text())["final/standard/seed-0"]
    assert steps == [3, 4, 5, 6]
    assert result.metrics[-1]["test_loss"] == pytest.approx(end["metrics"][-1]["test_loss"], 1e-3)


def test_a_tie_keeps_going_to_the_smallest_step(format_1):
    out = format_1 / "unfinished-study"
    for name in ("metrics.jsonl", "result.json"):
        path = out / "tuning/standard/step-0.001" / name
        path.write_text(path.read_text().replace("0.625", "0.375"))
    assert report_on(out)[0][0].picks["standard"]["learning_rate"] == 0.001


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: lines[:-1], "does not end at step 6"),
        (lambda lines: lines[1:], "should have 3 lines"),
        (lambda lines: [lines[0].replace("noise", "other"), *lines[1:]], "'noise' is missing"),
    ],
)
def test_damaged_metrics_are_named(format_1, damage, message):
    path = format_1 / "unfinished-study/tuning/standard/step-0.003/metrics.jsonl"
    path.write_text("".join(damage(path.read_text().splitlines(keepends=True))))
    with pytest.raises(InputError, match=f"step-0.003/metrics.jsonl is damaged: .*{message}"):
        report_on(format_1 / "unfinished-study")


@pytest.mark.parametrize("key", ["method", "data", "learning_rates", "quick", "steps", "test_size"])
def test_a_key_that_the_study_has_lost_is_named(format_1, key):
    path = format_1 / "unfinished-study/study.json"
    path.write_text(path.read_text().replace(f'"{key}"', '"other"'))
    with pytest.raises(InputError, match=f"study.json is damaged: the key '{key}'"):
        report_on(path.parent)


def test_a_linear_study(format_1):
    study = format_1 / "linear/sets/toy"
    stored = json.loads((study / "summary.json").read_text())
    report_on(format_1 / "linear")
    rewritten = json.loads((study / "summary.json").read_text())
    for name, arm in stored["arms"].items():
        assert rewritten["arms"][name]["test_errors"] == arm["test_errors"]
    model = linear.load_model(study / "final/data-dependent/seed-0/model.npz")
    assert model.predict(np.array([[1.0, 0, 0], [-1, 0, 0]])).tolist() == [2, 1]


@pytest.mark.parametrize("number", [2, 3, 4])
def test_an_unfinished_run_ends_as_the_release_ends_it(stored, number):
    folder, steps = stored(f"format-{number}"), []
    run = RunFolder(folder / "unfinished-run")
    settings = replace(RECIPES["batchnorm"], **run.request().settings)
    data = images(shape=(32, 32, 3))
    train_network(settings, data, run.path, on_step=lambda step, _: steps.append(step))
    end = json.loads((folder / "unfinished-run-end.json").read_text())
    assert steps == [3, 4, 5, 6]
    for line, expected in zip(run.result().metrics, end, strict=True):
        assert list(line) == list(expected)
        assert line["test_loss"] == pytest.approx(expected["test_loss"], 1e-3)


@functools.cache  # a task keeps its compiled programs
def task_of(model, optimizer):
    x = (np.arange(240).reshape(60, 4) * 37 % 101 / 50 - 1).astype(np.float32)
    y, lengths = (x[:, 0] > 0).astype(np.int32), {"steps": 10, "batch_size": 8, "evaluations": 2}
    return make_train(model, (x[:40], y[:40]), (x[40:], y[40:]), optimizer, **lengths)


def study_of(model, optimizer, out, **options):
    """Return the report, and each new run's split and seed."""
    trials = []
    report = compare(
        task_of(model, optimizer),
        arms=("standard", "evolutional-odds"),
        extend_grid=False,
        repeat_ties=False,
        out=out,
        on_run=lambda trial, result: trials.append((trial.split, trial.seed)),
        **options,
    )
    return report, trials


def test_a_study_of_make_train_resumes_under_a_version_and_is_guarded_from_then_on(stored):
    def model(dropout):
        return nn.Sequential([dropout.linen(), nn.Dense(2)])

    out, grid = stored("format-2/make-train-study"), {"learning_rate": (0.01, 0.1), "rate": (0.5,)}
    with pytest.raises(InputError, match=r"without an exact hash.*add version='v1'"):
        study_of(model, optax.adam, out, grid=grid)
    resumed, trials = study_of(model, optax.adam, out, grid=grid, seeds=2, version="v1")
    assert trials == [("test", 1)] * 2
    # Old and new runs are one experiment only if today's code repeats the release's numbers.
    again, _ = study_of(model, optax.adam, None, arm_settings=resumed.picks, seeds=1)
    for name, arm in again.arms.items():
        lines = resumed.arms[name].finals[0].metrics
        assert arm.finals[0].metrics == [pytest.approx(line, 1e-4) for line in lines]
    with pytest.raises(InputError, match=r"a change in the training step\. Undo"):
        study_of(model, optax.sgd, out, grid=grid, version="v1")


def test_runs_at_the_old_rate_never_pass_for_the_models_own_rates(stored):
    model = nn.Sequential((nn.Dropout(0.1), nn.Dense(2)))
    out, optimizer = stored("format-3/make-train-study"), optax.adam(0.1)
    assert [row["rate"] for row in report_on(out)[0][0].rows()] == [0.5, 0.5]
    with pytest.raises(InputError, match=r"keeps its own rate, unless.*'rate': \(0\.5,\)"):
        study_of(model, optimizer, out, seeds=1, version="v1")
    assert study_of(model, optimizer, out, seeds=1, version="v1", grid={"rate": (0.5,)})[1] == []


def test_a_study_with_hashes_resumes(stored):
    model, out = nn.Sequential((nn.Dropout(0.1), nn.Dense(2))), stored("format-4/make-train-study")
    assert [row["seeds"] for row in report_on(out)[0][0].rows()] == [1, 1]
    assert study_of(model, optax.adam(0.1), out, seeds=1, version="v1")[1] == []


@pytest.mark.parametrize("number", [2, 3, 4])
def test_a_study_of_a_function_resumes_under_a_version(stored, number):
    def train(trial):
        yield {"step": 1, "error": 0.2 + trial.seed / 100 - 0.1 * (trial.arm == "Mine"), "noise": 7}

    def study(**options):
        arms = {"standard": "standard", "Mine": lambda key, x, rate: x}
        return compare(train, arms=arms, seeds=3, out=out, **options)

    out, seeds = stored(f"format-{number}/function-study"), []
    assert "700" not in str(report_on(out)[0][0])
    assert report_on(out)[0][0].verdicts == {"Mine": {}}
    with pytest.raises(InputError, match="add version='v1'"):
        study()
    if number > 2:
        with pytest.raises(InputError, match="version was 'v1', now 'v2'"):
            study(version="v2")
    report = study(version="v1", on_run=lambda trial, _: seeds.append(trial.seed))
    assert (seeds, report.rows()[1]["outcome"]) == ([1, 1, 2, 2], "better")


def test_a_study_of_the_preprint_resumes(stored):
    small = {"dataset": "digits", "steps": 4, "batch_size": 16, "evaluations": 2}
    plan = find_study("mnist").changed(small | {"arms": ["standard"], "seeds": 2})
    (part,), trials = (
        reproductions(plan, None, stored("format-3/preprint-study"), None, 60, claim=True),
        [],
    )
    report = part.run(None, lambda trial, _: trials.append(trial.seed), progress=False)
    assert (trials, [row["seeds"] for row in report.rows()]) == ([1], [2, 1, 1, 1])


def test_a_study_of_the_preprint_opens_with_all_its_runs(stored):
    (report,), _ = report_on(stored("format-3/preprint-study"))
    assert [(row["learning_rate"], row["rate"], row["seeds"]) for row in report.rows()] == [
        (0.01, 0.5, 1),
        (0.1, 0.5, 1),
        (0.1, 0.5, 1),
        (0.1, 0.362, 1),
    ]


def test_a_study_of_the_paper_opens_with_all_its_runs_and_its_rule(stored):
    (report,), _ = report_on(out := stored("format-4/paper-study"))
    assert {row["arm"]: (row["learning_rate"], row["seeds"]) for row in report.rows()} == {
        "standard": (0.001, 1),
        "evolutional": (0.01, 1),
        "standard-same-step": (0.01, 1),
        "evolutional-tuned": (0.001, 1),
    }
    assert len(report_on(out / "rule")[0][0].study.results) == 8


def test_a_study_of_the_paper_resumes(stored, monkeypatch):
    monkeypatch.setattr(_reproduce, "images_for", lambda *_: images(shape=(32, 32, 3), train=20))
    monkeypatch.setattr(NetworkTask, "program_hashes", lambda *_: {})  # it is slow to trace
    small = {"steps": 4, "batch_size": 16, "evaluations": 2, "seeds": 1}
    plan = find_study("cifar100").changed(small | {"arms": ["standard", "evolutional-tuned"]})
    out, trials = stored("format-4/paper-study"), []
    (part,) = reproductions(plan, None, out, None, 60, claim=True)
    report = part.run(None, lambda trial, _: trials.append(trial), progress=False)
    assert (trials, len(report.study.results)) == ([], 4)


def test_a_linear_study_of_the_paper_opens(stored):
    (report,), _ = report_on(stored("format-4/linear-study"))
    assert {row["arm"]: row["seeds"] for row in report.rows()} == {
        "standard": 1,
        "data-dependent": 1,
    }


class FormerArm(ArmDropout):
    def without_moments(self):
        raise NotImplementedError


def shift(key, x, rate):
    return x + rate


@pytest.mark.parametrize(
    ("names", "function", "is_standard"),
    [
        (("Linen", "Nnx"), shift, False),
        (("Dropout", "NnxDropout"), FormerArm(shift, None).without_moments, False),
        (("Dropout", "NnxDropout"), FormerArm(GENERAL_ARMS["standard"], 0).without_moments, True),
    ],
)
def test_a_pickled_layer_of_an_arm_becomes_todays(names, function, is_standard):
    x, key = np.ones(64, np.float32), jax.random.key(0)
    expected = nnx.Dropout(0.25)(x, rngs=key) if is_standard else x + 0.25

    def reopened(layer, name):
        vars(layer).pop("noise", None)
        vars(layer)["function"] = function
        former = {
            f"{type(layer).__module__}\nDropout": f"edropout._function_modules\n{name}",
            f"{__name__}\nFormerArm": "edropout._dropout\nDropout",
        }
        stored = pickle.dumps(layer, 2)
        for today, then in former.items():
            stored = stored.replace(today.encode(), then.encode())
        found = pickle.loads(stored)
        assert type(found) is type(layer)
        return found

    layer = reopened(edropout.linen.Dropout(0.25, deterministic=False), names[0])
    np.testing.assert_allclose(layer.apply({}, x, rng=key), expected, 1e-6)
    layer = reopened(edropout.nnx.Dropout(0.25), names[1])
    np.testing.assert_allclose(layer(x, rngs=key), expected, 1e-6)
