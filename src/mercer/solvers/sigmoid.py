"""Platt scaling: a weighted logistic fit of two classes to one score."""

import math

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.runtime.jit import compiled

# More rows than this are grouped by score, so that each group needs one exponential.
_N_BINS = 4096


def fit_sigmoid(
    scores: Floats, is_positive: Floats, weights: Floats, n_classes: int = 2
) -> tuple[float, float]:
    """Return the slope, never negative, and the offset of the log odds.

    Platt's targets add one row of the other class to each, so separable scores have an answer.
    A class that meets each of ``n_classes`` - 1 others in a pair shares that row among them.
    """
    weights = weights / min(1.0, weights.mean())
    positive, negative = weights @ is_positive, weights @ ~is_positive
    pseudo_count = 1 / (n_classes - 1)
    targets = np.where(
        is_positive,
        1 - pseudo_count / (positive + 2 * pseudo_count),
        pseudo_count / (negative + 2 * pseudo_count),
    )
    prior = math.log(weights @ targets / (weights @ (1 - targets)))
    centre, spread = scores.mean(), scores.std()
    if not spread > 1e-12 * abs(centre):
        return 0.0, prior
    scores = (scores - centre) / spread
    if len(scores) > _N_BINS:
        bins = (scores.clip(-8, 8) * (_N_BINS / 16) + _N_BINS / 2).astype(np.int64)
        totals = [np.bincount(bins, weights * column) for column in (1, scores, targets)]
        weights, scores, targets = (total[totals[0] > 0] for total in totals)
        scores = scores / weights
        targets = targets / weights
    slope, offset = _newton(scores, targets, weights, prior)
    if not slope > 0:
        return 0.0, prior
    return slope / spread, offset - slope * centre / spread


@compiled
def _newton(scores: Floats, targets: Floats, weights: Floats, offset: float) -> tuple[float, float]:
    """Return the slope and the offset, by Newton's method with step halving."""
    slope = slope_step = offset_step = 0.0
    best = np.inf
    for _ in range(200):
        loss = slope_gradient = offset_gradient = 0.0
        slope_hessian = mixed_hessian = offset_hessian = 0.0
        for row in range(len(scores)):
            score = scores[row]
            logit = (slope + slope_step) * score + offset + offset_step
            odds = math.exp(-abs(logit))
            probability = (1.0 if logit > 0 else odds) / (1 + odds)
            loss += weights[row] * (max(logit, 0.0) + math.log(1 + odds) - targets[row] * logit)
            error = weights[row] * (probability - targets[row])
            curvature = weights[row] * (odds / (1 + odds) ** 2 + 1e-12)
            offset_gradient += error
            slope_gradient += error * score
            offset_hessian += curvature
            mixed_hessian += curvature * score
            slope_hessian += curvature * score * score
        if not loss <= best:
            slope_step /= 2
            offset_step /= 2
            continue
        slope += slope_step
        offset += offset_step
        best = loss
        determinant = offset_hessian * slope_hessian - mixed_hessian * mixed_hessian
        slope_step = (
            mixed_hessian * offset_gradient - offset_hessian * slope_gradient
        ) / determinant
        offset_step = (
            mixed_hessian * slope_gradient - slope_hessian * offset_gradient
        ) / determinant
        decrement = -(slope_step * slope_gradient + offset_step * offset_gradient)
        if decrement < 1e-8 * loss:
            return slope + slope_step, offset + offset_step
    return slope, offset
