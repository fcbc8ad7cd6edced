"""Which folds ``Tuned`` scores its candidates on."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, LeaveOneOut, ParameterGrid, check_cv

from mercer.runtime.arrays import Floats
from mercer.solvers.folds import stratified_folds
from mercer.tuning.alpha_paths import has_path
from mercer.tuning.prepared import first_steps, last_step
from mercer.tuning.trials import Fold, reads_only_answers

# Up to this many rows, one decomposition costs less than five folds.
_MOST_LEAVE_ONE_OUT_ROWS = 700
_FEW_ROWS, _MANY_ROWS = 800, 3500


def _has_formula(tuned: Any, weights: Floats) -> bool:
    """Say whether every candidate's leave-one-out predictions follow from one decomposition."""
    estimator, grid = tuned.estimator, ParameterGrid(tuned.param_grid or {})
    if first_steps(estimator) is not None or len(weights) <= 2 or not weights.all():
        return False
    models = (last_step(clone(estimator).set_params(**each)) for each in grid)
    return reads_only_answers(tuned.scorer_) and all(map(has_path, models))


def _shuffled_folds(tuned: Any, y: Any, weights: Floats, ranks: Floats) -> list[Fold]:
    rows, has_classes = weights.nonzero()[0], is_classifier(tuned)
    if len(rows) < 4:
        raise ValueError(
            f"Tuned needs at least 4 rows that have weight. Got {len(rows)} sample(s)."
        )
    n_folds, n_repeats = 5, 1
    if tuned.param_grid is None:
        # Larger training folds make the residuals more like the final model's.
        n_folds = 10 if len(y) > _MANY_ROWS and not has_classes else 5
        # On few rows, one split's luck would choose the parameters.
        n_repeats = min(3, max(1, _FEW_ROWS // len(rows)))
    strata = np.unique(y[rows], return_inverse=True)[1] if has_classes else 0 * rows
    shuffles = [(ranks[rows] * 997**k) % 1 for k in range(n_repeats)]
    n_folds = min(n_folds, len(rows) // 2)
    parts = [part for each in shuffles for part in stratified_folds(strata, each, n_folds)]
    return [(np.delete(rows, part), np.sort(rows[part])) for part in parts]


def folds_for(
    tuned: Any, X: Any, y: Any, weights: Floats, groups: Any, ranks: Floats
) -> list[Fold] | None:
    """Return the folds, or None for leave-one-out by formula. ``ranks`` shuffle the rows."""
    cv, is_default = tuned.cv, tuned.cv is None and groups is None
    is_small = is_default and len(y) <= _MOST_LEAVE_ONE_OUT_ROWS
    if (is_small or isinstance(cv, LeaveOneOut)) and _has_formula(tuned, weights):
        return None
    if is_default:
        return _shuffled_folds(tuned, y, weights, ranks)
    if groups is not None and (cv is None or isinstance(cv, Integral)):
        cv = GroupKFold(cv or min(5, len(np.unique(groups))))
    if not (folds := list(check_cv(cv, y, classifier=is_classifier(tuned)).split(X, y, groups))):
        raise ValueError("cv gave no folds.")
    return folds
