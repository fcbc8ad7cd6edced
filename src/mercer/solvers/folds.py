"""Stratified folds: the rows are shuffled within each class, and assigned round-robin."""

import numpy as np

from mercer.runtime.arrays import Floats, Indices

N_FOLDS = 5


def stratified_order(strata: Floats, ranks: Floats) -> Indices:
    """Return the rows by stratum, and within each by rank."""
    return np.lexsort((ranks, strata))


def fold_rows(fold: int, order: Indices, n_folds: int) -> Indices:
    """Return one fold's rows. Compiled code uses this too."""
    return order[fold::n_folds].copy()


def stratified_folds(strata: Floats, ranks: Floats, n_folds: int = N_FOLDS) -> list[Indices]:
    """Return the rows of each fold. None is empty, so few rows make fewer folds."""
    order = stratified_order(strata, ranks)
    return [fold_rows(fold, order, n_folds) for fold in range(min(n_folds, len(order)))]


def group_folds(groups: Indices, n_folds: int, random: np.random.Generator) -> Indices:
    """Return each row's fold, of shape (n_rows,). A group (numbered from 0) is never split."""
    return random.permutation(groups.max() + 1)[groups] % n_folds
