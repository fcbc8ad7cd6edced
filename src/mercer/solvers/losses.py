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
        """Whether the derivative can change so abruptly that Newton's method must smooth it."""
        return False

    @property
    def pieces(self) -> "PiecewiseLoss | None":
        """The loss as a ``PiecewiseLoss``, which the dual methods need, if it is one."""
        return None

    def scale_of(self, targets: Floats, weights: Floats) -> TargetScale:
        """Return the location and scale of targets of shape (n_scores, n_rows)."""
        return TargetScale(np.zeros(len(targets)))

    @abstractmethod
    def differentiate(self, block: Block, step: float) -> Floats:
        """Set beta and curvature at scores + step * change; return both derivatives along it."""

    @abstractmethod
    def totals(self, block: Block, scale: TargetScale) -> Floats:
        """Return the block's sums, of shape (3, n_problems).

        They are the loss, the part of it that a gap is measured against, and beta's share of the
        duality gap.
        """

    def curve(self, block: Block, change: Floats, rows: Indices | slice) -> Floats:
        """Return the second derivative times a change in these rows' scores."""
        return block.curvature[:, rows] * change

    def best_constants(self, targets: Floats, weights: Floats) -> Floats:
        """Return the constant scores that minimise the loss, of shape (n_scores,)."""
        return weighted_means(targets, weights)

    def cautious_curvature(self, block: Block, damping: float) -> Floats:
        """Return one score's curvature, raised where a long step would meet more than there is."""
        return block.curvature[0]

    def dual_value(self, targets: Floats, weights: Floats, beta: Floats) -> float:
        """Return the minimum of loss + beta . scores, which is the loss's part of the dual."""
        raise NotImplementedError(f"{self} cannot take a penalty with a kink.")

    def balanced(self, targets: Floats, weights: Floats, beta: Floats) -> Floats:
        """Return a beta nearby that sums to 0 over the rows, and has a finite ``dual_value``."""
        return with_equal_sides(beta)

    def _along(self, block: Block) -> Floats:
        curved = self.curve(block, block.change, slice(None))
        return np.array([-np.vdot(block.beta, block.change), np.vdot(curved, block.change)])


def _smooth_totals(losses: Floats) -> Floats:
    """Return a smooth loss's ``totals``. Beta is exactly its derivative, so adds no gap."""
    return np.array([losses, losses, 0 * losses])


def with_equal_sides(beta: Floats) -> Floats:
    """Return beta with its positive or its negative entries scaled down, so that it sums to 0."""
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
        return TargetScale.from_means(targets, weights)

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
        error_probability = 1 / (1 + np.exp(margins))
        gradient_sizes = error_probability * block.weights
        block.beta = gradient_sizes * block.targets
        block.curvature = gradient_sizes * (1 - error_probability)
        return self._along(block)

    def totals(self, block: Block, scale: TargetScale) -> Floats:
        margins = block.targets * block.scores
        losses = np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)
        return _smooth_totals(losses @ block.weights)

    def best_constants(self, targets: Floats, weights: Floats) -> Floats:
        return 2 * np.arctanh(weighted_means(targets, weights).clip(-1 + 1e-15, 1 - 1e-15))

    def cautious_curvature(self, block: Block, damping: float) -> Floats:
        """Return at least ``damping`` times the gradient: a badly wrong row has no curvature."""
        return np.maximum(block.curvature[0], damping * np.abs(block.beta[0]))

    def dual_value(self, targets: Floats, weights: Floats, beta: Floats) -> float:
        errors = (np.abs(beta[0]) / weights).clip(1e-300, 1 - 1e-16)
        return -float((errors * np.log(errors) + (1 - errors) * np.log1p(-errors)) @ weights)


@dataclass(frozen=True)
class SoftmaxLoss(Loss):
    """log sum exp(scores) minus the true class's score. Targets are 1 for that class, else 0."""

    is_coupled = True

    def differentiate(self, block: Block, step: float) -> Floats:
        scores = block.scores + step * block.change
        probabilities = np.exp(scores - scores.max(axis=0))
        probabilities *= 1 / probabilities.sum(axis=0)
        block.probabilities = probabilities
        block.beta = (block.targets - probabilities) * block.weights
        block.curvature = probabilities * (1 - probabilities) * block.weights
        return self._along(block)

    def curve(self, block: Block, change: Floats, rows: Indices | slice) -> Floats:
        probabilities = block.probabilities[:, rows]
        return (
            (change - np.einsum("ij,ij->j", probabilities, change))
            * probabilities
            * block.weights[rows]
        )

    def totals(self, block: Block, scale: TargetScale) -> Floats:
        scores = block.scores - block.scores.max(axis=0)
        losses = np.log(np.exp(scores).sum(axis=0)) - np.einsum("ij,ij->j", scores, block.targets)
        return _smooth_totals(losses[None] @ block.weights)

    def best_constants(self, targets: Floats, weights: Floats) -> Floats:
        logarithms = np.log(targets @ weights)
        return logarithms - logarithms.mean()

    def dual_value(self, targets: Floats, weights: Floats, beta: Floats) -> float:
        probabilities = np.maximum(targets - beta / weights, 0)
        return float(entr(probabilities).sum(axis=0) @ weights)

    def balanced(self, targets: Floats, weights: Floats, beta: Floats) -> Floats:
        """Mix each row's probabilities with a little of one distribution, the same for all."""
        totals = targets @ weights
        shortfalls = beta.sum(axis=1)
        expected = totals - shortfalls
        share = max(0.0, float(np.max(-shortfalls / expected)))
        mixed_in = (shortfalls + share * expected) / weights.sum()
        return (1 - share) * beta + (share * targets - mixed_in[:, None]) * weights
