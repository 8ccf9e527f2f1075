"""The paper's recipes, studies and claims. Its supported interface is the command line."""

from edropout.paper._as_published import published_studies_in, write_claims
from edropout.paper._demo import DEMO_TASKS, claim_demo_folder, run_demo_task
from edropout.paper._perceptron import (
    Features,
    Pair,
    Transform,
    centred,
    fit_features,
    perceptron_task,
    principal_components,
)
from edropout.paper._plan import Plan
from edropout.paper._plans import STUDIES, find_study
from edropout.paper._published import PUBLISHED
from edropout.paper._recipes import RECIPES, find_recipe
from edropout.paper._reports import report_on
from edropout.paper._reproduce import Outlook, Reproduction, reproductions

__all__: list[str] = []
