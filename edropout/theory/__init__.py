"""The paper's results as pure functions, which `jit`, `grad` and `vmap` accept; and `diagnose`.

`probs` has one entry for each feature and need not sum to 1, `k` is the number of draws, and
`moments` holds `s_i^2 = E[x_i^2]`. The minimisers of Proposition 3 and Equation 3 are
`edropout.optimal_probabilities`.
"""

from edropout.theory._convergence import regret_bound, risk_bound, step_size
from edropout.theory._diagnosis import Diagnosis, diagnose
from edropout.theory._masked_input import expected_squared_norm, mask_covariance
from edropout.theory._noise import equivalent_rate, evenness, noise
from edropout.theory._regularizer import (
    monte_carlo_regularizer,
    regularizer,
    regularizer_bound,
    tight_regularizer_bound,
)

__all__ = [
    "Diagnosis",
    "diagnose",
    "equivalent_rate",
    "evenness",
    "expected_squared_norm",
    "mask_covariance",
    "monte_carlo_regularizer",
    "noise",
    "regret_bound",
    "regularizer",
    "regularizer_bound",
    "risk_bound",
    "step_size",
    "tight_regularizer_bound",
]
