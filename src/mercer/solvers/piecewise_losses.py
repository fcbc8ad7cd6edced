"""The losses that are linear or quadratic piece by piece, each described by its conjugate.

    loss(e) = the maximum over lower <= b <= upper of  b e - epsilon |b| - quadratic b^2 / 2

where e = y - score. So the loss is 0 for errors within epsilon, then grows as a parabola, and then
as a line with the slope ``upper`` or ``lower``. The same four numbers pose the dual, in which b
times a row's weight (which includes C) is its coefficient, beta.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.moments import weighted_means
from mercer.solvers.box.problem import BoxProblem
from mercer.solvers.losses import Loss
from mercer.solvers.primal.row_blocks import Block
from mercer.solvers.target_scale import TargetScale


@dataclass(frozen=True)
class PiecewiseLoss(Loss):
    """A loss of the form above, given by its four numbers."""

    lower: float
    upper: float
    epsilon: float = 0.0
    quadratic: float = 0.0
    is_margin: bool = False
    """Whether y is a label of -1 or +1, and e is 1 - y score."""

    def __post_init__(self) -> None:
        is_bounded = math.isfinite(self.upper - self.lower)
        is_ordered = self.lower <= 0 <= self.upper and self.lower < self.upper
        has_maximum = self.quadratic > 0 or (self.quadratic == 0 and is_bounded)
        if not (is_ordered and has_maximum and self.epsilon >= 0):
            raise ValueError(
                f"{self} needs bounds on either side of 0, epsilon >= 0 and quadratic >= 0, "
                "and a quadratic part if a bound is infinite."
            )

    @property
    def pieces(self) -> Self:
        return self

    @property
    def has_kinks(self) -> bool:
        # A parabola between two lines is as good as a kink if the errors dwarf it.
        return self._steepest > 0

    @cached_property
    def _steepest(self) -> float:
        """The slope of the steeper linear piece, or 0 if there is none."""
        return max(slope if slope < math.inf else 0.0 for slope in (-self.lower, self.upper))

    def scale_of(self, targets: Floats, weights: Floats) -> TargetScale:
        if self.is_margin:  # With one class, its label is the optimum.
            return TargetScale(np.trunc(weighted_means(targets, weights)))
        return TargetScale.from_target(targets[0], weights, self.epsilon)

    def bounds(self, target: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return the lower and the upper bounds on beta, each of shape (n_rows,)."""
        lower = self.lower * weights
        upper = self.upper * weights
        if self.is_margin:
            return np.where(target > 0, lower, -upper), np.where(target > 0, upper, -lower)
        return lower, upper

    def dual(self, target: Floats, weights: Floats) -> BoxProblem:
        """Return the dual of |w|^2 / 2 + sum weights * loss, for K + diag(quadratic / weights)."""
        lower, upper = self.bounds(target, weights)
        if self.quadratic:
            # SMO needs finite bounds. At these, one row's term exceeds the objective at w = 0.
            limits = np.sqrt(weights * (weights @ target**2)) / self.quadratic
            lower = np.maximum(lower, -limits)
            upper = np.minimum(upper, limits)
        return BoxProblem(target, lower, upper, float(self.epsilon))

    @cached_property
    def numbers(self) -> tuple[float, float, float, float, bool]:
        """The fields, with the types that compiled code takes."""
        return (
            float(self.lower),
            float(self.upper),
            float(self.epsilon),
            float(self.quadratic),
            bool(self.is_margin),
        )

    def differentiate(self, block: Block, step: float) -> Floats:
        """Differentiate with the kinks smoothed over the block's ``width``, about its ``centre``.

        That is the Moreau envelope. Smoothing about the optimal beta leaves the optimum where it
        was, which is the augmented Lagrangian method.
        """
        block.beta = np.empty_like(block.scores)
        block.curvature = np.empty_like(block.scores)
        smoothing = block.width / self._steepest if self.has_kinks else 0.0
        derivatives = _differentiate(
            block.targets[0],
            block.weights,
            block.scores[0],
            block.change[0],
            block.centre[0],
            step,
            smoothing,
            *self.numbers,
            block.beta[0],
            block.curvature[0],
        )
        return np.array(derivatives)

    def totals(self, block: Block, scale: TargetScale) -> Floats:
        totals = _totals(
            block.targets[0],
            block.weights,
            block.scores[0],
            block.beta[0],
            scale.low,
            scale.high,
            *self.numbers,
        )
        return np.array(totals)

    def cautious_curvature(self, block: Block, damping: float) -> Floats:
        """Return the squared hinge's curvature, with a share for rows just beyond the margin."""
        if not damping:
            return block.curvature[0]
        distances = np.maximum(block.targets[0] * block.scores[0] - 1, 0)
        nearness = 1 / (1 + distances * (4 / damping))
        return block.weights / self.quadratic * np.where(nearness > 0.05, nearness**2, 0)

    def dual_value(self, targets: Floats, weights: Floats, beta: Floats) -> float:
        gains = np.vdot(beta, targets - self.quadratic * beta / (2 * weights))
        return float(gains - self.epsilon * np.abs(beta).sum())


HINGE = PiecewiseLoss(0.0, 1.0, is_margin=True)
"""max(0, 1 - y score)."""
SQUARED_HINGE = PiecewiseLoss(0.0, math.inf, quadratic=0.5, is_margin=True)
"""max(0, 1 - y score)^2."""


def tube(epsilon: float) -> PiecewiseLoss:
    """Return the epsilon-insensitive loss, max(0, |e| - epsilon)."""
    return PiecewiseLoss(-1.0, 1.0, epsilon)


def squared_tube(epsilon: float) -> PiecewiseLoss:
    """Return max(0, |e| - epsilon)^2."""
    return PiecewiseLoss(-math.inf, math.inf, epsilon, quadratic=0.5)


@inlined
def _slope_and_loss(
    error: float, lower: float, upper: float, epsilon: float, quadratic: float
) -> tuple[float, float]:
    """Return the size of the maximising b, and the maximum."""
    excess = max(abs(error) - epsilon, 0.0)
    size = upper if error > 0 else -lower
    if quadratic > 0:
        size = min(size, excess * (1 / quadratic))
        return size, size * (excess - quadratic / 2 * size)
    return (size if excess > 0 else 0.0), size * excess


@compiled
def _totals(
    targets: Floats,
    weights: Floats,
    scores: Floats,
    beta: Floats,
    low: float,
    high: float,
    lower: float,
    upper: float,
    epsilon: float,
    quadratic: float,
    is_margin: bool,
) -> tuple[float, float, float]:
    # The terms are stored, since a loop that adds them up is not vectorised.
    losses = np.empty(len(targets))
    gaps = np.empty(len(targets))
    for row in range(len(targets)):
        side = targets[row] if is_margin else 1.0
        error = side * (targets[row] - scores[row])
        size, loss = _slope_and_loss(error, lower, upper, epsilon, quadratic)
        losses[row] = weights[row] * loss
        # The Fenchel-Young gap, as differences: exactly 0 at a bound, however large the error.
        best = math.copysign(weights[row] * size, error)
        own = side * beta[row]
        if quadratic > 0:
            error -= quadratic * (best + own) / (2 * weights[row])
        gaps[row] = (best - own) * error - epsilon * (abs(best) - abs(own))
    total = gap = 0.0
    for row in range(len(targets)):
        total += losses[row]
        gap += gaps[row]
    if high - low == math.inf:
        return total, total, gap
    winsorised = 0.0
    for row in range(len(targets)):
        if not low <= targets[row] <= high:
            error = min(max(targets[row], low), high) - scores[row]
            _, loss = _slope_and_loss(error, lower, upper, epsilon, quadratic)
            losses[row] = min(losses[row], weights[row] * loss)
        winsorised += losses[row]
    return total, winsorised, gap


@compiled
def _differentiate(
    targets: Floats,
    weights: Floats,
    scores: Floats,
    change: Floats,
    centre: Floats,
    step: float,
    smoothing: float,
    lower: float,
    upper: float,
    epsilon: float,
    quadratic: float,
    is_margin: bool,
    beta: Floats,
    curvature: Floats,
) -> tuple[float, float]:
    unit_curvature = 1 / (quadratic + smoothing)
    centre_share = smoothing / (quadratic + smoothing)
    for row in range(len(targets)):
        row_curvature = unit_curvature * weights[row]
        error = targets[row] - scores[row] - step * change[row]
        unbounded = centre_share * centre[row] + row_curvature * error
        side = targets[row] * unbounded if is_margin else unbounded
        limit = weights[row] * (upper if side >= 0 else -lower)
        size = abs(unbounded) - row_curvature * epsilon
        beta[row] = math.copysign(min(max(size, 0.0), limit), unbounded)
        curvature[row] = row_curvature if (size >= 0) & (size <= limit) else 0.0
    first = second = 0.0
    for row in range(len(targets)):
        first -= beta[row] * change[row]
        second += curvature[row] * change[row] * change[row]
    return first, second
