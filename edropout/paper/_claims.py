"""The table of all the paper's claims, from a folder of its studies."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from edropout import study
from edropout._files import write_atomically
from edropout.paper._findings import EFFECTS, NOT_RUN, TWO_READINGS, Finding, PaperReport, claim_row
from edropout.paper._plans import PaperPlan
from edropout.paper._reports import PAPER
from edropout.paper._rule import rule_in
from edropout.paper._studies import BY_LABEL, PUBLISHED
from edropout.runs import read_stored, stored_setting
from edropout.study import Link, Section, StudyFolder


def published_studies_in(folder: Path) -> list[Path]:
    """The paper's studies that lie directly in the folder, other than quick ones."""
    if (folder / "study.json").exists():
        return []
    return [
        path
        for path in sorted(manifest.parent for manifest in folder.glob("*/study.json"))
        if isinstance(BY_LABEL.get(str(stored_setting(path, "study"))), PaperPlan)
        and not stored_setting(path, "quick")
    ]


def write_claims(folder: Path) -> tuple[Section, Path]:
    """Write claims.md, in which each study gives the verdicts of its own report."""
    reports = [part for path in published_studies_in(folder) for part in _reports_on(path)]
    rows = []
    for name, plan in PUBLISHED.items():
        found = [(label, report.findings) for label, report in reports if report.plan.name == name]
        missing: Finding = dict.fromkeys(["as_drawn", *plan.described], NOT_RUN)
        for label, findings in found or [(name, dict.fromkeys(plan.claims, missing))]:
            rows += [{"Study": label} | claim_row(*each) for each in findings.items()]
    notes = [EFFECTS, study.SPEED, "Each study's report has its curves and caveats.", study.RULE]
    tables = [study.table_of("Verdicts", rows)]
    section = Section("The paper's claims", [TWO_READINGS], [], tables, notes, [f"Of {PAPER}."])
    write_atomically(path := folder / "claims.md", study.as_markdown(section, []).rstrip() + "\n")
    return section, path


def _reports_on(path: Path) -> Iterator[tuple[str, PaperReport]]:
    """One for each data set, with a label. The folder's name tells two runs of a study apart."""
    is_collection = read_stored(path / "study.json")["kind"] == "collection"
    manifests = path.glob("sets/*/study.json" if is_collection else "study.json")
    for member in sorted(manifest.parent for manifest in manifests):
        report = PaperReport(StudyFolder(member).read(), rule_in(member))
        data = report.study.identity.data
        label = path.name if member == path else f"{path.name} on {data['name']}"
        if report.figure.is_sample or not report.figure.curves:
            label += f" (not the paper's data: {data['train_size']:,} examples)"
        if report.changes:
            label += f" (not the paper's study: {report.changes})"
        yield Link(label).to(quote(bytes(Path(path.name, "summary.md")))), report
