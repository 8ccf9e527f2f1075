"""Tuning, verdicts and bad input, without a folder."""

import itertools
import math
import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from edropout.study import TrialError, compare
from tests.study.made_up import ANY_GAIN, GRID, TWO, Counted, falling, noise, plain


def test_the_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = Counted()
    report = compare(train, grid=GRID)
    assert Counter(trial.split for trial in train.trials) == {"validation": 12, "test": 20}
    assert list(report.picks.values()) == [{"learning_rate": 0.1}] * 4
    outcomes = [row["outcome"] for row in report.rows()]
    assert outcomes[:3] == ["no difference", None, "better"]
    row = report.rows()[2]
    assert (row["arm"], row["error"]) == ("evolutional", pytest.approx(0.202, 1e-5))
    assert [row["gain"], row["gain_low"], row["gain_high"]] == pytest.approx([0.1 / 0.302] * 3)
    assert "Use evolutional at rate 0.5." in repr(report)
    assert not re.search("supported|claim|[Ss]peed|steps_saved", f"{report}{report.rows()}")
    assert {trial.dropout.rate for trial in train.trials if trial.arm != "none"} == {0.5}
    assert list(tmp_path.iterdir()) == []


def test_each_arm_has_its_own_pick_from_validation_data_alone():
    best = {"none": (0.0, "b"), "standard": (0.3, "a"), "evolutional": (0.5, "b")}

    def score(trial):
        rate, kind = best[trial.arm] if trial.split == "validation" else (0.7, "c")
        assert trial.dropout.rate == trial.settings["rate"]
        return falling(0.1 + abs(trial.settings["rate"] - rate) + (trial.settings["kind"] != kind))

    train = Counted(score)
    grid = {"rate": np.array([0.1, 0.3, 0.5, 0.7]), "kind": ["a", "b", "c"]}
    report = compare(train, arms=list(best), grid=grid)
    assert {arm: tuple(pick.values()) for arm, pick in report.picks.items()} == best
    tuned = Counter(trial.arm for trial in train.trials if trial.split == "validation")
    assert tuned == {"none": 3, "standard": 12, "evolutional": 12}


def test_a_lucky_seed_does_not_win_a_near_tie():
    def train(trial):
        step = trial.settings["learning_rate"]
        lucky = step == 0.03 and trial.seed == 0
        return falling({0.03: 0.22, 0.1: 0.2}.get(step, 0.9) - 0.03 * lucky)

    grid = {"learning_rate": (0.01, 0.03, 0.1, 0.3)}
    assert compare(train, grid=grid).picks["standard"] == {"learning_rate": 0.1}
    assert compare(train, grid=grid, repeat_ties=False).picks["standard"] == {"learning_rate": 0.03}


def test_a_near_tie_that_diverges_on_a_repeat_makes_room_for_the_next():
    def train(trial):
        x = trial.settings["x"]
        lucky = {"a": 0.2, "b": 0.21, "c": 0.22, "d": 0.23}
        return falling(lucky[x] if trial.seed == 0 else {"a": math.inf, "d": 0.1}.get(x, 0.2))

    report = compare(train, arms=["standard"], grid={"x": list("abcd")}, seeds=1)
    assert report.picks["standard"] == {"x": "d"}


def test_no_tie_is_settled_by_the_order_of_the_grid():
    def pick(values, train=lambda trial: falling(0.1)):
        return compare(train, arms=["standard"], grid={"x": values}, seeds=1).picks["standard"]["x"]

    assert len({pick(order) for order in itertools.permutations("abc")}) == 1
    assert pick((1, 2, 3)) == 2
    assert (
        pick(
            list("xyz"),
            lambda trial: [{"step": 1, "error": 0.1, "loss": float(trial.settings["x"] != "y")}],
        )
        == "y"
    )


@pytest.mark.parametrize(
    ("name", "values", "best", "tried"),
    [
        ("learning_rate", (0.001, 0.01), 1.0, [0.001, 0.01, 0.1, 1.0, 10.0]),
        ("learning_rate", (0.2, 0.4), 0.1, [0.05, 0.1, 0.2, 0.4]),
        ("rate", (0.5, 0.75), 0.9, [0.5, 0.75, 0.9, 0.95]),
        ("rate", (0.1, 0.5), 0.001, [0.02, 0.1, 0.5]),
    ],
)
def test_an_edge_extends_the_grid(name, values, best, tried):
    train = Counted(lambda trial: falling(abs(math.log(trial.settings[name] / best))))
    report = compare(train, arms=["standard"], grid={name: values}, seeds=1)
    assert sorted({trial.settings[name] for trial in train.trials}) == tried
    assert report.picks["standard"][name] == max(best, 0.02)
    assert report.rows()[0]["at_edge"] == ""


def test_an_edge_of_any_name_leaves_a_win_from_elsewhere_in_doubt():
    def train(trial):
        best = 100 if trial.arm == "standard" else 0.01
        return falling(0.1 + abs(math.log10(trial.settings["eta"] / best)) / 50 + trial.seed / 1e6)

    report = compare(train, arms=TWO, grid={"eta": (0.001, 0.01, 0.1)})
    assert report.rows()[1]["outcome"] == "unclear"
    assert "standard might do better beyond" in repr(report)


def test_an_arm_with_a_rate_of_its_own_has_its_verdict_printed():
    arms, own = (*TWO, "gaussian"), {"evolutional": {"rate": 0.3}}
    report = compare(plain, arms=arms, arm_settings=own, claims={"better": 0.1})
    assert '"over 10% better" for evolutional: supported' in report.section.verdicts[0]


def test_an_edge_that_cannot_be_extended_is_flagged():
    def train(trial):
        return falling(
            1 / sum(trial.settings.values()) + (trial.arm == "standard") + trial.seed / 1e6
        )

    report = compare(train, arms=TWO, grid={"momentum": (0.9, 0.99)})
    assert (report.rows()[0]["momentum"], report.rows()[0]["at_edge"]) == (0.99, "momentum")
    assert "0.99 (edge)" in repr(report)
    assert report.rows()[1]["outcome"] == "better"
    wider = compare(train, arms=TWO, grid={"width": (8, 16)}, extend_grid=["width"])
    assert wider.picks["standard"] == {"width": 128}
    off = compare(train, arms=TWO, grid=GRID, extend_grid=False)
    assert off.picks["standard"] == {"learning_rate": 1.0}
    assert "standard might do better beyond" in repr(off)
    assert off.rows()[1]["outcome"] == "unclear"


def test_a_win_from_luck_in_tuning_is_caught_at_equal_settings():
    def train(trial):
        step = trial.settings["learning_rate"]
        error = {0.03: 0.22, 0.1: 0.2}.get(step, 0.9) + 0.001 * noise(trial)
        unlucky = (trial.arm, trial.split, step, trial.seed) == (
            "standard",
            "validation",
            0.1,
            1000,
        )
        return falling(error + 0.1 * unlucky)

    report = compare(train, arms=TWO, grid={"learning_rate": (0.01, 0.03, 0.1, 0.3)})
    assert report.rows()[1]["gain_low"] > 0.05
    assert report.rows()[1]["outcome"] == "unclear"
    assert "with standard at the same settings" in repr(report)


@pytest.mark.parametrize("key", ["error", "loss"])
def test_a_diverged_run_never_helps_its_arm(key):
    def train(trial):
        error = {"standard": 5.0, "evolutional": 3.0}[trial.arm]
        yield from falling(error, 5)
        if trial.settings["learning_rate"] != 0.1 or (trial.arm, trial.seed) == (failing, 2):
            yield {"step": 60, "error": 0.0, "loss": 0.0, key: jnp.nan}
            raise AssertionError("a diverged run is not followed further")

    failing = "evolutional"
    report = compare(train, arms=TWO, grid=GRID, claims=ANY_GAIN)
    assert report.rows()[1]["outcome"] == "worse"
    assert report.picks["evolutional"] == {"learning_rate": 0.1}
    assert set(report.verdicts["evolutional"].values()) == {"not supported"}
    assert report.rows()[1]["error"] == pytest.approx((4 * 3 + 5.16) / 5, 1e-3)
    failing = "standard"
    assert set(
        compare(train, arms=TWO, grid=GRID, claims=ANY_GAIN).verdicts["evolutional"].values()
    ) == {"unclear"}


def test_when_all_diverge_smaller_steps_are_tried():
    def train(trial):
        return falling(0.1 if trial.settings["learning_rate"] == 0.001 else math.inf)

    assert compare(train, arms=TWO, grid=GRID).picks["standard"] == {"learning_rate": 0.001}


@pytest.mark.parametrize(
    ("options", "train", "reason"),
    [
        ({"seeds": 2}, plain, "it takes 3 paired seeds"),
        ({"arms": ["evolutional"]}, plain, "standard is not among the arms"),
        ({}, lambda trial: list(plain(trial))[-2:], "5 evaluations"),
        (
            {},
            lambda trial: [{"step": t, "error": 0.1, "loss": noise(trial)} for t in range(6)],
            "evaluate sooner",
        ),
    ],
)
def test_a_weak_design_gives_no_verdict(options, train, reason):
    report = compare(train, claims=ANY_GAIN, **options)
    assert report.verdicts["evolutional"]["faster"] == "unclear"
    assert reason in repr(report)


def test_the_users_own_arms():
    def train(trial):
        yield {
            "step": 1,
            "error": trial.dropout(jax.random.key(0), jnp.ones(())) if trial.arm == "mine" else 1,
            "loss": trial.seed,
        }

    arms = {"plain": "standard", "mine": lambda key, x, rate: x * rate}
    report = compare(train, arms=arms, baseline="plain", claims={"better": 0.4})
    assert report.verdicts == {"mine": {"better": "supported"}}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (None, "returned NoneType"),
        ({"step": 1, "error": 0.1}, "returned dict"),
        ([], "yielded nothing"),
        ([0.1], "float, not a dict"),
        ([{"step": 1, "accuracy": 0.9}], "no 'error'"),
        ([{"error": 0.1}], "no 'step'"),
        ([{"step": 1, "error": np.ones(2)}], "not one number"),
        ([{"step": 1, "error": "0.1"}], "not one number"),
        ([{"step": 2, "error": 0.1}] * 2, "out of turn"),
        ([{"step": 1, "error": 0.1, "model": object()}], "cannot be stored"),
    ],
)
def test_a_malformed_run_names_its_trial(lines, message):
    with pytest.raises(
        TrialError, match=f"none, validation, learning_rate=0.01, seed 0.*{message}"
    ):
        compare(lambda trial: lines, grid=GRID)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arms": ["standrad"]}, "Choose from: none, standard"),
        ({"arms": ["none", "none"]}, "twice"),
        ({"arms": {"mine": 0.5}}, "functions"),
        ({"grid": {"learning_rate": 0.1}}, r"write \(0.1,\)"),
        ({"grid": {"learning_rate": ()}}, "at least one"),
        ({"grid": {"learning_rate": (math.nan, 1)}}, "finite"),
        ({"grid": {"rate": (50,)}}, "below 1"),
        ({"grid": {"dropout": (0.5,)}}, "'rate'"),
        ({"grid": dict.fromkeys("abcde", range(10))}, "limit is 10,000"),
        ({"seeds": 0}, "from 1"),
        ({"claims": {"better": 10}}, "below 1"),
        ({"claims": {"comparable": -0.1}}, "a share"),
        ({"claims": {"cheaper": 0}}, "'faster'"),
        ({"extend_grid": ["width"]}, "no numeric setting"),
        ({"executor": 4}, "submit method"),
        ({"baseline": "standrad"}, "baseline is 'standrad', but the arms are: none, standard"),
        ({"baseline": ["none"], "arms": ["none"]}, "baseline is"),
        ({"arms": {"plain": "standard", "mine": "uniform"}}, "baseline is 'standard'"),
        ({"arms": {"standard": "standard", "mine": lambda key, x: x}}, r"\(key, x, rate\)"),
        ({"on_run": lambda result: None}, r"function of \(trial, result\)"),
        ({"on_run": True}, "on_run must"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(options, message):
    with pytest.raises(ValueError, match=message):
        compare(lambda trial: 1 / 0, **options)
