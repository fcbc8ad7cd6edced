"""Stratified folds: the rows are shuffled within each class, and dealt out in turn like cards."""

import numpy as np

from mercer.runtime.arrays import Floats, Indices

N_FOLDS = 5


def dealing_order(strata: Floats, ranks: Floats) -> Indices:
    """Return the rows by stratum, and within each by rank."""
    return np.lexsort((ranks, strata))


def dealt_to(fold: int, order: Indices, n_folds: int) -> Indices:
    """Return one fold's rows. Compiled code uses this too."""
    return order[fold::n_folds].copy()


def stratified_folds(strata: Floats, ranks: Floats, n_folds: int = N_FOLDS) -> list[Indices]:
    """Return the rows of each fold. None is empty, so few rows make fewer folds."""
    order = dealing_order(strata, ranks)
    return [dealt_to(fold, order, n_folds) for fold in range(min(n_folds, len(order)))]


def folds_of_units(units: Indices, n_folds: int, random: np.random.Generator) -> Indices:
    """Return each row's fold, when whole units, numbered from 0 up, are shuffled and dealt."""
    return random.permutation(units.max() + 1)[units] % n_folds
