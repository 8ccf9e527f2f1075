"""Choosing the rows to hold out. Stored runs depend on these choices, so none may change."""

import numpy as np

_SPARSE_TEST_SHARE = 0.2


def split_indices(count: int, share: float, size: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Split rows in two, after a shuffle that is the same on every call.

    Args:
        count: How many rows there are.
        share: The share to hold out. Unless it is 0, that is at least one row.
        size: Use only this many of the rows; 0 uses all.

    Returns:
        The numbers of the rows to keep, and of those to hold out.

    Examples:
        >>> from edropout.data import split_indices
        >>> split_indices(5, 0.4)
        (array([1, 3, 4]), array([2, 0]))
    """
    # RandomState's stream is frozen, so no NumPy release changes the split of a resumed run.
    order = np.random.RandomState(0).permutation(count)[: size or None]
    held_out = max(1, round(share * len(order))) if share else 0
    return order[held_out:], order[:held_out]


def every_fourth(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hold out every fourth row of each class. With no random numbers, no library can change it."""
    is_held_out = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        is_held_out[np.flatnonzero(labels == label)[3::4]] = True
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)


def random_fifth(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Shuffle, since files are often sorted by class, and keep a row of every class."""
    order = np.random.RandomState(seed).permutation(labels.size)
    first_of_class = np.unique(labels[order], return_index=True)[1]
    spare = np.delete(np.arange(order.size), first_of_class)
    held_out = spare[-max(1, round(_SPARSE_TEST_SHARE * order.size)) :]
    return np.delete(order, held_out), order[held_out]
