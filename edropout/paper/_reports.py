"""Reporting on any folder of studies."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from edropout._errors import InputError
from edropout.paper._as_published import PublishedReport
from edropout.paper._wording import CLAIMS, is_as_published, is_the_papers_case, wording_for
from edropout.runs import Identity, read_stored, reading
from edropout.study import Report, StudyFolder, write_collection, write_report
from edropout.training import LinearTask, NetworkTask


def report_type_for(identity: Identity) -> type[Report]:
    return PublishedReport if is_as_published(identity) else Report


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
        if paper_claims or is_the_papers_case(identity):
            design = replace(design, claims=CLAIMS)
        wording = wording_for(identity, design, stored.wording.focus)
        report_type = report_type_for(identity)
    return write_report(path, claims=design.claims, wording=wording, report_type=report_type)
