"""The paper's recipes, studies and claims. Its interface is the command line."""

from edropout.paper._claims import report_on
from edropout.paper._demo import digits
from edropout.paper._perceptron import Pair, Splits, perceptron_train
from edropout.paper._plans import STUDIES, Plan, demo_study, find_study
from edropout.paper._recipes import RECIPES, find_recipe
from edropout.paper._reproduce import Outlook, Reproduction, reproductions

__all__ = [
    "RECIPES",
    "STUDIES",
    "Outlook",
    "Pair",
    "Plan",
    "Reproduction",
    "Splits",
    "demo_study",
    "digits",
    "find_recipe",
    "find_study",
    "perceptron_train",
    "report_on",
    "reproductions",
]
