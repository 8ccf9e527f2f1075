"""What each study runs: the networks' recipes, the paper's own studies, and those that we tune."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from edropout import linear
from edropout._errors import InputError
from edropout.runs import Identity, with_changes
from edropout.study import Design, check_seeds
from edropout.training import LinearSettings, Settings

BASELINE = "standard"
MATCHED = "standard-matched"
"""Standard dropout at the rate that is as noisy as the paper's method."""
BY_THE_RULE = {"standard-tuned": BASELINE, "evolutional-tuned": "evolutional"}
"""The arms whose step size the paper's rule picks, and their methods."""
AS_PUBLISHED = "-as-published"
"""What ends the stored name of a study that follows the paper."""

_SAME_STEP = "standard-same-step"
_LISTS = ("arms", "seeds", "learning_rates", "rates")
_SWITCHES = ("repeat_ties", "extend_grid", "paper_claims")
_SET_BY_THE_STUDY = {"dropout": "arms", "learning_rate": "learning_rates", "seed": "seeds"}
_ONLY_WHEN_TUNED = ("learning_rates", "rates", "validation", *_SWITCHES)
_SCHEDULE = {"steps", "cut_at", "evaluations"}


class Variant(NamedTuple):
    """An arm that runs a built-in `method` under another name, or with `settings` of its own."""

    method: str
    settings: Mapping[str, Any] = {}


class Claim(NamedTuple):
    """What the paper says of its method, in the terms of `study.judge`."""

    text: str
    kind: str
    threshold: float = 0.0
    metric: str | None = None


@dataclass(frozen=True)
class Plan:
    """A study: shared settings, and what varies between its runs.

    Attributes:
        settings: their `validation` is the share that is held out for tuning.
        method: the arm that the paper's claims are about.
        rates: the rates to tune over. Without them, the rate is that of the settings.
        quick: whether the study is too small to be evidence.
        control: the baseline, treated as the method is, in a study that treats them unequally.
    """

    name: str
    settings: Settings | LinearSettings
    method: str
    arms: tuple[str, ...]
    learning_rates: tuple[float | str, ...]
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    rates: tuple[float, ...] | None = None
    quick: bool = False
    repeat_ties: bool = True
    extend_grid: bool = True
    paper_claims: bool = False
    baseline: str = BASELINE
    control: str | None = None
    variants: Mapping[str, Variant] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in _SWITCHES:
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be true or false, not {getattr(self, name)!r}.")
        for name in _LISTS:
            values = getattr(self, name)
            if values == () or any(values.count(value) > 1 for value in values or ()):
                raise InputError(f"{name} must list at least one value and none twice: {values}.")
        for arm in self.arms:
            try:
                with_changes(self.settings, {"dropout": self.variant(arm).method})
            except InputError as error:
                own = ", ".join(map(repr, [MATCHED, *self.variants]))
                raise InputError(f"In arms: {error} This study also takes {own}.") from None
        if self.method in BY_THE_RULE and (controls := {MATCHED, _SAME_STEP} & {*self.arms}):
            raise InputError(
                f"{min(controls)} takes the method's step size, which this study leaves to the "
                f"paper's rule. Use its own arms: {', '.join(BY_THE_RULE)}."
            )
        for rate in self.rates or ():
            with_changes(self.settings, {"rate": rate})
        if self.as_published:
            return
        for learning_rate in self.learning_rates:
            with_changes(Settings(), {"learning_rate": learning_rate})
        if not self.settings.validation:
            raise InputError("A study picks step sizes on held-out data. Set validation above 0.")

    @property
    def as_published(self) -> bool:
        return self.name.endswith(AS_PUBLISHED)

    @property
    def main_arms(self) -> tuple[str, ...]:
        """Those that the first verdict needs."""
        return tuple(arm for arm in (self.baseline, self.method, self.control) if arm in self.arms)

    @property
    def labels(self) -> dict[str, Any]:
        """What a folder stores, to know the study by."""
        return {"study": self.name, "quick": self.quick}

    def variant(self, arm: str) -> Variant:
        return self.variants.get(arm) or Variant(BASELINE if arm == MATCHED else arm)

    def arm_at(self, method: str, step_size: float | str) -> str:
        """The arm for the rule's pick. If one of the usual arms has that step size, it serves."""
        for arm in filter(None, (self.baseline, self.method, self.control)):
            own, settings = self.variant(arm)
            if (own, settings.get("learning_rate", self.learning_rates[0])) == (method, step_size):
                return arm
        return f"{method}-tuned"

    def changed(self, changes: Mapping[str, Any]) -> "Plan":
        """Apply a user's settings, which may include the plan's own. A schedule is for all arms."""
        for name, instead in _SET_BY_THE_STUDY.items():
            if name in changes:
                raise InputError(f"A study sets {name} for each run. Use {instead} instead.")
        for name in _ONLY_WHEN_TUNED:
            if self.as_published and name in changes:
                raise InputError(f"The paper's study takes no {name}. Omit it, or add --tuned.")
        own: dict[str, Any] = {n: _as_tuple(n, changes[n]) for n in _LISTS if n in changes}
        own |= {name: changes[name] for name in _SWITCHES if name in changes}
        shared = {name: value for name, value in changes.items() if name not in own}
        given = _SCHEDULE if "steps" in changes else _SCHEDULE & changes.keys()
        own["variants"] = {
            arm: Variant(method, {name: settings[name] for name in settings if name not in given})
            for arm, (method, settings) in self.variants.items()
        }
        return with_changes(self, own | {"settings": with_changes(self.settings, shared)})


@dataclass(frozen=True, kw_only=True)
class PaperPlan(Plan):
    """A study that redraws one of the paper's figures, and judges what the paper says of it.

    Attributes:
        drawn: for each of the figure's curves, the arm that stands for it. Any other is a control.
        knows_the_step_sizes: whether the paper gives those of its curves, or we inferred them.
        has_the_papers_schedule: whether the step size is cut where the figure's curves drop.
        caveats: what a reader must know of this comparison in particular.
    """

    figure: str
    drawn: Mapping[str, str]
    claims: tuple[Claim, ...]
    caveats: tuple[str, ...]
    knows_the_step_sizes: bool = True
    has_the_papers_schedule: bool = False
    seeds: tuple[int, ...] = (0, 1, 2)
    extend_grid: bool = False

    @property
    def has_a_rule(self) -> bool:
        """Whether a study of its own picks the step sizes that the paper describes."""
        return BY_THE_RULE.keys() <= self.variants.keys()


def _as_tuple(name: str, value: Any) -> tuple[Any, ...]:
    """A list as it is; a number of seeds as that many, from 0."""
    if name == "seeds":
        return check_seeds(value)
    return tuple(value) if isinstance(value, list | tuple) else (value,)


_LOCAL_NETWORK = Settings(image_size=32, bias_factor=2.0, decay_local=0.004, decay_fc=0.004)

RECIPES = {
    # With these pixels, up to 255, evolutional dropout silences every unit at step size 0.01.
    "mnist": Settings(learning_rate=0.003, shift=2),
    "svhn": replace(
        _LOCAL_NETWORK, network="svhn", dataset="svhn", steps=22_880, initializer="he", shift=2
    ),
    "cifar10": replace(
        _LOCAL_NETWORK,
        network="cifar10",
        dataset="cifar10",
        steps=39_000,
        initializer="he",
        shift=4,
        flip=True,
    ),
    "cifar100": replace(
        _LOCAL_NETWORK,
        network="cifar100",
        dataset="cifar100",
        steps=15_600,
        learning_rate=0.02,
        evaluations=40,
    ),
    "batchnorm": Settings(
        network="batchnorm",
        dataset="cifar10",
        steps=15_600,
        image_size=32,
        initializer="he",
        bias_factor=2.0,
        decay_conv=0.004,
        decay_fc=0.004,
    ),
}

_FASTER = Claim("converges faster", "faster")
_INFERRED = (
    "The paper does not give its step sizes. That a curve resembles our run at some step size is "
    "our inference, helped by the authors' preprint."
)
_OUR_SCHEDULE = "The length of the runs, and the cut of the step size, are ours."
_CIFAR_WEIGHTS = (
    "The full study's initial weights have cuda-convnet's deviations, and not the paper's 0.01 in "
    "every layer. With the paper's, a trial on CIFAR-100 was still at chance after 1,500 steps."
)


def _figure_3(panel: str, recipe: str, changes: Mapping[str, Any], **plan: Any) -> PaperPlan:
    """Evolutional against standard dropout, as the figure has them and as the rule tunes them."""
    usual: dict[str, Any] = {
        "method": "evolutional",
        "baseline": BASELINE,
        "learning_rates": (0.01,),
        "claims": (_FASTER,),
    }
    plan = usual | plan
    plan["arms"] = (*plan.get("arms", ()), *BY_THE_RULE)
    tuned = {arm: Variant(method) for arm, method in BY_THE_RULE.items()}
    plan["variants"] = {_SAME_STEP: Variant(BASELINE), **tuned, **plan.get("variants", {})}
    return PaperPlan(
        name=recipe + AS_PUBLISHED,
        settings=replace(RECIPES[recipe], initializer="gaussian", **changes),
        figure=f"Figure 3{panel}",
        drawn={BASELINE: plan["baseline"], "evolutional": plan["method"]},
        **plan,
    )


PUBLISHED = {
    "mnist": _figure_3(
        "a",
        "mnist",
        {"pixel_max": 1.0},  # with pixels up to 255, the method silences every unit even at 0.01
        arms=(BASELINE, "evolutional", _SAME_STEP, "none", "evolutional-odds", MATCHED),
        learning_rates=(0.1,),
        control=_SAME_STEP,
        variants={BASELINE: Variant(BASELINE, {"learning_rate": 0.01})},
        caveats=(_INFERRED, _OUR_SCHEDULE),
    ),
    "svhn": _figure_3(
        "b",
        "svhn",
        {"steps": 11_850},
        method="evolutional-tuned",
        baseline="standard-tuned",
        knows_the_step_sizes=False,
        caveats=("The cut of the step size is ours.",),
    ),
    "cifar10": _figure_3(
        "c",
        "cifar10",
        {"steps": 15_600, "evaluations": 40},
        arms=(_SAME_STEP, "evolutional"),
        baseline=_SAME_STEP,
        caveats=(
            _INFERRED,
            _OUR_SCHEDULE,
            "Dropout acts on the inputs of the first dense layer, as in the supplement's Table 3.",
            _CIFAR_WEIGHTS,
        ),
    ),
    "cifar100": _figure_3(
        "d",
        "cifar100",
        {"flip": True, "steps": 23_400, "cut_at": 19_500 / 23_400, "evaluations": 30},
        arms=(BASELINE, "evolutional", _SAME_STEP),
        control=_SAME_STEP,
        variants={
            BASELINE: Variant(
                BASELINE,
                {
                    "learning_rate": 0.001,
                    "steps": 54_600,
                    "cut_at": 50_700 / 54_600,
                    "evaluations": 70,
                },
            )
        },
        claims=(Claim("over 10% better", "better", 0.1), Claim("over 50% faster", "faster", 0.5)),
        has_the_papers_schedule=True,
        caveats=(
            _INFERRED,
            "The full study mirrors the training images. That is our inference too: the paper's "
            "training curve matches ours only then. We scored one such run on the test set before "
            "we fixed these settings, and tried no others.",
            _CIFAR_WEIGHTS,
        ),
    ),
    "batchnorm": PaperPlan(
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
        arms=("none", "batchnorm", "batchnorm-dropout", "evolutional", BASELINE, "none-sigmoid"),
        learning_rates=(0.001,),
        baseline="batchnorm-dropout",
        variants={"none-sigmoid": Variant("none", {"activation": "sigmoid"})},
        figure="Figure 2",
        drawn={arm: arm for arm in ("none", "batchnorm", "batchnorm-dropout", "evolutional")},
        claims=(Claim("comparable to batch norm with dropout", "better", -0.05),),
        caveats=(
            'The paper gives no figure for "comparable". We take it to mean at most 5% more '
            "errors, so that a lead cannot count against the method. We chose that after our runs.",
            "The paper's runs have 65,000 steps. An arm that starts slowly may catch up in those.",
            "The arm none-sigmoid tests our guess that the paper's arm without batch norm kept the "
            "sigmoids of the Caffe example, though the text says ReLUs.",
        ),
    ),
    "linear": PaperPlan(
        name="linear" + AS_PUBLISHED,
        settings=LinearSettings(learning_rate="paper"),
        method="data-dependent",
        arms=(BASELINE, "data-dependent"),
        learning_rates=("paper",),
        figure="Figure 2",
        drawn={arm: arm for arm in (BASELINE, "data-dependent")},
        knows_the_step_sizes=False,
        claims=(
            Claim("training error falls faster", "faster", metric="train_error"),
            Claim("test error falls faster", "faster"),
            Claim("test error ends lower", "better"),
        ),
        caveats=(
            "Each run picks its step size from the paper's grid, by convergence on the training "
            "data. The paper does not give its picks.",
        ),
    ),
}


def _tuned(recipe: str, learning_rates: tuple[float, ...]) -> Plan:
    arms = BASELINE, "evolutional", "evolutional-odds"
    return Plan(recipe, replace(RECIPES[recipe], validation=0.1), arms[1], arms, learning_rates)


TUNED = {
    "mnist": _tuned("mnist", (0.001, 0.003, 0.01, 0.03)),
    "svhn": _tuned("svhn", (0.001, 0.003, 0.01, 0.03, 0.1)),
    "cifar10": _tuned("cifar10", (0.001, 0.003, 0.01, 0.03, 0.1)),
    "cifar100": _tuned("cifar100", (0.001, 0.005, 0.01, 0.02, 0.04)),
    "batchnorm": _tuned("batchnorm", (0.001, 0.003, 0.01, 0.03, 0.1)),
    "linear": Plan(
        "linear",
        LinearSettings(validation=0.2),
        "data-dependent",
        (BASELINE, "data-dependent", "data-dependent-odds"),
        linear.LEARNING_RATES,
    ),
}

_QUICK_NETWORK = {"steps": 400, "evaluations": 4, "initializer": "he", "learning_rates": 0.01}
_QUICK: dict[str, dict[str, Any]] = {
    "mnist": {"steps": 800, "evaluations": 8, "learning_rates": 0.003},
    "cifar100": _QUICK_NETWORK | {"steps": 780, "evaluations": 6, "learning_rates": 0.005},
    "linear": {"epochs": 1, "learning_rates": (0.1, 1.0, 10.0)},
}


def find_recipe(name: str) -> Settings:
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[name]


def find_study(name: str, *, quick: bool = False, tuned: bool = False) -> Plan:
    """The named study, or its quick form: the main arms, one seed and few steps."""
    if name not in PUBLISHED:
        raise InputError(f"There is no study {name!r}. Choose from: {', '.join(PUBLISHED)}.")
    plan = TUNED[name] if tuned else PUBLISHED[name]
    if not quick:
        return plan
    changes = dict(_QUICK.get(name, _QUICK_NETWORK))
    if not tuned:
        del changes["learning_rates"]
    small = replace(plan, arms=plan.main_arms, seeds=(0,), repeat_ties=False, extend_grid=False)
    return replace(small, quick=True).changed(changes)


def short_name(identity: Identity) -> str:
    """The study's name on the command line."""
    return identity.settings["study"].removesuffix(AS_PUBLISHED)


def is_as_published(identity: Identity) -> bool:
    return identity.settings["study"].endswith(AS_PUBLISHED)


def changes_from_the_full_study(identity: Identity, design: Design) -> str:
    """The settings that are not the study's usual ones. The text is empty if there are none."""
    plan = (PUBLISHED if is_as_published(identity) else TUNED).get(short_name(identity))
    if plan is None:
        return ""
    shared = [
        f"{name} = {value}"
        for name, value in identity.settings.items()
        if vars(plan.settings).get(name, value) not in (value, "auto") and name != "parallel"
    ]
    own = [
        f"the schedule of {arm}"
        for arm in design.arms
        if not plan.variant(arm).settings.items() <= design.arm_settings.get(arm, {}).items()
    ]
    return ", ".join(shared or own)
