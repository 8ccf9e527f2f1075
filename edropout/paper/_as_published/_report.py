"""The report on one of the paper's comparisons, and on its controls."""

from typing import NamedTuple

from edropout.paper._as_published._claims import CLAIMED, claim_text, verdict_against
from edropout.paper._as_published._notes import published_notes
from edropout.paper._plans import PUBLISHED
from edropout.paper._wording import short_name
from edropout.study import (
    MIN_SEEDS,
    UNTUNED,
    Look,
    Report,
    Section,
    Study,
    Verdict,
    against,
    error_text,
    estimate_text,
    judged_by,
    saving_text,
    saving_to_own_least,
    table_of,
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
            for claim in CLAIMED[self.name]
        ]

    @property
    def seeds(self) -> int:
        """How many seeds all the main arms have finished."""
        arms = (self.arms.get(name) for name in self.plan.main_arms)
        return len(set.intersection(*(set(arm.finals if arm else ()) for arm in arms)))

    @property
    def look(self) -> Look:
        labels = {name: self._label(name) for name in self.arms}
        controls = [name for name in self.arms if self._is_control(name)]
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
        notes = [*published_notes(self.study, self.arms), *usual.notes]
        return Section(
            usual.title,
            self._answers(),
            self._reasons() if self._has_verdicts() else [],
            tables,
            [note for note in notes if note != UNTUNED],
        )

    def _has_verdicts(self) -> bool:
        return self.seeds >= MIN_SEEDS and not self.study.wording.withheld

    def _is_control(self, arm: str) -> bool:
        in_the_paper = {self.plan.baseline, self.plan.method}
        return arm not in in_the_paper and (self.name, arm) != ("batchnorm", "none")

    def _label(self, arm: str) -> str:
        step_size = self.picks[arm]["learning_rate"]
        label = arm if isinstance(step_size, str) else f"{arm} at {step_size:g}"
        return f"{label} (control)" if self._is_control(arm) else label

    def _answers(self) -> list[str]:
        plan, metrics = self.plan, self.study.metrics
        errors = {
            name: f"{error_text(metrics, arm.mean_error)}%"
            for name, arm in self.arms.items()
            if arm.finals
        }
        if not errors.keys() >= {plan.method, plan.baseline}:
            return [
                f"There is nothing to compare until {plan.method} and {plan.baseline} have run."
            ]
        answer = (
            f"As published, {self._label(plan.method)} ends at {errors[plan.method]} test error, "
            f"and {self._label(plan.baseline)} at {errors[plan.baseline]}."
        )
        if plan.control in errors:
            answer += f" The control, {plan.control}, ends at {errors[plan.control]}."
        if self._has_verdicts():
            return [answer]
        too_few = f"it takes {MIN_SEEDS} paired seeds, and the study has {self.seeds}"
        return [answer, f"There is no verdict: {self.study.wording.withheld or too_few}."]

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
            for treatment, found in (
                (AS_PUBLISHED, finding.as_published),
                (EQUAL_TREATMENT, finding.equal_treatment),
            )
            if found
        ]

    def _rival_row(self, rival: str) -> dict[str, str]:
        arm = against(self.study, self.plan.method, rival)
        by_loss, pairs = judged_by(self.study, "test_loss"), len(arm.pairs)
        loss = against(by_loss, self.plan.method, rival).gain if by_loss else None
        return {
            "Against": self._label(rival),
            "Test error": estimate_text(arm.gain, 1),
            "Test loss": estimate_text(loss, 1),
            "Steps, by our measure": saving_text(arm.saving, pairs),
            "Steps, by the paper's": saving_text(saving_to_own_least(arm), pairs),
        }
