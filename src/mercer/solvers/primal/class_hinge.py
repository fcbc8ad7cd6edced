"""Crammer and Singer's loss: the hinge on the margin over the best of the wrong classes.

    loss = the maximum over distributions p of  p . (1 - targets + scores) - the true class's score

where the targets are 1 for the true class, else 0. A row's beta is its weight times (targets - p).
"""

from dataclasses import dataclass

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined
from mercer.solvers.losses import Loss
from mercer.solvers.primal.row_blocks import Block
from mercer.solvers.target_scale import TargetScale


@dataclass(frozen=True)
class ClassHinge(Loss):
    """The loss above, smoothed as ``PiecewiseLoss`` is. Classes with p > 0 are tied.

    A row's Hessian is its weight / width times the projection that centres the tied scores, and
    the block's ``probabilities`` share 1 equally among those.
    """

    is_coupled = True

    @property
    def has_kinks(self) -> bool:
        return True

    def differentiate(self, block: Block, step: float) -> Floats:
        block.beta = np.zeros(block.scores.shape)
        block.curvature = np.zeros(block.scores.shape)
        block.probabilities = np.zeros(block.scores.shape)
        derivatives = _differentiate(
            block.targets,
            block.weights,
            np.ascontiguousarray(block.scores),
            np.ascontiguousarray(block.change),
            block.centre,
            step,
            block.width,
            block.beta,
            block.curvature,
            block.probabilities,
        )
        return np.array(derivatives)

    def curve(self, block: Block, change: Floats, rows: Indices | slice) -> Floats:
        shares = block.probabilities[:, rows]
        centred = change - np.einsum("ij,ij->j", shares, change)
        return np.where(shares > 0, centred * (block.weights[rows] / block.width), 0.0)

    def totals(self, block: Block, scale: TargetScale) -> Floats:
        augmented = block.scores - block.targets
        true_augmented = np.einsum("ij,ij->j", augmented, block.targets)
        loss = (augmented.max(axis=0) - true_augmented) @ block.weights
        return np.array([loss, loss, loss + np.vdot(block.beta, augmented)])


CLASS_HINGE = ClassHinge()


@inlined
def project_on_simplex(values: Floats, count: int) -> None:
    """Replace the first values by the nearest distribution (Michelot, 1986)."""
    top = -np.inf
    for k in range(count):
        top = max(top, values[k])
    threshold = -1.0
    n_above = count + 1
    while True:
        n_before = n_above
        n_above = 0
        total = 0.0
        for k in range(count):
            if values[k] - top > threshold:
                n_above += 1
                total += values[k] - top
        if n_above >= n_before:
            break
        threshold = (total - 1) / n_above
    for k in range(count):
        values[k] = max(values[k] - top - threshold, 0.0)


@compiled
def _differentiate(
    targets: Floats,
    weights: Floats,
    scores: Floats,
    change: Floats,
    centre: Floats,
    step: float,
    width: float,
    beta: Floats,
    curvature: Floats,
    shares: Floats,
) -> tuple[float, float]:
    n_classes, n_rows = scores.shape
    # First whole classes at a time, in vectors: most of a row's classes are far below its top.
    points = np.empty((n_classes, n_rows))
    tops = np.full(n_rows, -np.inf)
    inverse_weights = 1 / weights
    for k in range(n_classes):
        for row in range(n_rows):
            augmented = scores[k, row] + step * change[k, row] - targets[k, row]
            probability = targets[k, row] - centre[k, row] * inverse_weights[row]
            points[k, row] = probability + augmented * (1 / width)
            tops[row] = max(tops[row], points[k, row])
            beta[k, row] = weights[row] * targets[k, row]
    near = np.empty(n_classes, np.int64)
    probabilities = np.empty(n_classes)
    second = 0.0
    for row in range(n_rows):
        n_near = 0
        for k in range(n_classes):
            near[n_near] = k
            probabilities[n_near] = points[k, row] - tops[row]
            n_near += probabilities[n_near] > -1
        if n_near == 1:
            beta[near[0], row] -= weights[row]
            continue
        project_on_simplex(probabilities, n_near)
        n_tied = 0
        total = squares = 0.0
        for at in range(n_near):
            if probabilities[at] > 0:
                k = near[at]
                beta[k, row] -= weights[row] * probabilities[at]
                near[n_tied] = k
                n_tied += 1
                total += change[k, row]
                squares += change[k, row] ** 2
        second += weights[row] / width * (squares - total**2 / n_tied)
        for k in near[:n_tied]:
            shares[k, row] = 1 / n_tied
            curvature[k, row] = weights[row] / width * (1 - 1 / n_tied)
    return -np.dot(beta.ravel(), change.ravel()), second
