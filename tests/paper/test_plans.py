import pytest

from edropout._errors import InputError
from edropout.paper import STUDIES, find_study


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arms": ["standrad"]}, "standard-matched"),
        ({"arms": ["none", "none"]}, "twice"),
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
        STUDIES["mnist"].changed(changes)


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_has_the_protocols_arms_and_a_quick_form(name):
    plan, quick = find_study(name), find_study(name, quick=True)
    assert {"none", "standard", "standard-matched", "uniform", plan.method} < set(plan.arms)
    assert quick.quick
    assert {"standard", plan.method} <= set(quick.arms)
