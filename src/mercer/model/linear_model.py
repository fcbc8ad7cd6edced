"""A fitted linear model."""

from dataclasses import dataclass

import numpy as np

from mercer.model.model import Model
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.resources import Resources


@dataclass(frozen=True)
class LinearModel(Model):
    """score[t](x) = coef[t] . x + intercept[t]."""

    def _working_width(self, X: Rows) -> float:
        return 0 if X.dtype == np.float64 else X.size / X.shape[0]

    def _sums(self, X: Rows, resources: Resources) -> Floats:
        return (X @ self.coef.T).T
