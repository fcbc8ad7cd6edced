"""A matrix product on Mercer's threads, for where BLAS is held to one."""

import numpy as np

from mercer.runtime.arrays import Floats, spans
from mercer.runtime.resources import Resources

_ROWS_PER_TASK = 512
_MIN_SHARED_WORK = 1e7


def shared_product(left: Floats, right: Floats, resources: Resources) -> Floats:
    """Return ``left @ right``, on threads."""
    if left.size * right.shape[1] < _MIN_SHARED_WORK:
        return left @ right
    out = np.empty((len(left), right.shape[1]))
    if len(left) < right.shape[1]:
        parts = spans(right.shape[1], max(_ROWS_PER_TASK, right.shape[1] // 8))
        resources.map(lambda part: np.matmul(left, right[:, part], out=out[:, part]), parts)
    else:
        parts = spans(len(left), max(_ROWS_PER_TASK, len(left) // 8))
        resources.map(lambda part: np.matmul(left[part], right, out=out[part]), parts)
    return out
