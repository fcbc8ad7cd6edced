"""Sets of classes that hold the true one at a chosen rate (Sadinle, Lei and Wasserman, 2019)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

from mercer.runtime.arrays import Floats, Indices
from mercer.uncertainty.conformal import check_coverage, conformal_quantile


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
    codes: Indices
    """Those classes."""

    @classmethod
    def fit(cls, nonconformity: Floats, codes: Indices, weights: Floats) -> "PredictionSets":
        """Calibrate on held-out rows. ``nonconformity`` has shape (n_rows, n_classes)."""
        own = nonconformity[np.arange(len(codes)), codes]
        order = np.argsort(own, kind="stable")
        return cls(own[order], weights[order], codes[order].astype(np.int64))

    def limits(self, coverage: float, n_classes: int, by_class: bool) -> Floats:
        """Return each class's largest nonconformity. By class, too few rows mean no limit."""
        if not by_class:
            check_coverage(self.weights, coverage)
        own = [self.codes == code for code in range(n_classes)] if by_class else [slice(None)]
        limits = [conformal_quantile(self.nonconformity[k], self.weights[k], coverage) for k in own]
        return np.full(n_classes, limits)
