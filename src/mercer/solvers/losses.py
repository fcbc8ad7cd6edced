"""The losses, as Newton's method sees them: row by row, and already multiplied by the weights."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled
from mercer.solvers.primal.row_blocks import Block


class Loss(ABC):
    """A convex function of each row's scores."""

    is_coupled = False
    """Whether a row's scores interact. If not, each is a problem of its own."""
    is_quadratic = False
    has_kinks = False
    unit = 1.0
    """The size of a typical score."""

    @abstractmethod
    def differentiate(self, block: Block, step: float) -> Floats:
        """Set beta and curvature at scores + step * change; return both derivatives along it."""

    @abstractmethod
    def totals(self, block: Block) -> Floats:
        """Return two rows: the loss of each problem, and beta's share of its duality gap."""

    def curve(self, block: Block, change: Floats, rows: Indices | slice) -> Floats:
        """Return the second derivative times a change in these rows' scores."""
        return block.curvature[:, rows] * change

    def _along(self, block: Block) -> Floats:
        curved = self.curve(block, block.change, slice(None))
        return np.array([-np.vdot(block.beta, block.change), np.vdot(curved, block.change)])


@dataclass
class SquaredLoss(Loss):
    """(score - y)^2 / 2."""

    is_quadratic = True

    def differentiate(self, block: Block, step: float) -> Floats:
        errors = block.targets - block.scores
        if step:
            errors -= step * block.change
        block.beta, block.curvature = errors * block.weights, block.weights[None]
        return np.zeros(2)

    def totals(self, block: Block) -> Floats:
        losses = np.einsum("ij,ij->i", block.beta, block.targets - block.scores) / 2
        return np.array([losses, 0 * losses])


class LogisticLoss(Loss):
    """log(1 + exp(-y score)), for y of -1 or +1."""

    def differentiate(self, block: Block, step: float) -> Floats:
        doubt = 1 / (1 + np.exp(block.targets * (block.scores + step * block.change)))
        pull = doubt * block.weights
        block.beta, block.curvature = pull * block.targets, pull * (1 - doubt)
        return self._along(block)

    def totals(self, block: Block) -> Floats:
        margins = block.targets * block.scores
        losses = np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)
        return np.array([losses @ block.weights, [0.0]])


class SoftmaxLoss(Loss):
    """log sum exp(scores) minus the true class's score. Targets are 1 for that class, else 0."""

    is_coupled = True

    def differentiate(self, block: Block, step: float) -> Floats:
        scores = block.scores + step * block.change
        chances = np.exp(scores - scores.max(axis=0))
        chances *= 1 / chances.sum(axis=0)
        # The chances are kept where a smoothed loss keeps its centre.
        block.centre, block.beta = chances, (block.targets - chances) * block.weights
        block.curvature = chances * (1 - chances) * block.weights
        return self._along(block)

    def curve(self, block: Block, change: Floats, rows: Indices | slice) -> Floats:
        chances = block.centre[:, rows]
        return (change - np.einsum("ij,ij->j", chances, change)) * chances * block.weights[rows]

    def totals(self, block: Block) -> Floats:
        scores = block.scores - block.scores.max(axis=0)
        losses = np.log(np.exp(scores).sum(axis=0)) - np.einsum("ij,ij->j", scores, block.targets)
        return np.array([[losses @ block.weights], [0.0]])


@dataclass
class MarginLoss(Loss):
    """The tube max(0, |y - score| - epsilon), the hinge max(0, 1 - y score), or their squares.

    Newton's method sees a kink rounded off over ``width``. Rounding about a ``centre`` that is the
    optimal beta leaves the optimum where it was, which is the augmented Lagrangian method.
    """

    is_hinge: bool
    is_squared: bool
    epsilon: float = 0.0
    unit: float = 1.0

    def __post_init__(self) -> None:
        self.has_kinks = not self.is_squared
        self.width = 0.5 if self.is_squared else self.unit

    @property
    def shape(self) -> tuple[bool, float, float]:
        """Whether beta has the sign of y, its bound for each unit of weight, and epsilon."""
        return self.is_hinge, math.inf if self.is_squared else 1.0, self.epsilon

    def differentiate(self, block: Block, step: float) -> Floats:
        block.beta, block.curvature = np.empty_like(block.scores), np.empty_like(block.scores)
        rows = block.targets[0], block.weights, block.scores[0], block.change[0], block.centre[0]
        results = block.beta[0], block.curvature[0]
        return np.array(_differentiate_margin(*rows, step, 1 / self.width, *self.shape, *results))

    def totals(self, block: Block) -> Floats:
        rows = block.targets[0], block.weights, block.scores[0], block.beta[0]
        return np.array(_margin_totals(*rows, self.is_hinge, self.is_squared, self.epsilon))[
            :, None
        ]


@compiled
def _margin_totals(
    targets: Floats,
    weights: Floats,
    scores: Floats,
    beta: Floats,
    is_hinge: bool,
    is_squared: bool,
    epsilon: float,
) -> tuple[float, float]:
    total = gap = 0.0
    for row in range(len(targets)):
        error = targets[row] - scores[row]
        excess = max(error * targets[row] if is_hinge else abs(error) - epsilon, 0.0)
        loss = weights[row] * (excess * excess if is_squared else excess)
        conjugate = epsilon * abs(beta[row]) + (
            beta[row] ** 2 / (4 * weights[row]) if is_squared else 0.0
        )
        total, gap = total + loss, gap + (loss + conjugate - beta[row] * error)
    return total, gap


@compiled
def _differentiate_margin(
    targets: Floats,
    weights: Floats,
    scores: Floats,
    change: Floats,
    centre: Floats,
    step: float,
    stiffness: float,
    is_hinge: bool,
    bound: float,
    epsilon: float,
    beta: Floats,
    curvature: Floats,
) -> tuple[float, float]:
    for row in range(len(targets)):
        spring, limit = stiffness * weights[row], bound * weights[row]
        pull = centre[row] + spring * (targets[row] - scores[row] - step * change[row])
        sign = targets[row] if is_hinge else math.copysign(1.0, pull)
        size = sign * pull - spring * epsilon
        beta[row] = sign * min(max(size, 0.0), limit)
        curvature[row] = spring * ((size >= 0) & (size <= limit))
    slope = bend = 0.0
    for row in range(len(targets)):
        slope -= beta[row] * change[row]
        bend += curvature[row] * change[row] * change[row]
    return slope, bend
