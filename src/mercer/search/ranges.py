"""Turns the ranges that an estimator declares into numbers, given the scale of the data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from mercer.estimators.common.search_space import SearchRange
from mercer.formulations.multiclass.one_vs_one import largest_feasible_nu
from mercer.kernel_learning.learnt_kernel import LearntKernel
from mercer.kernels import Kernel
from mercer.runtime.arrays import Floats, Rows
from mercer.tables.scaling import total_variance
from mercer.tables.wrapped import kernel_of


@dataclass(frozen=True)
class Axis:
    """One parameter to search. Its values are unit * 2^k, for whole k within the range."""

    range: SearchRange
    unit: float

    def value(self, exponent: int) -> float:
        """Return the parameter, to three digits so that it reads well."""
        return float(f"{self.unit * 2.0**exponent:.3g}")

    def allows(self, exponent: int) -> bool:
        """Say whether an exponent is within the range."""
        return self.range.lowest <= exponent <= self.range.highest


def _typical_distance(kernel: Kernel, X: Rows) -> float:
    if kernel.distance_power != 1:
        return total_variance(X)
    # These distances grow with the features, not their squares.
    sample = X[np.random.default_rng(0).permutation(X.shape[0])[:500]]
    return float(abs(sample[1:] - sample[:-1]).sum()) / sample.shape[0] or 1.0


def axes_for(model: Any, X: Rows, y: Any, weights: Floats) -> list[Axis]:
    """Return the axes to search for a model that is fitted to these rows."""
    kernel, kept = kernel_of(model), weights > 0
    X, y, weights = X[kept], y[kept], weights[kept]
    # A linear kernel's size, unlike the others', follows the data's.
    size = total_variance(X) if kernel.is_linear else 1.0
    spread = largest_nu = 1.0
    if is_regressor(model):
        spread = float(np.std(y, axis=0).mean()) or 1.0
    else:
        codes = np.unique(y, return_inverse=True)[1]
        largest_nu = largest_feasible_nu(np.bincount(codes, weights))
    units = {
        "gamma": 1 / _typical_distance(kernel, X),
        "cost": spread / size / weights.mean(),
        "squared_cost": 1 / size / weights.mean(),
        "penalty": size * weights.mean(),
        "target": spread,
        "nu": 0.9 * largest_nu,
    }
    return [Axis(each, units[each.unit]) for each in model.search_space().ranges]


def around_learnt(axis: Axis, learnt: LearntKernel) -> Axis:
    """Return the axis for a learnt kernel, which suits a penalty of 1 and knows the noise."""
    if axis.range.unit == "nu":
        return axis
    if axis.range.unit == "target":
        return Axis(replace(axis.range, lowest=-5, highest=1), learnt.noise_deviation)
    return Axis(replace(axis.range, first=(-2, 0, 2), is_path=False), 1.0)
