"""SGD written plainly, to check the compiled steps against."""

import numpy as np
from scipy import special


def plain_descent(X, y, eta, epochs, intercept=True, importance=None):
    """Return the last and the averaged iterate: a row for each score, with the intercept last."""
    importance = np.ones(len(y)) if importance is None else importance / importance.mean()
    logs = np.log(np.bincount(y, importance))
    w = np.zeros((1 if logs.size == 2 else logs.size, X.shape[1] + 1))
    w[:, -1] = intercept * (np.diff(logs) if logs.size == 2 else logs - logs.mean())
    square = intercept * (importance @ X**2).sum() / np.count_nonzero(X)
    iterates = []
    for x, label, weight in list(zip(X, y, importance, strict=True)) * epochs:
        iterates.append(w)
        scores = w @ np.append(x, 1)
        if logs.size == 2:
            residual = label - special.expit(scores)
        else:
            residual = np.eye(logs.size)[label] - special.softmax(scores)
        w = w + eta * weight * np.outer(residual, np.append(x, square))
    return w, np.mean(iterates, axis=0)
