"""What all fitted models share: a score is a weighted sum of features, plus a constant."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer.runtime.arrays import OVERFLOW, Floats, Rows, spans, with_width
from mercer.runtime.resources import Resources

_LARGEST_BATCH_BYTES = 2**27


def row_batches(
    n_rows: int, row_bytes: float, resources: Resources, share: float
) -> Iterator[slice]:
    """Cut the rows into batches whose working memory is within a share of what is free."""
    room = resources.grant(min(n_rows * row_bytes, _LARGEST_BATCH_BYTES), share)
    return spans(n_rows, round(room / row_bytes))


class WithCaches:
    """Leaves private attributes out of a pickle or a copy. They are computed again when needed."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True)
class Model(WithCaches, ABC):
    """A fitted model: coefficients, and intercepts of shape (n_scores,)."""

    coef: Floats
    intercept: Floats

    def __post_init__(self) -> None:
        if not (np.isfinite(self.coef).all() and np.isfinite(self.intercept).all()):
            raise ValueError(OVERFLOW)

    @property
    @abstractmethod
    def width(self) -> int:
        """How many columns it takes."""

    def matched(self, X: Rows) -> tuple["Model", Rows]:
        """Return the model and X at one width, as in LIBSVM, where an absent column is 0."""
        return self, with_width(X, self.width)

    def embedding(self, X: Rows) -> Rows | None:
        """Return the rows in the space in which the model measures distances, if it has one."""
        return X

    def column_variances(self, X: Floats) -> Floats:
        """Return how much of the embedding's variance is due to each column, of shape (width,)."""
        return X.var(axis=0)

    def linear_weights(self) -> Floats | None:
        """Return the weights of the linear model with the same coefficients, if there is one."""
        return self.coef

    @abstractmethod
    def _sums(self, X: Rows, resources: Resources) -> Floats:
        """Return the scores without their intercepts, of shape (n_scores, n_rows)."""

    @abstractmethod
    def _working_width(self, X: Rows) -> float:
        """Return how many numbers of each row of X ``_sums`` may copy."""

    def predict(
        self, X: Rows, resources: Resources, finish: Callable[[Floats], Floats] = np.asarray
    ) -> Floats:
        """Return ``finish`` of the scores, which have shape (n_rows, n_scores), in batches."""
        n_rows = X.shape[0]
        outputs = []
        row_bytes = 32 * (self._working_width(X) + 3 * len(self.intercept))
        for part in row_batches(n_rows, row_bytes, resources, 0.5):
            with resources.borrowed():
                sums = self._sums(X if part.stop - part.start == n_rows else X[part], resources)
            if not math.isfinite(sums.sum()):
                raise ValueError(OVERFLOW)
            sums += self.intercept[:, None]
            outputs.append(finish(sums.T))
        return np.ascontiguousarray(outputs[0]) if len(outputs) == 1 else np.concatenate(outputs)
