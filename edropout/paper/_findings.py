"""The report on one of the paper's studies."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from edropout import study
from edropout.paper._figure import Agreement, PapersFigure
from edropout.paper._plans import MATCHED, SCHEDULE, Claim, PaperPlan
from edropout.paper._rule import RuleReport
from edropout.paper._studies import departures, plan_of
from edropout.study import Pen, Report, Section, Study, Verdict, table_of

READINGS = {
    "as_drawn": "As drawn",
    "as_described": "As described",
    "as_described_unscaled": "As described, against the unscaled layer",
}
NOT_RUN = "not run"
TWO_READINGS = (
    "Each claim is judged as drawn, at the step sizes that we take the paper's figure to have, and "
    "as described, at step sizes chosen as its text says."
)
EFFECTS = (
    "A verdict comes with the share of errors or of steps that the method saves, in percent, and "
    "its 95% interval. Where the paper gives no figure, any gain counts."
)
_QUICK = (
    "This quick run only shows that the study works. For errors like the paper's, and a verdict, "
    "leave out QUICK=1 or --quick."
)
_TRAINING_ERROR = "The training error is measured with dropout on, as a mean since the last point."
_CLOSE = 2.0  # curves agree if their mean distance is at most so many points of error
# Okabe and Ito's colours: the method's, its rival's, and the other arms'.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#777777", "#E69F00", "#000000", "#56B4E9")

Finding = dict[str, Verdict | str]
"""The verdict on a claim under each reading. In place of one, text says why there is none."""


class PaperReport(Report):
    """It lays our curves over the paper's, and judges each claim under each reading.

    An arm's outcome is against the rival that was tuned as the method was.

    Attributes:
        stand_ins: for each of the paper's curves, the arm that stands for it.
    """

    def __init__(self, runs: Study, rule: RuleReport | None = None) -> None:
        plan = plan_of(runs.identity)
        assert isinstance(plan, PaperPlan)
        self.plan, self.rule, self._step_sizes = plan, rule, rule.step_sizes if rule else {}
        rival = self._arm(plan.described["as_described"][1]) or plan.control or plan.baseline
        super().__init__(replace(runs, design=replace(runs.design, baseline=rival)))
        self._is_quick = bool(runs.identity.settings["quick"])
        self.changes = departures(runs.identity, runs.design)
        self.figure = PapersFigure(plan, runs.identity, self.arms)
        self.agreements = list(self._agreements())
        self.stand_ins = {curve: self._stand_in(curve) for curve in plan.drawn}
        pairs = {name: tuple(map(self._arm, pair)) for name, pair in plan.described.items()}
        pairs = {"as_drawn": tuple(self.stand_ins.values())[:2]} | pairs
        self.findings: dict[Claim, Finding] = {
            claim: {reading: self._judge(claim, reading, *pair) for reading, pair in pairs.items()}
            for claim in plan.claims
        }

    def _arm(self, planned: str) -> str | None:
        """The name of its runs. None if it waits for the rule's pick."""
        is_known = self.plan.variant(planned).step_size_of in (None, *self._step_sizes)
        return self.plan.name_of(planned, self._step_sizes) if is_known else None

    def _agreements(self) -> Iterator[Agreement]:
        """Each curve with the arms that may stand for it, and with that method's other arms."""
        plan, is_full = self.plan, self.plan.has_the_papers_schedule and not self.changes
        for curve, arm in itertools.product(self.figure.curves, self.arms):
            may_stand = arm in map(self._arm, plan.drawn[curve])
            if (may_stand or plan.variant(arm).method == curve) and (
                found := self.figure.agreement(curve, arm, is_cut_alike=may_stand and is_full)
            ):
                yield found

    def _stand_in(self, curve: str) -> str | None:
        """Of the candidates that have run, the one nearest to the paper's training curve."""
        gaps = {each.arm: each.training_distance for each in self.agreements if each.curve == curve}
        names = [self._arm(arm) for arm in self.plan.drawn[curve]]
        ran = [name for name in names if name in self.arms and self.arms[name].finals]
        return min(ran, key=lambda name: gaps.get(name) or 100, default=None)

    def _judge(self, claim: Claim, reading: str, *pair: str | None) -> Verdict | str:
        if reading == "as_drawn" and not self.plan.knows_the_step_sizes:
            return "no known step sizes"
        arm, rival = pair
        if not (arm and rival):
            return NOT_RUN
        found = study.judge(self.study, arm, rival, claim.kind, claim.threshold, claim.metric)
        return found if found.seeds else NOT_RUN

    def figures(self) -> dict[str, Any]:
        drawn = {curve: arm or curve for curve, arm in self.stand_ins.items()}
        order = dict.fromkeys([*drawn.values(), self.study.design.baseline, *sorted(self.arms)])
        pens = {
            name: Pen(colour, self._label(name), "-" if name in drawn.values() else "--")
            for name, colour in zip(order, itertools.cycle(_COLOURS))
        }
        ours = {name: pen._replace(label=f"our {pen.label}") for name, pen in pens.items()}
        data = self.study.identity.data["name"]
        title = f"Our {'quick ' * self._is_quick}runs on "
        title += f"{'a sample or stand-in, ' * self.figure.is_sample}{data}"
        title += f", over the paper's {self.plan.figure}" if self.figure.curves else ""
        colours = {curve: pens[arm].colour for curve, arm in drawn.items()}
        return {
            "training_and_test": self.figure.draw(title, ours, colours),
            "evolution": study.evolution_figure(self.study, self.arms, pens),
        }

    @property
    def section(self) -> Section:
        usual, method = super().section, next(iter(self.stand_ins.values())) or self.plan.method
        ran = [name for name, arm in self.arms.items() if arm.finals]
        claims = [] if self._is_quick else self.findings.items()
        rows = {
            "The paper's claims": list(itertools.starmap(claim_row, claims)),
            "Our test error beside the paper's, %": list(map(self._curve_row, self.agreements)),
            f"What {self._label(method)} saves against each arm, %": [
                self._rival_row(method, rival) for rival in ran if method in {*ran} - {rival}
            ],
            f"Test error, and outcomes against {self._label(self.study.design.baseline)}": [
                self._error_row(dict(zip(usual.tables[0].header, row, strict=True)))
                for row in usual.tables[0].rows
            ],
        }
        tables = [table_of(caption, found) for caption, found in rows.items() if found]
        answers = [self._headline(), *self._on_the_curves(), *self._on_the_users_arms()]
        if self._is_quick:
            answers.insert(0, _QUICK)
        elif self.changes:
            answers.insert(1, "This study has other settings, so it does not judge the paper.")
        if self.rule:
            answers.append(self.rule.answer)
            tables.append(self.rule.table)
        notes = [*self._notes(), *study.notes(self.study, self.arms), study.RULE]
        return Section(usual.title, answers, list(self._reasons()), tables, notes, usual.opening)

    def rows(self) -> list[dict[str, Any]]:
        against = self._label(self.study.design.baseline)
        return [
            {"arm": row["arm"], "label": self._label(row["arm"]), "against": against} | row
            for row in super().rows()
        ]

    def summary(self) -> dict[str, Any]:
        def as_json(found: Verdict | str) -> Any:
            return None if isinstance(found, str) else study.verdict_as_json(found)

        return super().summary() | {
            "findings": {
                claim.text: {reading: as_json(found) for reading, found in finding.items()}
                for claim, finding in self.findings.items()
            },
            "agreements": [each._asdict() for each in self.agreements],
        }

    def _label(self, arm: str) -> str:
        """Where arms of one method differ by their step size alone, that names them."""
        method = arm if arm == MATCHED else self.plan.variant(arm).method
        step_size = self.picks.get(arm, {}).get("learning_rate")
        if not (self.plan.all_arms and step_size):
            return arm
        return f"tuned {method}" if step_size == "paper" else f"{method} at {step_size:g}"

    def _headline(self) -> str:
        """Errors that stand side by side are always means over the same seeds."""
        main = *list(self.stand_ins.values())[:2], self.plan.method, self.study.design.baseline
        arms = (self.arms[name] for name in dict.fromkeys(main) if name in self.arms)
        if not (ran := [arm for arm in arms if arm.finals]):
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
            if each.arm == self.stand_ins[each.curve]:
                verb = "agrees" if each.distance <= _CLOSE else "disagrees"
                side = "lower" if each.widest < 0 else "higher"
                yield (
                    f"Our {self._label(each.arm)} {verb} with the paper's curve. Their test errors "
                    f"are {each.distance:.1f} points apart on average. At most, ours is "
                    f"{abs(each.widest):.1f} {side}, at step {each.widest_at:,}."
                )

    def _on_the_users_arms(self) -> Iterator[str]:
        rival = self.study.design.baseline
        for name, arm in self.arms.items():
            if ":" in name and rival not in self.arms:
                yield f"To judge {name} fairly, add {rival} to --arms."
            elif ":" in name and (found := arm.outcome):
                against = f"{self._label(name)} against {self._label(rival)}"
                yield f"The outcome of {against} is {found.verdict}: {found.reason}."

    def _reasons(self) -> Iterator[str]:
        for claim, finding in self.findings.items():
            for reading, found in finding.items():
                if isinstance(found, Verdict):
                    yield f'{READINGS[reading]}, "{claim.text}" is {found.verdict}: {found.reason}.'

    def _curve_row(self, found: Agreement) -> dict[str, str]:
        def cell(value: float | None, form: str) -> str:
            return "-" if value is None else format(value, form)

        high, low = self.plan.pace or (None, None)
        return {
            "The paper's curve": found.curve,
            "Our arm": self._label(found.arm),
            "Mean distance": f"{found.distance:.1f}",
            "In training error": cell(found.training_distance, ".1f"),
            f"Our steps from {high}% to {low}% in training": cell(found.our_pace, ","),
            "The paper's steps": cell(found.papers_pace, ","),
            "Up to step": f"{found.until:,}",
            "The paper's there": f"{found.papers_error:.1f}",
            "Ours there": f"{found.our_error:.1f}",
            "The paper's at its end": f"{self.figure.curves[found.curve]['test'].errors[-1]:.1f}",
        }

    def _rival_row(self, method: str, rival: str) -> dict[str, str]:
        def saved(claim: str, metric: str | None = None) -> str:
            found = study.judge(self.study, method, rival, claim, 0, metric)
            return study.effect_text(found.effect)

        return {
            "Against": self._label(rival),
            "Test error": saved("better"),
            "Test loss": saved("better", "test_loss"),
            "Steps": saved("faster"),
        }

    def _error_row(self, usual: dict[str, str]) -> dict[str, str]:
        row = {
            "Gain, %" if heading.startswith("Gain") else heading: cell
            for heading, cell in usual.items()
            if heading not in SCHEDULE
        }
        return row | {"Arm": self._label(row["Arm"]), "In --arms": row["Arm"]}

    def _notes(self) -> Iterator[str]:
        yield from (TWO_READINGS, EFFECTS, study.SPEED, *self.plan.caveats)
        if self.rule:
            yield self.rule.note
        if self.agreements:
            yield (
                f"Curves agree if they are within {_CLOSE:g} points on average. A distance ends at "
                "our cut of the step size, unless the paper's curve has the same one."
            )
        if self.study.identity.kind == "network":
            yield _TRAINING_ERROR
        for name, arm in self.arms.items():
            if arm.finals and self.picks[name]["learning_rate"] == "paper":
                yield f"The {self._label(name)} picked {_own_picks(arm)}."


def _own_picks(arm: study.ArmReport) -> str:
    picks = Counter(
        f"{run.facts['learning_rate']:g}"
        + " (the grid's edge)" * run.facts["learning_rate_at_edge"]
        for run in arm.finals.values()
    )
    return ", and ".join(f"{pick} on {n} of {len(arm.finals)} seeds" for pick, n in picks.items())


def claim_row(claim: Claim, finding: Finding) -> dict[str, str]:
    def cell(found: Verdict | str) -> str:
        if isinstance(found, str):
            return found
        if found.seeds < study.MIN_SEEDS:
            return f"{found.verdict}, with {found.seeds} of {study.MIN_SEEDS} seeds"
        return f"{found.verdict}: {study.effect_text(found.effect)}"

    cells = {f"{text} (% saved)": cell(finding.get(name, "-")) for name, text in READINGS.items()}
    return {"Claim": claim.text} | cells
