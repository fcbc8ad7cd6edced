"""The smooth losses, as Newton's method sees them: row by row, and multiplied by the weights."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import entr

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.moments import weighted_means
from mercer.solvers.primal.row_blocks import Block
from mercer.solvers.target_scale import TargetScale

if TYPE_CHECKING:
    from mercer.solvers.piecewise_losses import PiecewiseLoss


class Loss(ABC):
    """A convex function of each row's scores. It holds no state of any solver."""

    is_coupled = False
    """Whether a row's scores interact. If not, each is a problem of its own."""
    is_quadratic = False
    """Whether the Hessian is the same everywhere."""
    is_logistic = False
    """Whether it is the loss whose conjugate is the binary entropy."""

    @property
    def has_kinks(self) -> bool:
        """Whether the slope can change so abruptly that Newton's method must smooth it."""
        return False

    @property
    def pieces(self) -> "PiecewiseLoss | None":
        """The description that the dual methods read, if the loss has one."""
        return None

    def scale_of(self, targets: Floats, weights: Floats) -> TargetScale:
        """Return where these targets lie, and how far apart."""
        return TargetScale(np.zeros(len(targets)))

    @abstractmethod
    def differentiate(self, block: Block, step: float) -> Floats:
        """Set beta and curvature at scores + step * change; return both derivatives along it."""

    @abstractmethod
    def totals(self, block: Block, scale: TargetScale) -> Floats:
        """Return three rows, with a column for each problem.

        They are the loss, the part of it that a gap is measured against, and beta's share of the
        duality gap.
        """

    def curve(self, block: Block, change: Floats, rows: Indices | slice) -> Floats:
        """Return the second derivative times a change in these rows' scores."""
        return block.curvature[:, rows] * change

    def best_constants(self, targets: Floats, weights: Floats) -> Floats:
        """Return the constant scores with the least loss."""
        return weighted_means(targets, weights)

    def cautious_curvature(self, block: Block, damping: float) -> Floats:
        """Return one score's curvature, raised where a long step would meet more than there is."""
        return block.curvature[0]

    def dual_value(self, targets: Floats, weights: Floats, beta: Floats) -> float:
        """Return the least of loss + beta . scores, which is the loss's part of the dual."""
        raise NotImplementedError(f"{self} cannot take a penalty with a kink.")

    def balanced(self, targets: Floats, weights: Floats, beta: Floats) -> Floats:
        """Return a beta nearby that sums to 0 over the rows, and has a finite ``dual_value``."""
        raise NotImplementedError(f"{self} cannot take a penalty with a kink.")

    def _along(self, block: Block) -> Floats:
        curved = self.curve(block, block.change, slice(None))
        return np.array([-np.vdot(block.beta, block.change), np.vdot(curved, block.change)])


def _smooth_totals(losses: Floats) -> Floats:
    """Beta is exactly the derivative, so it has no share in the gap."""
    return np.array([losses, losses, 0 * losses])


def with_equal_sides(beta: Floats) -> Floats:
    """Shrink the heavier of the positive and the negative entries until they cancel."""
    above = np.maximum(beta, 0)
    below = above - beta
    lighter = min(above.sum(), below.sum())
    if not lighter:
        return np.zeros_like(beta)
    return above * (lighter / above.sum()) - below * (lighter / below.sum())


@dataclass(frozen=True)
class SquaredLoss(Loss):
    """(score - y)^2 / 2."""

    is_quadratic = True

    def scale_of(self, targets: Floats, weights: Floats) -> TargetScale:
        return TargetScale.of_means(targets, weights)

    def differentiate(self, block: Block, step: float) -> Floats:
        errors = block.targets - block.scores
        if step:
            errors -= step * block.change
        block.beta = errors * block.weights
        block.curvature = block.weights[None]
        return np.zeros(2)

    def totals(self, block: Block, scale: TargetScale) -> Floats:
        return _smooth_totals(np.einsum("ij,ij->i", block.beta, block.targets - block.scores) / 2)

    def dual_value(self, targets: Floats, weights: Floats, beta: Floats) -> float:
        return float(np.vdot(beta, targets - beta / (2 * weights)))

    def balanced(self, targets: Floats, weights: Floats, beta: Floats) -> Floats:
        return beta - beta.sum(axis=1, keepdims=True) * (weights / weights.sum())


@dataclass(frozen=True)
class LogisticLoss(Loss):
    """log(1 + exp(-y score)), for y of -1 or +1."""

    is_logistic = True

    def differentiate(self, block: Block, step: float) -> Floats:
        margins = block.targets * (block.scores + step * block.change)
        chance_of_error = 1 / (1 + np.exp(margins))
        slopes = chance_of_error * block.weights
        block.beta = slopes * block.targets
        block.curvature = slopes * (1 - chance_of_error)
        return self._along(block)

    def totals(self, block: Block, scale: TargetScale) -> Floats:
        margins = block.targets * block.scores
        losses = np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)
        return _smooth_totals(losses @ block.weights)

    def best_constants(self, targets: Floats, weights: Floats) -> Floats:
        return 2 * np.arctanh(weighted_means(targets, weights).clip(-1 + 1e-15, 1 - 1e-15))

    def cautious_curvature(self, block: Block, damping: float) -> Floats:
        """A row that is far on the wrong side has a slope but no curvature."""
        return np.maximum(block.curvature[0], damping * np.abs(block.beta[0]))

    def dual_value(self, targets: Floats, weights: Floats, beta: Floats) -> float:
        errors = (np.abs(beta[0]) / weights).clip(1e-300, 1 - 1e-16)
        return -float((errors * np.log(errors) + (1 - errors) * np.log1p(-errors)) @ weights)

    def balanced(self, targets: Floats, weights: Floats, beta: Floats) -> Floats:
        return with_equal_sides(beta)


@dataclass(frozen=True)
class SoftmaxLoss(Loss):
    """log sum exp(scores) minus the true class's score. Targets are 1 for that class, else 0."""

    is_coupled = True

    def differentiate(self, block: Block, step: float) -> Floats:
        scores = block.scores + step * block.change
        chances = np.exp(scores - scores.max(axis=0))
        chances *= 1 / chances.sum(axis=0)
        block.probabilities = chances
        block.beta = (block.targets - chances) * block.weights
        block.curvature = chances * (1 - chances) * block.weights
        return self._along(block)

    def curve(self, block: Block, change: Floats, rows: Indices | slice) -> Floats:
        chances = block.probabilities[:, rows]
        return (change - np.einsum("ij,ij->j", chances, change)) * chances * block.weights[rows]

    def totals(self, block: Block, scale: TargetScale) -> Floats:
        scores = block.scores - block.scores.max(axis=0)
        losses = np.log(np.exp(scores).sum(axis=0)) - np.einsum("ij,ij->j", scores, block.targets)
        return _smooth_totals(losses[None] @ block.weights)

    def best_constants(self, targets: Floats, weights: Floats) -> Floats:
        logarithms = np.log(targets @ weights)
        return logarithms - logarithms.mean()

    def dual_value(self, targets: Floats, weights: Floats, beta: Floats) -> float:
        chances = np.maximum(targets - beta / weights, 0)
        return float(entr(chances).sum(axis=0) @ weights)

    def balanced(self, targets: Floats, weights: Floats, beta: Floats) -> Floats:
        """Mix each row's probabilities with a little of one distribution, the same for all."""
        totals = targets @ weights
        shortfalls = beta.sum(axis=1)
        expected = totals - shortfalls
        share = max(0.0, float(np.max(-shortfalls / expected)))
        mixed_in = (shortfalls + share * expected) / weights.sum()
        return (1 - share) * beta + (share * targets - mixed_in[:, None]) * weights
