"""How often intervals over fresh splits cover the truth. It chose the rule that studies use.

Two ridge classifiers, with the penalties that standard and data-dependent dropout imply, learn
from Gaussian features of uneven size. The truth is the difference of their expected errors on the
whole population, which has a closed form for given weights.
"""

import argparse
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from experiments.recording import record

_SCALES = np.geomspace(3, 0.2, 12)
_CENTRE = 0.45 * _SCALES / np.sqrt(np.arange(1, 13))  # of one class; the other's is its negative
_PENALTIES = np.stack([_SCALES**2, 3 * _SCALES.mean() * _SCALES])
_TRUTH_SAMPLES = 4000


class Case(NamedTuple):
    """`seed_noise` is the relative size of what a seed adds to the weights."""

    rows: int
    training_rows: int
    test_rows: int
    seeds: int
    seed_noise: float

    @property
    def validation_rows(self) -> int:
        return min(self.rows // 5, self.test_rows)

    @property
    def test_share(self) -> float:
        return self.test_rows / (self.rows - self.validation_rows)


# The rows in all, for training and for the test. The last two leave most rows unused.
_SIZES = [
    (150, 105, 45),
    (600, 420, 180),
    (600, 540, 60),
    (1800, 260, 770),
    (10_000, 7000, 3000),
    (10_000, 1000, 4000),
    (70_000, 1000, 4000),
]
CASES = [Case(*size, *rest) for size in _SIZES for rest in itertools.product((5, 10), (0.02, 0.2))]


def _t(case: Case) -> float:
    return special.stdtrit(case.seeds - 1, 0.975)


def _odds(case: Case) -> float:
    return case.test_share / (1 - case.test_share)


# Each gives the interval's half width over the standard deviation between seeds.
RULES: dict[str, Callable[[Case], float]] = {
    "plain t": lambda c: _t(c) * np.sqrt(1 / c.seeds),
    "Nadeau and Bengio": lambda c: _t(c) * np.sqrt(1 / c.seeds + c.test_rows / c.training_rows),
    "odds": lambda c: _t(c) * np.sqrt(1 / c.seeds + _odds(c)),
    "half the odds": lambda c: _t(c) * np.sqrt(1 / c.seeds + _odds(c) / 2),
    "share": lambda c: _t(c) * np.sqrt(1 / c.seeds + c.test_share),
}


def _examples(random: np.random.Generator, count: int) -> np.ndarray:
    """Features times their label, so that a positive score is a right answer."""
    return _CENTRE + _SCALES * random.standard_normal((count, len(_SCALES)))


def _weights(random: np.random.Generator, x: np.ndarray, seed_noise: float) -> np.ndarray:
    moments, mean = x.T @ x / len(x), x.mean(0)
    fitted = np.stack([np.linalg.solve(moments + np.diag(each), mean) for each in _PENALTIES])
    return fitted * (1 + seed_noise * random.standard_normal(fitted.shape))


def _true_difference(random: np.random.Generator, case: Case) -> float:
    def difference() -> float:
        weights = _weights(random, _examples(random, case.training_rows), case.seed_noise)
        errors = special.ndtr(-(weights @ _CENTRE) / np.linalg.norm(weights * _SCALES, axis=1))
        return errors[0] - errors[1]

    samples = _TRUTH_SAMPLES * 1000 // max(case.training_rows, 1000)
    return float(np.mean([difference() for _ in range(samples)]))


def _study(random: np.random.Generator, case: Case) -> list[float]:
    """Each seed's difference. The validation rows are trained on, but never tested on."""
    x, differences = _examples(random, case.rows), []
    for _ in range(case.seeds):
        tested = random.choice(case.rows - case.validation_rows, case.test_rows, replace=False)
        trained = random.choice(np.delete(np.arange(case.rows), tested), case.training_rows, False)
        errors = (x[tested] @ _weights(random, x[trained], case.seed_noise).T <= 0).mean(0)
        differences.append(errors[0] - errors[1])
    return differences


def simulate(case: Case, studies: int) -> tuple[float, np.ndarray]:
    """Return the truth, and a row of the seeds' differences for each study."""
    random = np.random.default_rng(0)
    return _true_difference(random, case), np.array([_study(random, case) for _ in range(studies)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000, help="for each case")
    studies, rows = parser.parse_args().studies, list[dict[str, Any]]()
    for case in CASES:
        truth, differences = simulate(case, studies)
        misses, spreads = abs(differences.mean(1) - truth), differences.std(1, ddof=1)
        covered = {name: np.mean(misses <= rule(case) * spreads) for name, rule in RULES.items()}
        rows.append(case._asdict() | {"coverage": covered})
        print(tuple(case), *(f"{share:.1%}" for share in covered.values()), flush=True)
    ranges = {
        name: [ends(row["coverage"][name] for row in rows) for ends in (min, max)] for name in RULES
    }
    print(*(f"{name}: {low:.1%} to {high:.1%}" for name, (low, high) in ranges.items()), sep="\n")
    record("coverage", {"studies": studies, "ranges": ranges, "cases": rows})


if __name__ == "__main__":
    main()
