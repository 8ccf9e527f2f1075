"""One table of every claim in the paper, from a folder of studies as published."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from edropout._files import write_atomically
from edropout.paper._as_published._claims import CLAIMED, RULE_ON_THE_STEP_SIZE
from edropout.paper._as_published._notes import ANY_GAIN, VERSION
from edropout.paper._as_published._report import AS_PUBLISHED, EQUAL_TREATMENT, PublishedReport
from edropout.paper._plans import NO_SVHN, PUBLISHED
from edropout.runs import read_stored, reading, stored_setting
from edropout.study import RULE, Section, StudyFolder, as_markdown, table_of

_NOT_RUN = "not run"
_NOTES = (
    "A claim is against standard dropout, or in batchnorm against batch norm.",
    "Equal treatment gives standard dropout the method's step size, and gives batch norm ReLUs. "
    "For linear models it is the tuned study of the same data.",
    "The tuned network studies are another test of these claims, and have reports of their own.",
    VERSION,
    ANY_GAIN,
    RULE_ON_THE_STEP_SIZE,
    "The paper's linear models use real-sim, news20 and RCV1, of about 20,000 examples or more "
    "each. A smaller set here is a sample or a stand-in.",
)
_Row = dict[str, str]


def published_studies_in(folder: Path) -> list[Path]:
    """The studies as published that lie in the folder under their own names."""
    if (folder / "study.json").exists():
        return []
    return [
        folder / name
        for name, plan in PUBLISHED.items()
        if stored_setting(folder / name, "study") == plan.name
    ]


def write_claims(folder: Path) -> tuple[Section, Path]:
    """Write claims.md. The tuned linear study is looked for beside the folder."""
    published = [
        PublishedReport(StudyFolder(path).read())
        for study in published_studies_in(folder)
        for path in _one_for_each_data_set(study)
    ]
    tuned = _tuned_linear_verdicts(folder.resolve().parent / "linear" / "summary.json")
    rows: list[_Row] = []
    for name in PUBLISHED:
        own = [report for report in published if report.name == name]
        rows += [row for report in own for row in _rows(report, tuned)]
        rows += [] if own else [_row(name, claim, _NOT_RUN, _NOT_RUN) for claim in CLAIMED[name]]
    rows.append(_row("svhn", "-", f"cannot run: {NO_SVHN}", "-"))
    answer = "Each claim is judged twice: as the paper ran it, and with both sides treated alike."
    notes = [*_NOTES, *(note for report in published for note in _on_the_data(report))]
    section = Section("The paper's claims", [answer], [], [table_of("Verdicts", rows)], notes)
    write_atomically(path := folder / "claims.md", as_markdown(section, []) + RULE + "\n")
    return section, path


def _one_for_each_data_set(study: Path) -> list[Path]:
    if study.name != "linear":
        return [study]
    return sorted(manifest.parent for manifest in study.glob("sets/*/study.json"))


def _row(study: str, claim: str, as_published: str, equal: str, seeds: int = 0) -> _Row:
    return {
        "Study": study,
        "Claim": claim,
        "Seeds": str(seeds),
        AS_PUBLISHED: as_published,
        EQUAL_TREATMENT: equal,
    }


def _name(report: PublishedReport) -> str:
    data = report.study.identity.data["name"]
    return report.name if data == report.name else f"{report.name} on {data}"


def _rows(report: PublishedReport, tuned: Mapping[str, Mapping[str, str]]) -> Iterator[_Row]:
    elsewhere = tuned.get(report.study.identity.data["sha256"])
    for claim, text, as_published, equal in report.findings:
        if equal:
            second = equal.verdict
        else:
            second = elsewhere.get(claim, "not judged") if elsewhere else _NOT_RUN
        yield _row(_name(report), text, as_published.verdict, second, report.seeds)


def _on_the_data(report: PublishedReport) -> Iterator[str]:
    """The sizes tell a sample from the paper's own data."""
    data = report.study.identity.data
    if report.name == "linear" or not data.get("complete"):
        yield f"{_name(report)} has {data['train_size']:,} training examples."


def _tuned_linear_verdicts(summary: Path) -> dict[str, dict[str, str]]:
    """The verdicts on the paper's method, under the hash of each data set."""
    if not summary.exists():
        return {}
    method = PUBLISHED["linear"].method
    with reading(summary):
        studies: list[Any] = read_stored(summary).get("studies", [])
        return {
            study["data"]["sha256"]: {
                claim: found["verdict"]
                for claim, found in study["arms"][method]["verdicts"].items()
                if study["design"]["claims"][claim] == 0
            }
            for study in studies
            if method in study["arms"] and "design" in study
        }
