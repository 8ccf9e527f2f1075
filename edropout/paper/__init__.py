"""The paper's recipes, studies and claims. Its supported interface is the command line."""

from edropout.paper._claims import published_studies_in, write_claims
from edropout.paper._curves import papers_curves
from edropout.paper._demo import DEMO_TASKS, perceptron_task, rescaled, run_demo_task
from edropout.paper._plans import PaperPlan, Plan
from edropout.paper._reports import report_on
from edropout.paper._reproduce import Outlook, Reproduction, reproductions
from edropout.paper._rule import RULE_FOLDER
from edropout.paper._studies import PUBLISHED, RECIPES, find_recipe, find_study

__all__: list[str] = []
