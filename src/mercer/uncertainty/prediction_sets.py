"""Sets of classes that hold the true one at a chosen rate (Sadinle, Lei and Wasserman, 2019)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

from mercer.runtime.arrays import Floats, Indices
from mercer.uncertainty.conformal import (
    check_coverage,
    conformal_quantile,
    quantile_table,
    weightings,
)

_MAX_SUMMARY_SIZE, _MIN_CLASS_SIZE = 4000, 100


def nonconformity_scores(estimator: Any, class_scores: Floats) -> Floats:
    """Return minus the log softmax of the class scores, of shape (n_rows, n_classes).

    Of logits, that is minus the log probability. A class absent from training gets infinity.
    """
    return -log_softmax(np.where(estimator.link_.is_present, class_scores, -np.inf), axis=1)


@dataclass(frozen=True)
class PredictionSets:
    """Conformal sets: a class is in one unless its nonconformity exceeds a held-out quantile."""

    nonconformity: Floats
    """Of each held-out row's own class, ascending."""
    weights: Floats
    """Their ``weightings``, of shape (1 or 2, n_rows)."""
    codes: Indices
    """Those classes."""

    @classmethod
    def fit(cls, nonconformity: Floats, codes: Indices, weights: Floats) -> "PredictionSets":
        """Calibrate on held-out rows. ``nonconformity`` has shape (n_rows, n_classes)."""
        own = nonconformity[np.arange(len(codes)), codes]
        order = np.argsort(own, kind="stable")
        return cls(own[order], weightings(weights[order]), codes[order].astype(np.int64))

    def without_rows(self) -> "PredictionSets":
        """Return sets of bounded size, from a table of each class's quantiles."""
        codes = np.unique(self.codes)
        size = max(_MAX_SUMMARY_SIZE // len(codes), _MIN_CLASS_SIZE)
        own = (self.codes == code for code in codes)
        tables = [quantile_table(self.nonconformity[k], self.weights[:, k], size) for k in own]
        values, weights = (np.hstack(parts) for parts in zip(*tables, strict=True))
        codes = codes.repeat([len(each) for each, _ in tables])
        order = np.argsort(values, kind="stable")
        return PredictionSets(values[order], np.take(weights, order, axis=1), codes[order])

    def limits(self, coverage: float, n_classes: int, by_class: bool) -> Floats:
        """Return each class's largest nonconformity. By class, too few rows mean no limit."""
        if not by_class:
            check_coverage(len(self.codes), coverage)
        own = [self.codes == code for code in range(n_classes)] if by_class else [slice(None)]
        limits = [
            conformal_quantile(self.nonconformity[k], self.weights[:, k], coverage) for k in own
        ]
        return np.full(n_classes, limits)
