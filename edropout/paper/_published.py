"""The comparisons of the paper's first arXiv version: their settings, claims and caveats."""

from dataclasses import dataclass, replace
from typing import Any

from edropout.paper._plan import AS_PUBLISHED, BASELINE, MATCHED, ODDS, Plan, Variant
from edropout.paper._recipes import RECIPES
from edropout.training import LinearSettings

LARGER_STEP = "allows a larger step size"
FASTER_IN_TRAINING = "faster on the training data"
NO_SVHN = "the paper's first arXiv version has no settings for SVHN"

_SAME_STEP = "standard-same-step"

_RUN_LENGTH = (
    "The paper gives neither the length of its runs nor their schedule. A gap between unequal step "
    "sizes depends on both, since the smaller step size may catch up in a longer run."
)
_CIFAR10_DROPOUT = (
    "Dropout acts on the inputs of the first dense layer, as in the supplement's Table 3. The "
    "paper's text can also be read to mean that layer's outputs."
)
_SIGMOIDS = (
    "The paper gave batch norm sigmoids, on the ground that it does better with them. Its own "
    "method had ReLUs, and so has our control."
)
_CAFFES_LENGTH = (
    "The paper does not give the length of its runs. The Caffe example that it follows takes "
    "60,000 steps. In a shorter run, an arm that starts slowly may not have caught up."
)
_LINEAR_CONTROL = (
    "Each run picks its step size from the paper's grid, by convergence on the training data. The "
    "control is the tuned study, which picks from a wider grid on held-out data."
)


@dataclass(frozen=True, kw_only=True)
class PublishedPlan(Plan):
    """A plan that follows the paper.

    Attributes:
        papers_arms: the arms that the paper ran. Any other is a control of ours.
        claimed: what the paper claims of its method here.
        caveats: what a reader must know of this comparison in particular.
    """

    papers_arms: tuple[str, ...]
    claimed: tuple[str, ...]
    caveats: tuple[str, ...]
    seeds: tuple[int, ...] = (0, 1, 2)


def _at_unequal_steps(
    recipe: str,
    *,
    standard: float,
    evolutional: float,
    claimed: tuple[str, ...] = ("faster", LARGER_STEP),
    controls: tuple[str, ...] = (),
    caveats: tuple[str, ...] = (),
    **changes: Any,
) -> PublishedPlan:
    """Every arm but the paper's standard dropout has evolutional dropout's step size."""
    return PublishedPlan(
        name=recipe + AS_PUBLISHED,
        settings=replace(RECIPES[recipe], initializer="gaussian", **changes),
        method="evolutional",
        arms=(BASELINE, "evolutional", _SAME_STEP, *controls),
        learning_rates=(evolutional,),
        control=_SAME_STEP,
        variants={
            BASELINE: Variant(BASELINE, {"learning_rate": standard}),
            _SAME_STEP: Variant(BASELINE),
        },
        papers_arms=(BASELINE, "evolutional"),
        claimed=claimed,
        caveats=(_RUN_LENGTH, *caveats),
    )


PUBLISHED = {
    "mnist": _at_unequal_steps(
        "mnist",
        standard=0.01,
        evolutional=0.1,
        controls=("none", ODDS, MATCHED),
        pixel_max=1.0,  # with pixels up to 255, the method silences every unit even at 0.01
    ),
    "cifar10": _at_unequal_steps(
        "cifar10",
        standard=0.001,
        evolutional=0.01,
        caveats=(_CIFAR10_DROPOUT,),
        steps=15_600,
        evaluations=40,
    ),
    "cifar100": _at_unequal_steps(
        "cifar100", standard=0.001, evolutional=0.01, claimed=("better", "faster", LARGER_STEP)
    ),
    "batchnorm": PublishedPlan(
        name="batchnorm" + AS_PUBLISHED,
        settings=replace(
            RECIPES["batchnorm"],
            initializer="gaussian",
            steps=12_000,
            evaluations=40,
            batch_size=100,
            decay_conv=0.0,
            decay_fc=0.0,
        ),
        method="evolutional",
        arms=("none", "batchnorm-sigmoid", "evolutional", "batchnorm", BASELINE),
        learning_rates=(0.001,),
        baseline="batchnorm-sigmoid",
        control="batchnorm",
        variants={"batchnorm-sigmoid": Variant("batchnorm", {"activation": "sigmoid"})},
        papers_arms=("none", "batchnorm-sigmoid", "evolutional"),
        claimed=("faster", "better"),
        caveats=(_SIGMOIDS, _CAFFES_LENGTH),
    ),
    "linear": PublishedPlan(
        name="linear" + AS_PUBLISHED,
        settings=LinearSettings(learning_rate="paper"),
        method="data-dependent",
        arms=(BASELINE, "data-dependent"),
        learning_rates=("paper",),
        papers_arms=(BASELINE, "data-dependent"),
        claimed=(FASTER_IN_TRAINING, "faster", "better"),
        caveats=(_LINEAR_CONTROL,),
    ),
}
