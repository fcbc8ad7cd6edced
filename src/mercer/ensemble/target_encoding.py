"""Target encoding, for categories with more levels than a batch or a leaf can show."""

from dataclasses import replace

import numpy as np

from mercer.ensemble.additive import MAX_ADDITIVE_COLUMNS, fit_additive
from mercer.formulations.training import ColumnTypes, TrainingSet
from mercer.kernel_learning.segments import MAX_LEVELS
from mercer.model.ensemble import TargetEncoding, additive_scores
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.folds import folds_of_units

_N_FOLDS = 10
_MIN_TARGETS, _MAX_MEANS = 4, 40
_ROWS_PER_COLUMN = 50
_MIN_RECURRING_SHARE = 0.1


def _shrunk_means(codes: Indices, n_codes: int, target: Floats, weights: Floats) -> Floats:
    """Return each level's mean, shrunk toward the overall one as the noise within levels asks."""
    totals = np.bincount(codes, weights, n_codes)
    if not totals.any():
        return np.zeros(n_codes)
    overall = np.average(target, weights=weights)
    centred = target - overall
    sums = np.bincount(codes, weights * centred, n_codes)
    explained = (sums[totals > 0] ** 2 / totals[totals > 0]).sum()
    n_seen = np.count_nonzero(totals)
    within = (weights @ centred**2 - explained) / max(1, np.count_nonzero(weights) - n_seen)
    between = (explained - n_seen * within) / totals.sum()
    strength = np.clip(within / max(between, 1e-300), 0.1, 100)
    return overall + sums / (totals + strength)


def _residuals(training: TrainingSet) -> Floats:
    """Return the targets less an additive model of the other columns, which would be noise here."""
    types = training.column_types
    others = np.flatnonzero(types.n_levels <= MAX_LEVELS)
    if not 0 < len(others) <= min(MAX_ADDITIVE_COLUMNS, training.n_rows // _ROWS_PER_COLUMN):
        return training.targets
    types = ColumnTypes(types.sources[others], types.n_levels[others])
    training = _with_columns(training, training.X[:, others], types)
    return training.targets - additive_scores(fit_additive(training), training.X, len(training.y)).T


def _with_columns(training: TrainingSet, X: Floats, types: ColumnTypes) -> TrainingSet:
    return replace(training, X=X, structure=replace(training.structure, column_types=types))


def _recurs(codes: Floats, folds: Indices) -> bool:
    """Say whether levels span folds. A column that names the groups has no means to learn from."""
    is_known = codes >= 0
    levels = codes[is_known].astype(np.int64)
    n_folds = np.bincount(np.unique(levels * _N_FOLDS + folds[is_known]) // _N_FOLDS)
    return bool(np.count_nonzero(n_folds[levels] > 1) > _MIN_RECURRING_SHARE * len(levels))


def with_target_encodings(
    training: TrainingSet, random: np.random.Generator, earlier: Indices | None = None
) -> tuple[TrainingSet, tuple[TargetEncoding, ...]]:
    """Return the training set with the encodings as further columns, and the encodings.

    A training row gets those of other folds, so its own target is not in them. In a series they
    come from the ``earlier`` rows alone, since the later ones are held out.
    """
    types, blocks = training.column_types, training.structure.blocks
    columns = np.flatnonzero(types.n_levels > MAX_LEVELS)
    if not len(columns):
        return training, ()
    groups = np.arange(training.n_rows) if blocks is None else blocks
    folds = folds_of_units(groups, _N_FOLDS, random)
    columns = columns[[_recurs(training.X[:, column], folds) for column in columns]]
    weights = training.weights
    if earlier is not None:
        is_earlier = np.isin(np.arange(training.n_rows), earlier)
        folds = np.where(is_earlier, folds, _N_FOLDS)
        weights = np.where(is_earlier, weights, 0)
    n_targets = max(_MIN_TARGETS, _MAX_MEANS // max(1, len(columns)))
    strongest = np.argsort(-training.targets.var(axis=0), kind="stable")[:n_targets]
    encodings, added = [], []
    for target in _residuals(training).T[strongest]:
        for column in columns.tolist():
            n_codes = types.n_levels[column] + 1
            codes = training.X[:, column].astype(np.int64) % n_codes
            encodings.append(
                TargetEncoding(column, _shrunk_means(codes, n_codes, target, training.weights))
            )
            added.append(np.empty(training.n_rows))
            for fold in np.unique(folds):
                is_own = folds == fold
                means = _shrunk_means(codes, n_codes, target, np.where(is_own, 0, weights))
                added[-1][is_own] = means[codes[is_own]]
            target = target - added[-1]
    sources = types.sources.max() + 1 + np.arange(len(added))
    types = ColumnTypes(np.append(types.sources, sources), np.pad(types.n_levels, (0, len(added))))
    return _with_columns(training, np.column_stack([training.X, *added]), types), tuple(encodings)
