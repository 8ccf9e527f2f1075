"""How each of the paper's claims is judged."""

from edropout.paper._published import FASTER_IN_TRAINING, LARGER_STEP
from edropout.study import (
    NOT_SUPPORTED,
    SUPPORTED,
    UNDECIDED,
    ArmReport,
    Study,
    Verdict,
    against,
    claim_label,
    judged_by,
    why_no_verdict,
)

RULE_ON_THE_STEP_SIZE = (
    "The method counts as allowing its larger step size if it is then better or faster than its "
    "rival. It also counts if every run of the rival diverged, and none of its own."
)


def claim_text(study: Study, claim: str) -> str:
    return claim_label(study, claim) if claim in study.design.claims else claim


def verdict_against(study: Study, rival: str, claim: str) -> Verdict:
    """Judge a claim about the arm in focus, with the rival as its baseline."""
    method = study.wording.focus
    if method not in study.design.arms or rival not in study.design.arms:
        return Verdict(UNDECIDED, f"it takes runs of {method} and {rival}")
    assert method
    if claim == LARGER_STEP:
        any_gain = {"better": 0.0, "faster": 0.0}
        return _on_the_step_size(study, against(study, method, rival, any_gain), rival)
    if claim == FASTER_IN_TRAINING:
        if not (in_training := judged_by(study, "train_error")):
            return Verdict(UNDECIDED, "the runs have no training error")
        return against(in_training, method, rival).verdicts["faster"]
    return against(study, method, rival).verdicts[claim]


def _on_the_step_size(study: Study, arm: ArmReport, rival: str) -> Verdict:
    can_judge = not why_no_verdict(study, len(arm.pairs))
    if can_judge and all(theirs.diverged and not own.diverged for own, theirs in arm.pairs):
        return Verdict(SUPPORTED, f"every run of {rival} diverged")
    if can_judge and arm.diverged:
        return arm.verdicts["better"]
    verdicts = {claim: found.verdict for claim, found in arm.verdicts.items()}
    if won := [claim for claim, verdict in verdicts.items() if verdict == SUPPORTED]:
        return Verdict(SUPPORTED, f"it is {' and '.join(won)} than {rival}")
    if still_open := [claim for claim, verdict in verdicts.items() if verdict == UNDECIDED]:
        reason = arm.verdicts[still_open[0]].reason
        return Verdict(UNDECIDED, f"on being {still_open[0]}, {reason}" if can_judge else reason)
    return Verdict(NOT_SUPPORTED, f"it is neither better nor faster than {rival}")
