"""Penalties with a kink at zero, which set some weights to exactly that."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined


@dataclass(frozen=True)
class ElasticNet:
    """l1 |w|_1 + l2 |w|^2 / 2. If ``is_positive``, no weight may be under 0."""

    l1: float
    l2: float
    is_positive: bool = False

    @classmethod
    def from_ratio(cls, l1_ratio: float) -> Self:
        """Return scikit-learn's mixture."""
        return cls(float(l1_ratio), 1.0 - l1_ratio)


@dataclass(frozen=True)
class Penalties:
    """Each variable's penalty: l2 x^2 / 2, plus |x| times ``above`` if x > 0, or else ``below``.

    Each array has shape (n_variables,). An infinite entry forbids that side.
    """

    l2: Floats
    above: Floats
    below: Floats

    @classmethod
    def from_elastic_net(
        cls, net: ElasticNet, n_scores: int, width: int, intercept_penalty: float | None
    ) -> Self:
        """Return the penalties of each score's weights and then its intercept, in one run."""
        numbers = np.empty((3, n_scores, width + 1))
        numbers[0] = net.l2
        numbers[1] = net.l1
        numbers[2] = math.inf if net.is_positive else net.l1
        numbers[0, :, -1] *= intercept_penalty or 0.0
        is_held = intercept_penalty is None
        numbers[1:, :, -1] = math.inf if is_held else net.l1 * math.sqrt(intercept_penalty or 0.0)
        return cls(*numbers.reshape(3, -1))

    def __getitem__(self, variables: Indices) -> "Penalties":
        return Penalties(self.l2[variables], self.above[variables], self.below[variables])

    @property
    def is_smooth(self) -> Floats:
        """Which variables have no kink."""
        return (self.above == 0) & (self.below == 0)

    def linear_gradient(self, x: Floats) -> Floats:
        """Return the gradient of the linear part, on the side that each x is; 0 at the kink."""
        return _linear_gradient(x, self.above, self.below)

    def value(self, x: Floats) -> float:
        """Return the total penalty."""
        return float((self.linear_gradient(x) + self.l2 * x / 2) @ x)

    def violations(self, x: Floats, gradient: Floats) -> Floats:
        """Return the size of each least subgradient, given the gradient of all that is smooth."""
        at_kink = _soft_thresholds(-gradient, self.above, self.below)
        return np.abs(np.where(x == 0, at_kink, gradient + self.linear_gradient(x)))

    def conjugate(self, point: Floats) -> float:
        """Return the conjugate at a point that is within the kink wherever l2 is 0."""
        excess = _soft_thresholds(point, self.above, self.below)
        return float(np.sum(excess**2 / (2 * self.l2), where=self.l2 > 0))

    def max_feasible_scale(self, point: Floats) -> float:
        """Return the largest factor, up to 1, that brings the point within the kinks."""
        limits = np.where(point > 0, self.above, self.below)
        return float(np.min(limits / np.abs(point), where=limits > 0, initial=1.0))


@inlined
def _linear_derivative(x: float, above: float, below: float) -> float:
    if x > 0:
        return above
    return -below if x < 0 else 0.0


@compiled
def _linear_gradient(x: Floats, above: Floats, below: Floats) -> Floats:
    gradient = np.empty(len(x))
    for k in range(len(x)):
        gradient[k] = _linear_derivative(x[k], above[k], below[k])
    return gradient


@inlined
def _soft_threshold(value: float, above: float, below: float) -> float:
    """Return how far the value is outside [-below, above], with its sign."""
    return value - min(max(value, -below), above)


@compiled
def _soft_thresholds(values: Floats, above: Floats, below: Floats) -> Floats:
    excesses = np.empty(len(values))
    for k in range(len(values)):
        excesses[k] = _soft_threshold(values[k], above[k], below[k])
    return excesses


@inlined
def coordinate_minimiser(
    x: float, gradient: float, curvature: float, above: float, below: float
) -> float:
    """Return the minimiser along one variable, given the derivatives of the smooth part at x."""
    side = _soft_threshold(curvature * x - gradient, above, below)
    return x - (gradient + _linear_derivative(side, above, below)) / curvature if side else 0.0
