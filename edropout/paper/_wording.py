"""The paper's two claims, and what its studies' reports say of themselves."""

from edropout.paper._plan import AS_PUBLISHED, MATCHED
from edropout.paper._plans import full_plan
from edropout.runs import Identity, Wording
from edropout.study import Design
from edropout.training import NetworkTask

CLAIMS = {"better": 0.1, "faster": 0.5}
"""Over 10% better, and over 50% faster, than standard dropout on CIFAR-100."""


def is_as_published(identity: Identity) -> bool:
    return identity.settings["study"].endswith(AS_PUBLISHED)


def short_name(identity: Identity) -> str:
    """The study's name on the command line."""
    return identity.settings["study"].removesuffix(AS_PUBLISHED)


def is_the_papers_case(identity: Identity) -> bool:
    return short_name(identity) == identity.data["name"] == "cifar100"


def changes_from_the_full_study(identity: Identity) -> str:
    """The settings that are not the study's usual ones. The text is empty if there are none."""
    plan = full_plan(identity.settings["study"])
    usual = vars(plan.settings) if plan else {}
    return ", ".join(
        f"{name} = {value}"
        for name, value in identity.settings.items()
        if usual.get(name, value) not in (value, "auto")
    )


def wording_for(identity: Identity, design: Design, method: str | None) -> Wording:
    """Give a study of ours its title and notes, and withhold the verdict of a weak one."""
    settings, data, is_network = identity.settings, identity.data, identity.kind == NetworkTask.kind
    study, as_published = short_name(identity), is_as_published(identity)
    unit = "steps" if is_network else "epochs"
    notes = [f"A run has {settings[unit]:,} {unit}." if settings[unit] > 1 else ""]
    if "warning" in data:
        notes.append(data["warning"])
    elif data.get("complete") is False:
        notes.append("The data is a subset of the published set.")
    notes.append(f"One test example is {100 / data['test_size']:.2g} points of error.")
    if changes := changes_from_the_full_study(identity):
        notes.append(f"Changed from the full study: {changes}.")
    if design.claims == CLAIMS:
        asked = "" if is_the_papers_case(identity) else ", and were asked of this data"
        notes.append(f"The two claims are the paper's about CIFAR-100{asked}.")
    if is_network and not as_published:
        notes.append("The layers are the paper's. The training settings and the grid are ours.")
    if MATCHED in design.arms:
        notes.append(f"{MATCHED} is standard dropout at a rate as noisy as {method}.")
    withheld = None
    if settings["quick"]:
        withheld = "a quick run is no evidence"
    elif len(design.grid["learning_rate"]) == 1 and not as_published:
        withheld = "the step size was not tuned"
    title = f"The {study} study" + ("" if data["name"] == study else f" on {data['name']}")
    title += ", as published" if as_published else ""
    return Wording(title, tuple(filter(None, notes)), method, withheld)
