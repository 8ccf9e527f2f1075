"""What our studies' reports say of themselves, and reporting on any folder of studies."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from edropout._errors import InputError
from edropout.paper._findings import PaperReport
from edropout.paper._plans import MATCHED, PaperPlan, Plan, StepSizes
from edropout.paper._rule import RULE_STUDY, RuleReport, rule_in
from edropout.paper._studies import BY_LABEL, PUBLISHED, departures, find_study, plan_of
from edropout.runs import Identity, Wording, read_stored, reading, stored_setting
from edropout.study import Design, Report, Study, StudyFolder, write_collection, write_report
from edropout.training import LinearTask, NetworkTask

CLAIMS = {claim.kind: claim.threshold for claim in PUBLISHED["cifar100"].claims}
PAPER = 'Li, Gong and Yang, "Improved Dropout for Shallow and Deep Learning", NIPS 2016'


def is_the_papers_case(identity: Identity) -> bool:
    """Whether a tuned study gets the paper's claims unasked. `PaperReport` judges its own."""
    return identity.settings["study"] == identity.data["name"] == "cifar100"


def report_for(folder: Path, runs: Study) -> Report:
    """The report on a study of ours, which names the paper and its own command."""
    rule = rule_in(folder)
    command = shlex.join(_command(runs, rule.step_sizes if rule else {}))
    opening = (f"This tests {PAPER}. The command is: {command}",)
    runs = replace(runs, wording=replace(runs.wording, opening=opening))
    is_published = isinstance(plan_of(runs.identity), PaperPlan)
    return PaperReport(runs, rule) if is_published else Report(runs)


def _command(runs: Study, picks: StepSizes) -> Iterator[str]:
    full, design, quick = plan_of(runs.identity), runs.design, runs.identity.settings["quick"]
    tuned = not isinstance(full, PaperPlan)
    plan = find_study(full.name, quick=True, tuned=tuned) if quick else full
    yield from ("edropout", "reproduce", plan.name, *["--tuned"] * tuned, *["--quick"] * quick)
    flags = plan.changes_in(runs.identity.settings)
    if dtype := runs.identity.settings.get("dtype"):  # another machine may choose another
        flags["dtype"] = dtype
    arms = {*design.arms, *(a for a in plan.all_arms if plan.variant(a).step_size_of in picks)}
    if arms != {*plan.arms}:
        flags["arms"] = "all" if arms == {*plan.all_arms} else sorted(arms)
    seeds = {key.seed for key in runs.results if key.split == "test"}
    if seeds and max(seeds) + 1 != len(plan.seeds):
        flags["seeds"] = max(seeds) + 1
    if tuned:
        grid = {"learning_rates": design.grid["learning_rate"], "rates": design.grid["rate"]}
        own = {**grid, "repeat_ties": design.repeat_ties, "extend_grid": bool(design.extend)}
        usual = vars(plan) | {"rates": (runs.identity.settings["rate"],)}
        flags |= {name: value for name, value in own.items() if value != usual[name]}
    for name, value in flags.items():
        yield f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        if not isinstance(value, bool):
            yield ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def wording_for(identity: Identity, design: Design, method: str | None) -> Wording:
    """Give a study of ours its title and notes, and withhold the verdict of a weak one."""
    settings, data, plan = identity.settings, identity.data, plan_of(identity)
    unit, is_tuned = "steps" if settings.get("steps") else "epochs", not isinstance(plan, PaperPlan)
    notes = [f"A run has {settings[unit]:,} {unit}." if settings[unit] > 1 else ""]
    for arm, own in design.arm_settings.items():
        if unit in own:
            notes.append(f"A run of the arm {arm} has {own[unit]:,} {unit}.")
    if "warning" in data:
        notes.append(data["warning"])
    elif data.get("complete") is False:
        notes.append("The data is a subset of the published set.")
    notes.append(f"One test example is {100 / data['test_size']:.2g} points of error.")
    if changes := departures(identity, design):
        notes.append(f"Changed from the full study: {changes}.")
    if design.claims == CLAIMS:
        asked = "" if is_the_papers_case(identity) else ", and were asked of this data"
        notes.append(f"The two claims are the paper's about CIFAR-100{asked}.")
    if is_tuned and identity.kind == NetworkTask.kind:
        notes.append("The layers are the paper's. The training settings and the grid are ours.")
    if settings.get("dtype") == "bfloat16":
        notes.append("The runs computed in bfloat16. Our records are float32.")
    if MATCHED in design.arms:
        notes.append(f"{MATCHED} is standard dropout at a rate as noisy as {method}.")
    withheld = None
    if settings["quick"]:
        withheld = "a quick run is no evidence"
    elif len(design.grid["learning_rate"]) == 1 and is_tuned:
        withheld = "the step size was not tuned"
    title = f"The {'tuned ' * is_tuned}{plan.name} study"
    title += "" if data["name"] == plan.name else f" on {data['name']}"
    title += ", a quick run" if settings["quick"] else "" if is_tuned else ", as published"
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
    plan = BY_LABEL.get(str(stored_setting(path, "study")))
    title = f"The {'tuned ' * (type(plan) is Plan)}{plan.name if plan else 'demo'} studies"
    return list(reports.values()), write_collection(path, reports, title)


def _report_on_one(path: Path, paper_claims: bool) -> Report:
    stored = StudyFolder(path).described()
    identity, design = stored.identity, stored.design
    is_built_in = identity.kind in (NetworkTask.kind, LinearTask.kind)
    if is_built_in and identity.settings.get("study") == RULE_STUDY:
        return write_report(path, report_type=RuleReport)
    if not (is_built_in and identity.settings.get("study") in BY_LABEL):
        return write_report(path, claims=CLAIMS if paper_claims else None)
    with reading(path / "study.json"):
        if isinstance(plan_of(identity), PaperPlan):
            design = replace(design, claims={})
        elif paper_claims or is_the_papers_case(identity):
            design = replace(design, claims=CLAIMS)
        wording = wording_for(identity, design, stored.wording.focus)
    return write_report(
        path, claims=design.claims, wording=wording, report_type=lambda runs: report_for(path, runs)
    )
