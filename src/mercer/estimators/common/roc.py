"""The area under the ROC curve."""

from typing import Any

import numpy as np

from mercer.runtime.arrays import Floats


def area_under_curve(decisions: Floats, actual: Any, classes: Any, weights: Floats) -> float:
    """Return the ROC AUC, averaged over classes. ``decisions`` is as ``decision_function``'s.

    With ``roc_auc_score`` in its place, a small search takes twice as long.
    """
    if decisions.ndim == 1:
        decisions, classes = decisions[:, None], classes[1:]
    areas = []
    for scores, label in zip(decisions.T, classes, strict=True):
        _, ranks = np.unique(scores, return_inverse=True)
        is_member = actual == label
        members = np.bincount(ranks, np.where(is_member, weights, 0.0))
        others = np.bincount(ranks, np.where(is_member, 0.0, weights))
        if members.any() and others.any():
            wins = members @ (others.cumsum() - others / 2)
            areas.append(wins / members.sum() / others.sum())
    return float(np.mean(areas)) if areas else 0.5
