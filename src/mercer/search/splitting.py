"""Which folds a model is validated on, given its ``cv``."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    LeaveOneOut,
    ParameterGrid,
    PredefinedSplit,
    check_cv,
)

from mercer.formulations.training import Fold
from mercer.runtime.arrays import Indices
from mercer.search.schedule import with_parameters
from mercer.search.scoring import Scoring
from mercer.tables.dataset import Dataset
from mercer.tables.folds import default_folds
from mercer.tables.wrapped import first_steps, last_step

# Up to this many rows, one decomposition costs less than five folds.
_MAX_LEAVE_ONE_OUT_ROWS = 700
_FEW_ROWS, _MANY_ROWS = 800, 3500


def uses_leave_one_out(
    estimator: Any, grid: Any, cv: Any, scoring: Scoring, dataset: Dataset
) -> bool:
    """Say whether to leave out each row in turn, which one decomposition does for all alphas."""
    is_small = len(dataset.y) <= _MAX_LEAVE_ONE_OUT_ROWS
    is_default = cv is None and is_small and dataset.dependence.is_independent
    if not (is_default or isinstance(cv, LeaveOneOut)):
        return False
    if first_steps(estimator) is not None or scoring.method is None:
        return False
    if len(dataset.y) <= 2 or not dataset.weights.all():
        return False
    models = (last_step(with_parameters(estimator, each)) for each in ParameterGrid(grid or {}))
    return all(model.search_space().has_alpha_path for model in models)


def own_folds(count: int | None, dataset: Dataset, has_grid: bool) -> list[Fold]:
    """Return the default folds, in the user's number if there is one."""
    if count is not None:
        if count < 2:
            raise ValueError(f"cv must be at least 2 folds. Got {count}.")
        return default_folds(dataset, count)
    if has_grid or dataset.dependence.times is not None:
        return default_folds(dataset)
    # Larger training folds make the residuals more like the final model's.
    n_folds = 10 if len(dataset.y) > _MANY_ROWS and not dataset.has_classes else 5
    # On few rows, one split's luck would choose the parameters.
    n_groups = len(np.unique(dataset.dependence.groups[dataset.weights > 0]))
    n_repeats = 1 if dataset.dependence.has_groups else min(3, max(1, _FEW_ROWS // n_groups))
    return default_folds(dataset, n_folds, n_repeats)


def given_folds(cv: Any, dataset: Dataset) -> list[Fold]:
    """Return the folds that ``GridSearchCV`` would use."""
    if dataset.n_left_out and isinstance(cv, Iterable | PredefinedSplit):
        cv = _splits_among(cv, dataset.positions)
    if dataset.groups is not None and isinstance(cv, Integral):
        cv = GroupKFold(cv)
    splitter = check_cv(cv, dataset.y, classifier=dataset.has_classes)
    folds = [Fold(*sides) for sides in splitter.split(dataset.X, dataset.y, dataset.groups)]
    if not folds:
        raise ValueError("cv gave no folds.")
    return folds


def _splits_among(cv: Any, positions: Indices) -> Any:
    """Return splits of the user's rows as splits of the rows at these ascending positions."""

    def among(rows: Any) -> Indices:
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return positions.searchsorted(rows[np.isin(rows, positions)])

    splits = cv.split() if isinstance(cv, PredefinedSplit) else cv
    return [(among(train), among(test)) for train, test in splits]
