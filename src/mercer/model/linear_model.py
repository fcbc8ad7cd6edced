"""A fitted linear model."""

from dataclasses import dataclass

import numpy as np

from mercer.model.model import Model
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.resources import Resources


@dataclass(frozen=True)
class LinearModel(Model):
    """score[t](x) = coef[t] . x + intercept[t]."""

    @property
    def width(self) -> int:
        return self.coef.shape[1]

    def _working_width(self, X: Rows) -> float:
        return 0 if X.dtype == np.float64 else X.size / X.shape[0]

    def _sums(self, X: Rows, resources: Resources) -> Floats:
        return linear_sums(self.coef, X)


def linear_sums(coef: Floats, X: Rows) -> Floats:
    """Return ``coef @ X.T``, of shape (n_scores, n_rows)."""
    return (X @ coef[0])[None] if len(coef) == 1 else (X @ coef.T).T
