"""How nearly the paper's two curves on each sparse set are one curve, stretched in time.

It needs no data. A tenth of the step size stretches a curve about tenfold.
"""

import numpy as np

from edropout.paper import papers_curves
from experiments.recording import record

_STRETCHES = np.arange(10, 301) / 10


def measure(name: str) -> dict[str, float]:
    """The mean gap in test error over the last nine tenths of the steps, at the best stretch."""
    curves = papers_curves(name, sparse=True)
    slow, fast = curves["standard"]["test"], curves["data-dependent"]["test"]
    steps = np.linspace(0.1, 1, 1000) * slow.steps[-1]
    gaps = [abs(slow.at(steps) - fast.at(steps / stretch)).mean() for stretch in _STRETCHES]
    return {"stretch": _STRETCHES[np.argmin(gaps)], "gap": min(gaps), "unstretched_gap": gaps[0]}


if __name__ == "__main__":
    sets = {name: measure(name) for name in ("real-sim", "news20", "rcv1")}
    for name, found in sets.items():
        print(name, ", ".join(f"{what} {value:.1f}" for what, value in found.items()))
    record("stretch", {"sets": sets})
