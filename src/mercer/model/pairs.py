"""The order of the pairs of classes, which is LIBSVM's: (0, 1), (0, 2), ..., (1, 2), ..."""

from functools import lru_cache

import numpy as np

from mercer.runtime.arrays import Indices


@lru_cache(16)
def members_of_pairs(n_classes: int) -> tuple[Indices, Indices]:
    """Return the first and the second class of each pair."""
    first, second = np.triu_indices(n_classes, 1)
    return first, second


@lru_cache(16)
def pairs_by_class(n_classes: int) -> Indices:
    """Return the pair of each class with each other one, of shape (n_classes, n_classes - 1)."""
    table = np.zeros((n_classes, n_classes - 1), np.int64)
    first, second = members_of_pairs(n_classes)
    table[first, second - 1] = table[second, first] = np.arange(len(first))
    return table
