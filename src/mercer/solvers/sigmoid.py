"""Platt scaling: a weighted logistic fit of two classes to one score."""

import math

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.runtime.jit import compiled

_N_BINS = 4096


def fit_sigmoid(
    scores: Floats, is_positive: Floats, weights: Floats, n_classes: int = 2
) -> tuple[float, float]:
    """Return the slope, never negative, and the offset of the log odds.

    Each class counts one row of doubt against itself, so separable scores have a finite answer.
    A class that meets each of ``n_classes`` - 1 others in a pair shares that row among them.
    """
    weights = weights / min(1.0, weights.mean())
    positive, negative = weights @ is_positive, weights @ ~is_positive
    doubt = 1 / (n_classes - 1)
    targets = np.where(
        is_positive, 1 - doubt / (positive + 2 * doubt), doubt / (negative + 2 * doubt)
    )
    prior = math.log(weights @ targets / (weights @ (1 - targets)))
    centre, spread = scores.mean(), scores.std()
    if not spread > 1e-12 * abs(centre):
        return 0.0, prior
    scores = (scores - centre) / spread
    if len(scores) > _N_BINS:  # Rows with nearly the same score can share one exponential.
        bins = (scores.clip(-8, 8) * (_N_BINS / 16) + _N_BINS / 2).astype(np.int64)
        totals = [np.bincount(bins, weights * column) for column in (1, scores, targets)]
        weights, scores, targets = (total[totals[0] > 0] for total in totals)
        scores, targets = scores / weights, targets / weights
    slope, offset = _newton(scores, targets, weights, prior)
    return (slope / spread, offset - slope * centre / spread) if slope > 0 else (0.0, prior)


@compiled
def _newton(scores: Floats, targets: Floats, weights: Floats, offset: float) -> tuple[float, float]:
    slope = slope_step = offset_step = 0.0
    best = np.inf
    for _ in range(200):
        loss = pull = turn = mass = moment = inertia = 0.0
        for row in range(len(scores)):
            score = scores[row]
            logit = (slope + slope_step) * score + offset + offset_step
            odds = math.exp(-abs(logit))
            chance = (1.0 if logit > 0 else odds) / (1 + odds)
            loss += weights[row] * (max(logit, 0.0) + math.log(1 + odds) - targets[row] * logit)
            error = weights[row] * (chance - targets[row])
            curvature = weights[row] * (odds / (1 + odds) ** 2 + 1e-12)
            pull, turn = pull + error, turn + error * score
            mass, moment = mass + curvature, moment + curvature * score
            inertia += curvature * score * score
        if not loss <= best:
            slope_step, offset_step = slope_step / 2, offset_step / 2
            continue
        slope, offset, best = slope + slope_step, offset + offset_step, loss
        determinant = mass * inertia - moment * moment
        slope_step = (moment * pull - mass * turn) / determinant
        offset_step = (moment * turn - inertia * pull) / determinant
        if -(slope_step * turn + offset_step * pull) < 1e-8 * loss:
            return slope + slope_step, offset + offset_step
    return slope, offset
