"""The paper's recipes, studies and claims. Its interface is the command line."""

from edropout.paper._claims import report_on
from edropout.paper._demo import DEMO_TASKS, claim_demo_folder, digits, run_demo_task
from edropout.paper._perceptron import Pair, Splits, perceptron_train
from edropout.paper._plans import STUDIES, Plan, find_study
from edropout.paper._recipes import RECIPES, find_recipe
from edropout.paper._reproduce import Outlook, Reproduction, reproductions

__all__ = [
    "DEMO_TASKS",
    "RECIPES",
    "STUDIES",
    "Outlook",
    "Pair",
    "Plan",
    "Reproduction",
    "Splits",
    "claim_demo_folder",
    "digits",
    "find_recipe",
    "find_study",
    "perceptron_train",
    "report_on",
    "reproductions",
    "run_demo_task",
]
