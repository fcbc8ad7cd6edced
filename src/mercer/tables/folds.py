"""The default folds, which hold rows out in the way that new rows will arrive."""

import numpy as np

from mercer.formulations.training import Fold
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.folds import N_FOLDS, stratified_folds
from mercer.tables.dataset import Dataset

_MIN_ROWS = 4
_FIRST_PERIOD = 0.5
"""The share of a series that is only ever trained on."""


def _shuffled_folds(dataset: Dataset, rows: Indices, ranks: Floats, n_folds: int) -> list[Fold]:
    """Return stratified folds of whole groups, which are assigned from the largest down."""
    _, firsts, groups, sizes = np.unique(
        dataset.dependence.groups[rows], return_index=True, return_inverse=True, return_counts=True
    )
    strata: Floats = np.zeros(len(firsts))
    if dataset.has_classes:
        strata = dataset.codes[rows[firsts]]
    parts = stratified_folds(strata, ranks[rows[firsts]] - (sizes - 1), n_folds)
    sides = [np.isin(groups, part) for part in parts]
    return [Fold(rows[~is_held_out], rows[is_held_out]) for is_held_out in sides]


def _forward_folds(dataset: Dataset, rows: Indices, times: Indices, shares: Floats) -> list[Fold]:
    """Return expanding-window folds: each holds out a period, and trains on all earlier rows.

    Each period starts after its share of the rows.
    """
    times, groups = times[rows], dataset.dependence.groups[rows]
    starts = np.unique(np.maximum(np.quantile(times, shares, method="higher"), times.min() + 1))
    folds = []
    for index, (start, stop) in enumerate(zip(starts, [*starts[1:], np.inf], strict=True)):
        is_earlier, is_held_out = times < start, (start <= times) & (times < stop)
        if np.isin(groups[is_earlier], groups[is_held_out]).mean() > 0.5:
            # The groups last through time, so each period holds out only some of them.
            present = np.unique(groups[is_held_out])
            n_parts = min(max(2, len(starts)), len(present))
            is_held_out &= np.isin(groups, present[index % n_parts :: n_parts])
        is_earlier &= ~np.isin(groups, groups[is_held_out])
        if is_earlier.any() and is_held_out.any():
            folds.append(Fold(rows[is_earlier], rows[is_held_out]))
    if not folds:
        raise ValueError("No later period can be held out: there are too few times, or groups.")
    return folds


def default_folds(dataset: Dataset, n_folds: int = N_FOLDS, n_repeats: int = 1) -> list[Fold]:
    """Return up to ``n_folds`` folds of the rows that have weight, in which no group is split.

    Rows in time order give later and later periods. Others are shuffled, ``n_repeats`` times.
    """
    rows = np.flatnonzero(dataset.weights)
    if len(rows) < _MIN_ROWS:
        raise ValueError(
            f"Validation needs at least {_MIN_ROWS} rows that have weight. "
            f"Got {len(rows)} sample(s)."
        )
    n_folds = min(n_folds, len(rows) // 2)
    if dataset.dependence.times is not None:
        shares = np.linspace(_FIRST_PERIOD, 1, n_folds, endpoint=False)
        return _forward_folds(dataset, rows, dataset.dependence.times, shares)
    if not np.ptp(dataset.dependence.groups[rows]):
        raise ValueError("All rows are in one group, so none can be held out.")
    shuffles = [(dataset.ranks * 997**repeat) % 1 for repeat in range(n_repeats)]
    return [fold for ranks in shuffles for fold in _shuffled_folds(dataset, rows, ranks, n_folds)]


def last_fifth(dataset: Dataset) -> Fold:
    """Return one split that holds out about a fifth of the rows: of a series, its end."""
    if dataset.dependence.times is None:
        return default_folds(dataset)[-1]
    rows = np.flatnonzero(dataset.weights)
    return _forward_folds(dataset, rows, dataset.dependence.times, np.array([0.8]))[0]
