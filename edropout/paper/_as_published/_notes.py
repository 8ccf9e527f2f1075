"""What a reader must know before trusting a comparison as published."""

from collections import Counter
from collections.abc import Iterator, Mapping

from edropout.paper._as_published._claims import CLAIMED, LARGER_STEP, RULE_ON_THE_STEP_SIZE
from edropout.paper._wording import short_name
from edropout.study import ArmReport, Study

VERSION = (
    "We follow the paper's first arXiv version. The conference version may have tuned differently."
)
ANY_GAIN = "Where the paper says much faster, and gives no figure, any gain in speed counts."

_THE_PAPERS_SPEED = (
    "By the paper's measure, a run takes the steps until its test error is within 0.0001 of its "
    "own least. So a run that stalls early looks fast, however high its error."
)
_OUR_CHOICES = (
    "The paper gives neither the length of its runs nor their schedule. A gap between unequal step "
    "sizes depends on both, since the smaller step size may catch up in a longer run."
)
_TRAINING_ERROR = "The training error is measured with dropout on, as a mean since the last point."
_CIFAR_WEIGHTS = (
    "The initial weights have cuda-convnet's deviations, and not the paper's 0.01 in every layer. "
    "With the paper's, a trial of the CIFAR-100 network was still at chance after 1,500 steps."
)
_LINEAR_CONTROL = (
    "Each run picks its step size from the paper's grid, by convergence on the training data. The "
    "control is the tuned study, which picks from a wider grid on held-out data."
)


def published_notes(study: Study, arms: Mapping[str, ArmReport]) -> Iterator[str]:
    name = short_name(study.identity)
    yield VERSION
    if name == "linear":
        yield _LINEAR_CONTROL
        yield from (_on_the_picks(arm) for arm in arms.values() if arm.finals)
    else:
        yield _TRAINING_ERROR
    if LARGER_STEP in CLAIMED[name]:
        yield _OUR_CHOICES
        yield RULE_ON_THE_STEP_SIZE
    if name == "batchnorm":
        yield "The paper gave batch norm sigmoids, and its own method ReLUs. The control has ReLUs."
    elif not study.design.claims["faster"]:
        yield ANY_GAIN
    if name.startswith("cifar") and study.identity.settings["initializer"] == "gaussian":
        yield _CIFAR_WEIGHTS
    yield _THE_PAPERS_SPEED


def _on_the_picks(arm: ArmReport) -> str:
    picks = Counter(
        f"{run.facts['learning_rate']:g}"
        + " (the grid's edge)" * run.facts["learning_rate_at_edge"]
        for run in arm.finals.values()
    )
    listed = (f"{pick} on {count} of {len(arm.finals)} seeds" for pick, count in picks.items())
    return f"{arm.name} picked {', and '.join(listed)}."
