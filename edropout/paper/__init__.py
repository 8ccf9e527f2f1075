"""The paper's recipes, studies and claims. Its interface is the command line."""

from edropout.paper._claims import report_on
from edropout.paper._plans import STUDIES, Plan, demo_study, find_study
from edropout.paper._recipes import RECIPES, find_recipe
from edropout.paper._reproduce import Outlook, Reproduction, reproductions

__all__ = [
    "RECIPES",
    "STUDIES",
    "Outlook",
    "Plan",
    "Reproduction",
    "demo_study",
    "find_recipe",
    "find_study",
    "report_on",
    "reproductions",
]
