"""How a member sees the targets: bent toward symmetry, and within limits."""

import numpy as np

from mercer.kernel_learning.configs import KernelConfig
from mercer.kernel_learning.training_set import Lesson
from mercer.model.ensemble import InverseLink
from mercer.runtime.arrays import Floats

_STRENGTHS = np.array([0.0, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.88, 0.95])
"""A bend, as a share of the one that would send the nearer end of the targets to infinity."""
_SHARE_AT_A_BOUND = 0.01
_SAMPLED_ROWS = 20_000


def bent(targets: Floats, bends: Floats) -> Floats:
    """Return log(1 + bend y) / bend for each column, which is y where the bend is 0."""
    return np.where(bends == 0, targets, np.log1p(bends * targets) / np.where(bends == 0, 1, bends))


def _skewness(columns: Floats) -> Floats:
    centred = columns - columns.mean(axis=0)
    return (centred**3).mean(axis=0) / (centred.std(axis=0) ** 3 + 1e-300)


def _symmetric_bend(target: Floats) -> float:
    """Return the bend that leaves a centred target least skewed."""
    sample = target[:: 1 + len(target) // _SAMPLED_ROWS, None]
    if not target.min() < 0 < target.max():
        return 0.0
    bends = -_STRENGTHS / (target.min() if _skewness(sample)[0] > 0 else target.max())
    return float(bends[np.abs(_skewness(bent(sample, bends))).argmin()])


def ends_and_bounds(target: Floats, most_by_chance: int) -> tuple[Floats, Floats]:
    """Return both ends, and which are bounds: many rows lie there, as at 100 for a percentage."""
    ends = np.array([target.min(), target.max()])
    counts = (target[:, None] == ends).sum(axis=0)
    return ends, counts > max(most_by_chance, _SHARE_AT_A_BOUND * len(target))


def _limits(target: Floats, bend: float) -> tuple[float, float]:
    """Past an end that is no bound, predictions may go on for a while."""
    ends, is_bound = ends_and_bounds(target, most_by_chance=2)
    low, high = bent(ends, np.array(bend))
    # On its long side a bent target grows exponentially, so it is given less room there.
    reaches = np.where([bend < 0, bend > 0], 0.1, 10.0) * (high - low)
    reaches[is_bound] = 0
    return low - reaches[0], high + reaches[1]


def reading_for(config: KernelConfig, lesson: Lesson) -> InverseLink:
    """Return how to read the scores of a member. A regression's targets are centred."""
    n_targets = lesson.targets.shape[1]
    if lesson.has_classes:
        limit = np.full((n_targets, 1), 10.0)
        return InverseLink(-limit, limit, np.zeros_like(limit), has_logarithms=not config.is_probit)
    bends = np.zeros(n_targets)
    if config.bend:
        bends = config.bend * np.array([_symmetric_bend(target) for target in lesson.targets.T])
    limits = np.array([_limits(*pair) for pair in zip(lesson.targets.T, bends, strict=True)])
    return InverseLink(limits[:, :1].copy(), limits[:, 1:].copy(), bends[:, None])
