"""The two properties of fixed features that the method leans on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edropout.theory._noise import evenness


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` finds.

    Attributes:
        evenness: `theory.evenness` of the features' second moments.
        link: from -1 to 1, how far the large features are the informative ones. It is the
            correlation, over features, of the logarithms of their size and of the share of their
            variance that the class explains.
    """

    evenness: float
    link: float


def diagnose(features: Any, labels: Any) -> Diagnosis:
    """Measure a classifier's inputs, dense or sparse, before any training. It cannot be traced.

    The method trusts large features, so it needs an evenness below 1 and a positive link. They do
    not tell whether it will win: a rule on them did no better than chance on new tasks. Use
    `edropout.study.compare` for that.

    Examples:
        >>> import edropout
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.decomposition import PCA
        >>> x, labels = load_iris(return_X_y=True)
        >>> found = edropout.theory.diagnose(PCA().fit_transform(x), labels)
        >>> round(found.evenness, 1), found.link > 0.5
        (0.5, True)
    """
    from scipy import sparse

    x = sparse.csr_array(features) if sparse.issparse(features) else np.asarray(features)
    labels = np.asarray(labels)
    if x.ndim < 2 or 0 in x.shape or labels.shape != x.shape[:1] or x.dtype.kind not in "biufV":
        raise ValueError(
            "diagnose needs numbers with a row for each example, and a label for each row, not "
            f"features of shape {x.shape} ({x.dtype}) and labels of shape {labels.shape}."
        )
    names, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if not 2 <= len(names) <= len(labels) / 2:
        raise ValueError(
            f"diagnose needs two or more classes with several examples each, but {len(labels)} "
            f"labels take {len(names)} values. Sort real targets into a few bins first."
        )
    x = x.reshape((len(labels), -1)).astype(float)
    if not np.isfinite(largest := abs(x).max()):
        raise ValueError("The features hold NaN or infinity. Fill or drop those rows.")
    x = x / (largest or 1)
    members = sparse.csr_array((np.ones(len(labels)), (classes, np.arange(len(labels)))))
    sums = members @ x
    moments, mean = (x**2).mean(0), x.mean(0)
    variance = moments - mean**2
    between = (sums**2).T @ (1 / counts) / len(labels) - mean**2
    varies = variance > 1e-12 * moments
    # Below what chance explains, the logarithm of a share is only noise.
    shares = np.maximum(between[varies] / variance[varies], 0.1 * (len(names) - 1) / len(labels))
    link = _correlation(np.log(moments[varies]), np.log(shares))
    return Diagnosis(float(evenness(moments)), link)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Zero if either is constant, as the sizes of standardised features are."""
    if len(first) < 2 or min(np.ptp(first), np.ptp(second)) < 1e-4:
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])
