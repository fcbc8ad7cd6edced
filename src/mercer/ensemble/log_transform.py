"""A shifted log transform, which makes a skewed, centred target more symmetric."""

import numpy as np

from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.training_set import effective_size
from mercer.model.ensemble import InverseLink
from mercer.runtime.arrays import Floats

_STRENGTHS = np.array([0.0, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.88, 0.95])
"""As shares of the strength that would send the nearer end of the targets to infinity."""
_SHARE_AT_A_BOUND = 0.01
_SAMPLED_ROWS = 20_000


def log_transformed(targets: Floats, strengths: Floats) -> Floats:
    """Return log(1 + k y) / k for each column's strength k, which is y where k is 0."""
    divisors = np.where(strengths == 0, 1, strengths)
    return np.where(strengths == 0, targets, np.log1p(strengths * targets) / divisors)


def _skewness(columns: Floats) -> Floats:
    centred = columns - columns.mean(axis=0)
    return (centred**3).mean(axis=0) / (centred.std(axis=0) ** 3 + 1e-300)


def _symmetric_strength(target: Floats) -> float:
    """Return the strength that leaves a centred target least skewed."""
    sample = target[:: 1 + len(target) // _SAMPLED_ROWS, None]
    if not target.min() < 0 < target.max():
        return 0.0
    strengths = -_STRENGTHS / (target.min() if _skewness(sample)[0] > 0 else target.max())
    return float(strengths[np.abs(_skewness(log_transformed(sample, strengths))).argmin()])


def ends_and_bounds(target: Floats, max_chance_ties: int) -> tuple[Floats, Floats]:
    """Return both ends, and which are bounds: many rows lie there, as at 100 for a percentage."""
    ends = np.array([target.min(), target.max()])
    counts = (target[:, None] == ends).sum(axis=0)
    return ends, counts > max(max_chance_ties, _SHARE_AT_A_BOUND * len(target))


def _bounds(target: Floats, strength: float) -> tuple[float, float]:
    """Return the bounds of transformed scores, which may pass an end that is no bound."""
    ends, is_bound = ends_and_bounds(target, max_chance_ties=2)
    low, high = log_transformed(ends, np.array(strength))
    # On its long side a transformed target grows exponentially, so it is given less room there.
    margins = np.where([strength < 0, strength > 0], 0.1, 10.0) * (high - low)
    margins[is_bound] = 0
    return low - margins[0], high + margins[1]


def fit_inverse_link(targets: Floats, log_strength: float) -> InverseLink:
    """Return the inverse of a log transform of centred targets, of shape (n_rows, n_targets)."""
    strengths = np.zeros(targets.shape[1])
    if log_strength:
        strengths = log_strength * np.array([_symmetric_strength(target) for target in targets.T])
    bounds = np.array([_bounds(*pair) for pair in zip(targets.T, strengths, strict=True)])
    return InverseLink(bounds[:, :1].copy(), bounds[:, 1:].copy(), strengths[:, None])


def smearing_shifts(strengths: Floats, scores: Floats, training: TrainingSet) -> Floats:
    """Return Duan's estimate of the shift that makes scores predict means, and not medians.

    ``scores`` are out of fold, of shape (n_targets, n_rows).
    """
    errors = log_transformed(training.targets, strengths) - scores.T
    errors -= np.average(errors, axis=0, weights=training.weights)
    # Rows count for more where the predictions are large.
    sizes = training.weights[:, None] * np.exp(strengths * scores.T)
    factors = (sizes * np.exp(strengths * errors)).sum(axis=0) / sizes.sum(axis=0)
    shrinkage = effective_size(training) / (effective_size(training) + 20)
    return np.nan_to_num(shrinkage * np.log(factors) / np.where(strengths == 0, 1, strengths))
