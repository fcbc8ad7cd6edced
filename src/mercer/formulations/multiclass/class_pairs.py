"""One-vs-one: which pairs of classes there are, and which side of each is positive."""

from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from mercer.runtime.arrays import Floats


class ClassPair(NamedTuple):
    """Two classes, by their codes. The pair's score is positive for the first."""

    first: int
    second: int

    def contains(self, codes: Any) -> Any:
        """Return a mask of the rows of either class."""
        return (codes == self.first) | (codes == self.second)

    def signs(self, codes: Any) -> Any:
        """Return the target of each of the pair's rows."""
        return np.where(codes == self.first, 1.0, -1.0)

    def uncontested_score(self, is_present: Floats) -> float | None:
        """Return the constant score of a pair that lacks a class, or None if it has both."""
        if is_present[self.first] and is_present[self.second]:
            return None
        return float(is_present[self.first]) - float(is_present[self.second])


@lru_cache(1)  # A search asks in every fit, and many classes have very many pairs.
def ascending_pairs(n_classes: int) -> tuple[ClassPair, ...]:
    """Return the pairs in LIBSVM's order, each with its earlier class first."""
    return tuple(ClassPair(*pair) for pair in combinations(range(n_classes), 2))


def class_pairs(n_classes: int) -> tuple[ClassPair, ...]:
    """Return the pairs in LIBSVM's order. Of only two classes, the later is positive."""
    return (ClassPair(1, 0),) if n_classes == 2 else ascending_pairs(n_classes)
