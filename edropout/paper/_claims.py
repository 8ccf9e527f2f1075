"""The report on one of the paper's studies, and the table of all its claims."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from edropout import study
from edropout._files import write_atomically
from edropout.paper._curves import CLOSE, Agreement, PapersFigure
from edropout.paper._plans import (
    AS_PUBLISHED,
    PUBLISHED,
    Claim,
    changes_from_the_full_study,
    short_name,
)
from edropout.paper._rule import RuleReport, rule_in
from edropout.runs import read_stored, stored_setting
from edropout.study import Pen, Report, Section, Study, StudyFolder, Verdict, table_of

_AS_DRAWN, _AS_DESCRIBED, _NOT_RUN = "As drawn", "As described", "not run"
_QUICK = (
    "This quick run only shows that the study works. For errors like the paper's, and a verdict, "
    "leave out QUICK=1 or --quick."
)
_TWO_READINGS = (
    "Each claim is judged as drawn, at the step sizes that we take the paper's figure to have, and "
    "as described, at step sizes chosen as its text says."
)
_OUR_MEASURE = (
    "The paper tunes its networks of Figure 3 for the fastest convergence, and gives no measure of "
    "that. Ours is the mean validation error over ten epochs of one seed."
)
_EFFECTS = (
    "A verdict comes with the share of errors or of steps that the method saves, in percent, and "
    "its 95% interval. Where the paper gives no figure, any gain counts."
)
_TRAINING_ERROR = "The training error is measured with dropout on, as a mean since the last point."
# Okabe and Ito's colours: the method's, its rival's, and the other arms'.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#777777", "#E69F00", "#000000", "#56B4E9")

_Pair = tuple[str, str]
"""The arm of the paper's method, and its rival."""


class Finding(NamedTuple):
    """The two verdicts on a claim. In place of one, text says why there is none."""

    claim: Claim
    as_drawn: Verdict | str
    as_described: Verdict | str


class PaperReport(Report):
    """It lays our curves over the paper's, and judges each claim twice."""

    def __init__(self, runs: Study, rule: RuleReport | None = None) -> None:
        super().__init__(runs)
        self.name, self.rule = short_name(runs.identity), rule
        self.plan = plan = PUBLISHED[self.name]
        self._is_quick = bool(runs.identity.settings["quick"])
        self.changes = changes_from_the_full_study(runs.identity, runs.design)
        same_schedule = plan.has_the_papers_schedule and not self.changes
        self.figure = PapersFigure(plan, runs.identity, same_schedule=same_schedule)
        self.agreements = list(self.figure.agreements(self.arms))
        pair = plan.method, plan.baseline
        drawn = pair if plan.knows_the_step_sizes else "no known step sizes"
        described = self._tuned_by_the_rule() if plan.has_a_rule else pair
        self.findings = [
            Finding(claim, self._judge(claim, drawn), self._judge(claim, described))
            for claim in plan.claims
        ]

    def _tuned_by_the_rule(self) -> _Pair | str:
        if not (picks := self.rule.step_sizes if self.rule else {}):
            return _NOT_RUN
        ours, rival = (self.plan.arm_at(name, picks[name]) for name in ("evolutional", "standard"))
        return ours, rival

    def _judge(self, claim: Claim, pair: _Pair | str) -> Verdict | str:
        if isinstance(pair, str):
            return pair
        found = study.judge(self.study, *pair, claim.kind, claim.threshold, claim.metric)
        return found if found.seeds else _NOT_RUN

    def figures(self) -> dict[str, Any]:
        plan = self.plan
        order = dict.fromkeys([plan.method, plan.baseline, *plan.drawn.values(), *self.arms])
        pens = {
            name: Pen(colour, self._label(name), "-" if name in plan.drawn.values() else "--")
            for name, colour in zip(order, itertools.cycle(_COLOURS))
        }
        ours = {name: pen._replace(label=f"our {pen.label}") for name, pen in pens.items()}
        data = self.study.identity.data["name"]
        title = f"Our {'quick ' * self._is_quick}runs on "
        title += f"{'a sample or stand-in, ' * self.figure.is_sample}{data}"
        title += f", over the paper's {plan.figure}" if self.figure.curves else ""
        return {
            "training_and_test": self.figure.draw(title, self.arms, ours),
            "evolution": study.evolution_figure(self.study, self.arms, pens),
        }

    @property
    def section(self) -> Section:
        usual, method = super().section, self.arms.get(self.plan.method)
        rivals = [name for name, arm in self.arms.items() if arm is not method and arm.finals]
        rows = {
            "The paper's claims": [] if self._is_quick else list(map(_claim_row, self.findings)),
            "Our test error beside the paper's, %": list(map(self._curve_row, self.agreements)),
            f"What {self.plan.method} saves against each arm, %": [
                self._rival_row(rival) for rival in rivals if method and method.finals
            ],
        }
        tables = [table_of(caption, found) for caption, found in rows.items() if found]
        tables += [usual.tables[0], *([self.rule.table] if self.rule else [])]
        answers = [self._headline(), *self._on_the_curves()]
        if self._is_quick:
            answers.insert(0, _QUICK)
        elif self.changes:
            answers.insert(1, "This study has other settings, so it does not judge the paper.")
        answers += [self.rule.answer] if self.rule else []
        notes = [*self._notes(), *study.notes(self.study, self.arms), study.RULE]
        return Section(usual.title, answers, list(self._reasons()), tables, notes)

    def summary(self) -> dict[str, Any]:
        def as_json(found: Verdict | str) -> Any:
            return None if isinstance(found, str) else study.verdict_as_json(found)

        return super().summary() | {
            "findings": {
                claim.text: {"as_drawn": as_json(drawn), "as_described": as_json(described)}
                for claim, drawn, described in self.findings
            },
            "agreements": [each._asdict() for each in self.agreements],
        }

    def _label(self, arm: str) -> str:
        """Where arms of one method differ by their step size alone, that names them."""
        step_size = self.picks.get(arm, {}).get("learning_rate")
        if self.plan.has_a_rule and step_size:
            variant = self.plan.variants.get(arm)
            arm = f"{variant.method if variant else arm} at {step_size:g}"
        return arm

    def _headline(self) -> str:
        """Errors that stand side by side are always means over the same seeds."""
        main = [self.arms[name] for name in self.plan.main_arms if name in self.arms]
        if not (ran := [arm for arm in main if arm.finals]):
            return "No run of the paper's comparison has finished."
        if not (seeds := sorted(set.intersection(*(set(arm.finals) for arm in ran)))):
            return "The arms of the paper's comparison share no finished seed."

        def ending(arm: study.ArmReport) -> str:
            if diverged := sum(seed in arm.diverged for seed in seeds):
                return f"{self._label(arm.name)} diverges on {diverged}"
            mean = sum(arm.errors[seed] for seed in seeds) / len(seeds)
            return f"{self._label(arm.name)} ends at {mean:.2%}"

        count = f"{len(seeds)} seed{'s' * (len(seeds) > 1)}"
        return f"In test error over {count}, {'; '.join(map(ending, ran))}."

    def _on_the_curves(self) -> Iterator[str]:
        if self.figure.is_sample:
            yield "The data is a sample of the paper's or a stand-in, so we give no distance."
        for each in self.agreements:
            if each.arm == self.plan.drawn[each.curve]:
                verb = "agrees" if each.distance <= CLOSE else "disagrees"
                side = "lower" if each.widest < 0 else "higher"
                yield (
                    f"Our {self._label(each.arm)} {verb} with the paper's curve. Their test errors "
                    f"are {each.distance:.1f} points apart on average. At most, ours is "
                    f"{abs(each.widest):.1f} {side}, at step {each.widest_at:,}."
                )

    def _reasons(self) -> Iterator[str]:
        for claim, *verdicts in self.findings:
            for reading, found in zip((_AS_DRAWN, _AS_DESCRIBED), verdicts, strict=True):
                if isinstance(found, Verdict):
                    yield f'{reading}, "{claim.text}" is {found.verdict}: {found.reason}.'

    def _curve_row(self, found: Agreement) -> dict[str, str]:
        final = self.figure.curves[found.curve]["test"]
        training = found.training_distance
        return {
            "The paper's curve": found.curve,
            "Our arm": self._label(found.arm),
            "Mean distance": f"{found.distance:.1f}",
            "In training error": "-" if training is None else f"{training:.1f}",
            "Up to step": f"{found.until:,}",
            "The paper's there": f"{found.papers_error:.1f}",
            "Ours there": f"{found.our_error:.1f}",
            "The paper's at its end": f"{final.errors[-1]:.1f}",
        }

    def _rival_row(self, rival: str) -> dict[str, str]:
        def saved(claim: str, metric: str | None = None) -> str:
            found = study.judge(self.study, self.plan.method, rival, claim, 0, metric)
            return study.effect_text(found.effect)

        return {
            "Against": self._label(rival),
            "Test error": saved("better"),
            "Test loss": saved("better", "test_loss"),
            "Steps": saved("faster"),
        }

    def _notes(self) -> Iterator[str]:
        yield from (_TWO_READINGS, _EFFECTS, study.SPEED, *self.plan.caveats)
        if self.rule:
            yield _OUR_MEASURE
        if self.agreements:
            yield (
                f"Curves agree if they are within {CLOSE:g} points on average. A distance ends at "
                "our cut of the step size, unless the paper's curve has the same one."
            )
        if self.study.identity.kind == "network":
            yield _TRAINING_ERROR
        else:
            yield from (_on_the_picks(arm) for arm in self.arms.values() if arm.finals)


def _on_the_picks(arm: study.ArmReport) -> str:
    picks = Counter(
        f"{run.facts['learning_rate']:g}"
        + " (the grid's edge)" * run.facts["learning_rate_at_edge"]
        for run in arm.finals.values()
    )
    listed = (f"{pick} on {count} of {len(arm.finals)} seeds" for pick, count in picks.items())
    return f"{arm.name} picked {', and '.join(listed)}."


def _claim_row(finding: Finding) -> dict[str, str]:
    def cell(found: Verdict | str) -> str:
        if isinstance(found, str):
            return found
        if found.seeds < study.MIN_SEEDS:
            return f"{found.verdict}, with {found.seeds} of {study.MIN_SEEDS} seeds"
        return f"{found.verdict}: {study.effect_text(found.effect)}"

    claim, drawn, described = finding
    return {"Claim": claim.text, _AS_DRAWN: cell(drawn), _AS_DESCRIBED: cell(described)}


def published_studies_in(folder: Path) -> list[Path]:
    """The paper's studies that lie directly in the folder, other than quick ones."""
    if (folder / "study.json").exists():
        return []
    studies = sorted(manifest.parent for manifest in folder.glob("*/study.json"))
    return [
        path
        for path in studies
        if str(stored_setting(path, "study")).endswith(AS_PUBLISHED)
        and not stored_setting(path, "quick")
    ]


def write_claims(folder: Path) -> tuple[Section, Path]:
    """Write claims.md. A study with other settings than the paper's gives it no verdict."""
    reports = dict(part for path in published_studies_in(folder) for part in _reports_on(path))
    rows, notes = [], [_EFFECTS, study.SPEED, _OUR_MEASURE]
    for name, plan in PUBLISHED.items():
        own = {label: report for label, report in reports.items() if report.name == name}
        found = {label: report.findings for label, report in own.items() if not report.changes}
        missing = {name: [Finding(claim, _NOT_RUN, _NOT_RUN) for claim in plan.claims]}
        for label, findings in (found or missing).items():
            rows += [{"Study": label} | _claim_row(finding) for finding in findings]
        for label, report in own.items():
            if report.changes:
                notes.append(f"{label} gives no verdict. It has other settings: {report.changes}.")
    notes += ["Each study's report has its curves and its caveats.", study.RULE]
    tables = [table_of("Verdicts", rows)]
    section = Section("The paper's claims", [_TWO_READINGS], [], tables, notes)
    write_atomically(path := folder / "claims.md", study.as_markdown(section, []).rstrip() + "\n")
    return section, path


def _reports_on(path: Path) -> Iterator[tuple[str, PaperReport]]:
    """One for each data set, with a label. The folder's name tells two runs of a study apart."""
    is_collection = read_stored(path / "study.json")["kind"] == "collection"
    for manifest in sorted(path.glob("sets/*/study.json" if is_collection else "study.json")):
        report = PaperReport(StudyFolder(manifest.parent).read(), rule_in(manifest.parent))
        data = report.study.identity.data
        label = f"{path.name} on {data['name']}" if is_collection else path.name
        if report.figure.is_sample or not report.figure.curves:
            label += f" (not the paper's data: {data['train_size']:,} examples)"
        yield label, report
