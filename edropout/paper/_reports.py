"""What our studies' reports say of themselves, and reporting on any folder of studies."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from edropout._errors import InputError
from edropout.paper._claims import PaperReport
from edropout.paper._plans import (
    MATCHED,
    PUBLISHED,
    changes_from_the_full_study,
    is_as_published,
    short_name,
)
from edropout.paper._rule import RULE_STUDY, RuleReport, rule_in
from edropout.runs import Identity, Wording, read_stored, reading
from edropout.study import Design, Report, Study, StudyFolder, write_collection, write_report
from edropout.training import LinearTask, NetworkTask

CLAIMS = {claim.kind: claim.threshold for claim in PUBLISHED["cifar100"].claims}


def is_the_papers_case(identity: Identity) -> bool:
    """Whether a tuned study gets the paper's claims unasked. `PaperReport` judges its own."""
    return identity.settings["study"] == identity.data["name"] == "cifar100"


def report_type_for(identity: Identity, folder: Path) -> Callable[[Study], Report]:
    if is_as_published(identity):
        return lambda study: PaperReport(study, rule_in(folder))
    return Report


def wording_for(identity: Identity, design: Design, method: str | None) -> Wording:
    """Give a study of ours its title and notes, and withhold the verdict of a weak one."""
    settings, data, is_network = identity.settings, identity.data, identity.kind == NetworkTask.kind
    study, as_published = short_name(identity), is_as_published(identity)
    unit = "steps" if is_network else "epochs"
    notes = [f"A run has {settings[unit]:,} {unit}." if settings[unit] > 1 else ""]
    for arm, own in design.arm_settings.items():
        if unit in own:
            notes.append(f"A run of the arm {arm} has {own[unit]:,}.")
    if "warning" in data:
        notes.append(data["warning"])
    elif data.get("complete") is False:
        notes.append("The data is a subset of the published set.")
    notes.append(f"One test example is {100 / data['test_size']:.2g} points of error.")
    if changes := changes_from_the_full_study(identity, design):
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
    title += ", a quick run" if settings["quick"] else ", as published" if as_published else ""
    return Wording(title, tuple(filter(None, notes)), method, withheld)


def report_on(
    path: Path, *, paper_claims: bool = False, known: Mapping[str, Report] | None = None
) -> tuple[list[Report], list[Path]]:
    """Write the report of any study folder. Return one for each data set, and the files.

    `known` are the reports on data sets that have just been written.
    """
    if not (path / "study.json").exists():
        patterns = ("*/study.json", "*/run.json", "as-published/*/study.json")
        inside = [found for pattern in patterns for found in path.glob(pattern)]
        choices = ", ".join(sorted(str(found.parent) for found in inside))
        remedy = f"one of: {choices}" if inside else "the --out of an earlier command"
        raise InputError(f"{path} is no study and no run. Pass {remedy}.")
    if read_stored(path / "study.json")["kind"] != "collection":
        report = _report_on_one(path, paper_claims)
        return [report], report.files
    members = sorted(found.parent for found in path.glob("sets/*/study.json"))
    reports = {
        member.name: (known or {}).get(member.name) or _report_on_one(member, paper_claims)
        for member in members
    }
    return list(reports.values()), write_collection(path, reports)


def _report_on_one(path: Path, paper_claims: bool) -> Report:
    stored = StudyFolder(path).described()
    identity, design = stored.identity, stored.design
    if identity.kind not in (NetworkTask.kind, LinearTask.kind):
        return write_report(path, claims=CLAIMS if paper_claims else None)
    with reading(path / "study.json"):
        if identity.settings["study"] == RULE_STUDY:
            return write_report(path, report_type=RuleReport)
        if is_as_published(identity):
            design = replace(design, claims={})
        elif paper_claims or is_the_papers_case(identity):
            design = replace(design, claims=CLAIMS)
        wording = wording_for(identity, design, stored.wording.focus)
        report_type = report_type_for(identity, path)
    return write_report(path, claims=design.claims, wording=wording, report_type=report_type)
