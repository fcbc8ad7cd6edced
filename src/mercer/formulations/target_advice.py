"""Warnings for a target whose size the parameters do not suit."""

import numpy as np

from mercer.formulations.training import TrainingSet
from mercer.model.model import Model
from mercer.runtime.arrays import Floats
from mercer.runtime.cluster import is_distributed

_LARGE = 100.0
"""A target under this size counts as scaled."""
_MIN_FITTED_SHARE, _MAX_VARIANCE_RATIO = 0.1, 30.0
_SAMPLED_ROWS = 200


def _spreads(columns: Floats) -> Floats:
    """Return the median absolute deviations. These models are meant not to follow outliers."""
    return np.median(np.abs(columns - np.median(columns, axis=0)), axis=0)


def penalty_advice(training: TrainingSet, model: Model, C: float) -> list[str]:
    """Return a warning, in a list, if C is too small for the model to follow a large target."""
    if training.classes or is_distributed(training.X):
        return []
    rows = np.flatnonzero(training.weights)
    rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    spreads = _spreads(training.targets[rows])
    is_large = spreads > _LARGE * max(C, 1)
    if not is_large.any():
        return []
    fitted = _spreads(model.predict(training.X[rows], training.resources))
    if not (is_large & (fitted < _MIN_FITTED_SHARE * spreads)).any():
        return []
    return [
        f"The model is nearly a constant: y varies by about {spreads.max():.3g}, and C={C:g} lets "
        "the predictions move far less. Scale the target, or raise C."
    ]


def variance_advice(y: Floats, variance: float) -> list[str]:
    """Return a warning, in a list, if a fitted process's variance is far below a large target's."""
    size = float(np.sqrt(np.mean(y**2)))
    if size < _LARGE or size**2 < _MAX_VARIANCE_RATIO * variance:
        return []
    return [
        f"y is of size {size:.3g}, but the fitted kernel and noise allow only {variance**0.5:.3g}, "
        "so the model and its deviations mean little. Scale the target (with normalize_y=True, "
        "say), or widen the kernel's bounds."
    ]
