"""The default folds, which hold rows out in the way that new rows will arrive."""

import numpy as np

from mercer.kernel_learning.training_set import Fold
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.folds import N_FOLDS, stratified_folds
from mercer.tables.dataset import Task

_FEWEST_ROWS = 4
_FIRST_PERIOD = 0.5
"""The share of a series that is only ever trained on."""


def _shuffled_folds(task: Task, rows: Indices, ranks: Floats, n_folds: int) -> list[Fold]:
    """Deal whole units into folds: class by class, and the large ones first."""
    _, firsts, units, sizes = np.unique(
        task.dependence.units[rows], return_index=True, return_inverse=True, return_counts=True
    )
    strata: Floats = np.zeros(len(firsts))
    if task.has_classes:
        strata = task.codes[rows[firsts]]
    parts = stratified_folds(strata, ranks[rows[firsts]] - (sizes - 1), n_folds)
    sides = [np.isin(units, part) for part in parts]
    return [Fold(rows[~is_held_out], rows[is_held_out]) for is_held_out in sides]


def _forward_folds(task: Task, rows: Indices, times: Indices, shares: Floats) -> list[Fold]:
    """Hold out one period after another, and train on all that came before each.

    Each period starts after its share of the rows.
    """
    times, units = times[rows], task.dependence.units[rows]
    starts = np.unique(np.maximum(np.quantile(times, shares, method="higher"), times.min() + 1))
    folds = []
    for index, (start, stop) in enumerate(zip(starts, [*starts[1:], np.inf], strict=True)):
        is_earlier, is_held_out = times < start, (start <= times) & (times < stop)
        if np.isin(units[is_earlier], units[is_held_out]).mean() > 0.5:
            # The groups last through time, so each period holds out only some of them.
            present = np.unique(units[is_held_out])
            n_parts = min(max(2, len(starts)), len(present))
            is_held_out &= np.isin(units, present[index % n_parts :: n_parts])
        is_earlier &= ~np.isin(units, units[is_held_out])
        if is_earlier.any() and is_held_out.any():
            folds.append(Fold(rows[is_earlier], rows[is_held_out]))
    if not folds:
        raise ValueError("No later period can be held out: there are too few times, or groups.")
    return folds


def default_folds(task: Task, n_folds: int = N_FOLDS, n_repeats: int = 1) -> list[Fold]:
    """Return up to ``n_folds`` folds of the rows that have weight, in which no unit is split.

    Rows in time order give later and later periods. Others are shuffled, ``n_repeats`` times.
    """
    rows = np.flatnonzero(task.weights)
    if len(rows) < _FEWEST_ROWS:
        raise ValueError(
            f"Validation needs at least {_FEWEST_ROWS} rows that have weight. "
            f"Got {len(rows)} sample(s)."
        )
    n_folds = min(n_folds, len(rows) // 2)
    if task.dependence.times is not None:
        shares = np.linspace(_FIRST_PERIOD, 1, n_folds, endpoint=False)
        return _forward_folds(task, rows, task.dependence.times, shares)
    if not np.ptp(task.dependence.units[rows]):
        raise ValueError("All rows are in one group, so none can be held out.")
    shuffles = [(task.ranks * 997**repeat) % 1 for repeat in range(n_repeats)]
    return [fold for ranks in shuffles for fold in _shuffled_folds(task, rows, ranks, n_folds)]


def last_fifth(task: Task) -> Fold:
    """Return one split that holds out about a fifth of the rows: of a series, its end."""
    if task.dependence.times is None:
        return default_folds(task)[-1]
    rows = np.flatnonzero(task.weights)
    return _forward_folds(task, rows, task.dependence.times, np.array([0.8]))[0]
