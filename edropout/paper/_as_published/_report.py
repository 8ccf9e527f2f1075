"""The report on one of the paper's comparisons, and on its controls."""

from dataclasses import asdict
from typing import Any, NamedTuple

from edropout.paper._as_published._answers import headline, shared_seeds
from edropout.paper._as_published._claims import claim_text, verdict_against
from edropout.paper._as_published._notes import published_notes
from edropout.paper._published import PUBLISHED
from edropout.paper._wording import short_name
from edropout.study import (
    RULE_WITHOUT_TUNING,
    Look,
    Report,
    Section,
    Study,
    Verdict,
    against,
    estimate_text,
    gain_in_least_error,
    judged_by,
    notes,
    saving_text,
    saving_to_own_least,
    table_of,
    why_no_verdict,
)

AS_PUBLISHED, EQUAL_TREATMENT = "As published", "Under equal treatment"


class Finding(NamedTuple):
    """The verdicts on one claim: against the paper's rival, and against our control if any."""

    claim: str
    text: str
    as_published: Verdict
    equal_treatment: Verdict | None


class PublishedReport(Report):
    """It judges each claim twice: against the paper's rival, and against our control."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.name = short_name(study.identity)
        self.plan = plan = PUBLISHED[self.name]
        self.findings = [
            Finding(
                claim,
                claim_text(study, claim),
                verdict_against(study, plan.baseline, claim),
                verdict_against(study, plan.control, claim) if plan.control else None,
            )
            for claim in plan.claimed
        ]

    def seeds_against(self, rival: str) -> int:
        """How many seeds both the method and the rival have finished."""
        return len(shared_seeds(self.arms, self.plan.method, rival))

    @property
    def look(self) -> Look:
        labels = {name: self._label(name) for name in self.arms}
        controls = [name for name in self.arms if name not in self.plan.papers_arms]
        return Look(("training_and_test", "evolution"), labels, controls)

    @property
    def section(self) -> Section:
        usual, plan = super().section, self.plan
        rivals = [name for name, arm in self.arms.items() if name != plan.method and arm.finals]
        has_method = plan.method in self.arms and self.arms[plan.method].finals
        claims = table_of("The paper's claims", list(map(self._claim_row, self.findings)))
        tables = [claims, usual.tables[0]]
        if has_method and rivals:
            rows = list(map(self._rival_row, rivals))
            tables.append(table_of(f"What {plan.method} saves against each arm, %", rows))
        all_notes = [
            *published_notes(self.study, plan, self.arms),
            *notes(self.study, self.arms, as_published=True),
        ]
        answers, reasons = self._answers(), self._reasons()
        return Section(usual.title, answers, reasons, tables, all_notes, RULE_WITHOUT_TUNING)

    @property
    def summary_extras(self) -> dict[str, Any]:
        return {
            "findings": {
                found.text: {
                    "as_published": asdict(found.as_published),
                    "equal_treatment": found.equal_treatment and asdict(found.equal_treatment),
                }
                for found in self.findings
            }
        }

    def _why_no_verdict(self, rival: str) -> str | None:
        return why_no_verdict(self.study, self.seeds_against(rival))

    def _label(self, arm: str) -> str:
        step_size = self.picks[arm]["learning_rate"]
        label = arm if isinstance(step_size, str) else f"{arm} at {step_size:g}"
        return label if arm in self.plan.papers_arms else f"{label} (control)"

    def _answers(self) -> list[str]:
        plan = self.plan
        answer = headline(self.study, plan, self.arms, self.look.labels)
        if reason := self._why_no_verdict(plan.baseline):
            return [answer, f"There is no verdict as published: {reason}."]
        if plan.control and (reason := self._why_no_verdict(plan.control)):
            return [answer, f"There is no verdict under equal treatment: {reason}."]
        return [answer]

    def _claim_row(self, finding: Finding) -> dict[str, str]:
        equal = finding.equal_treatment
        return {
            "Claim": finding.text,
            f"{AS_PUBLISHED}, against {self.plan.baseline}": finding.as_published.verdict,
            f"{EQUAL_TREATMENT}, against {self.plan.control}": equal.verdict if equal else "-",
        }

    def _reasons(self) -> list[str]:
        return [
            f'{treatment}, the claim "{finding.text}": {found.verdict} ({found.reason}).'
            for finding in self.findings
            for treatment, rival, found in (
                (AS_PUBLISHED, self.plan.baseline, finding.as_published),
                (EQUAL_TREATMENT, self.plan.control, finding.equal_treatment),
            )
            if rival and found and not self._why_no_verdict(rival)
        ]

    def _rival_row(self, rival: str) -> dict[str, str]:
        arm = against(self.study, self.plan.method, rival)
        by_loss, pairs = judged_by(self.study, "test_loss"), len(arm.pairs)
        loss = against(by_loss, self.plan.method, rival).gain if by_loss else None
        return {
            "Against": self._label(rival),
            "Test error": estimate_text(arm.gain, 1),
            "Least test error": estimate_text(gain_in_least_error(arm), 1),
            "Test loss": estimate_text(loss, 1),
            "Steps, by our measure": saving_text(arm.saving, pairs),
            "Steps, by the paper's": saving_text(saving_to_own_least(arm), pairs),
        }
