import pytest

from edropout._errors import InputError
from edropout.paper import PUBLISHED, find_study


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arms": ["standrad"]}, "standard-matched"),
        ({"arms": ["none", "none"]}, "twice"),
        ({"arms": ["nowhere:drop"]}, "Cannot import the arm 'nowhere:drop'"),
        ({"arms": ["./mine.py:drop"]}, "Write MODULE:FUNCTION"),
        ({"arms": ["math:pi"]}, "no function"),
        ({"seeds": 0}, "from 1"),
        ({"learning_rates": ["fast"]}, "above 0"),
        ({"learning_rate": 0.1}, "learning_rates"),
        ({"rates": [0.5, 1]}, "below 1"),
        ({"repeat_ties": "no"}, "true or false"),
        ({"validation": 0}, "held-out"),
        ({"epochs": 3}, "no setting"),
    ],
)
def test_bad_plans(changes, message):
    with pytest.raises(InputError, match=message):
        find_study("mnist", tuned=True).changed(changes)


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("name", PUBLISHED)
def test_the_quick_form_is_one_short_run_of_each_main_arm(name, tuned):
    plan, quick = find_study(name, tuned=tuned), find_study(name, quick=True, tuned=tuned)
    assert ({*quick.arms}, quick.seeds) == (
        {plan.baseline, plan.method, plan.control} - {None},
        (0,),
    )
    assert not any("steps" in quick.variant(arm).settings for arm in quick.arms)
    assert tuned or quick.learning_rates == plan.learning_rates


@pytest.mark.parametrize(
    ("name", "steps"), [("real-sim", 60_000), ("news20", 40_000), ("rcv1", 800_000), ("mine", 0)]
)
def test_a_linear_run_is_as_long_as_the_papers_figure_unless_told_otherwise(name, steps):
    plan = find_study("linear")
    assert plan.on_sparse_set(name).settings.steps == steps
    assert plan.changed({"epochs": 5}).on_sparse_set(name).settings.steps == 0
    assert ("standard-drawn" in plan.on_sparse_set(name).arms) == bool(steps)
