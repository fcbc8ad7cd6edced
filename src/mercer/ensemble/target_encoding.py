"""Target encoding, for categories with more levels than a batch or a leaf can show."""

from dataclasses import replace

import numpy as np

from mercer.formulations.training import ColumnTypes, TrainingSet
from mercer.kernel_learning.segments import MAX_LEVELS
from mercer.model.ensemble import TargetEncoding
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.folds import group_folds

_N_FOLDS = 10
_MIN_TARGETS, _MAX_MEANS = 4, 40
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


def _recurs(codes: Floats, folds: Indices) -> bool:
    """Say whether levels span folds. A column that names the groups has no means to learn from."""
    is_known = codes >= 0
    levels = codes[is_known].astype(np.int64)
    n_folds = np.bincount(np.unique(levels * _N_FOLDS + folds[is_known]) // _N_FOLDS)
    return bool(np.count_nonzero(n_folds[levels] > 1) > _MIN_RECURRING_SHARE * len(levels))


def with_target_encodings(
    training: TrainingSet, known: Indices, seed: int
) -> tuple[TrainingSet, tuple[TargetEncoding, ...]]:
    """Return the training set with the encodings as further columns, and the encodings.

    A training row's come from the ``known`` rows of other folds. So its own target is not in them,
    and the targets of the rows that are held out are in none.
    """
    types, blocks = training.column_types, training.structure.blocks
    groups = np.arange(training.n_rows) if blocks is None else blocks
    folds = group_folds(groups, _N_FOLDS, np.random.default_rng(seed))
    columns = np.flatnonzero(types.n_levels > MAX_LEVELS).tolist()
    columns = [column for column in columns if _recurs(training.X[:, column], folds)]
    if not columns:
        return training, ()
    is_known = np.isin(np.arange(training.n_rows), known)
    folds, weights = np.where(is_known, folds, _N_FOLDS), training.weights * is_known
    # A short kernel matches rows by their exact encodings. If held-out rows are validated among
    # each other, new rows must get the same encodings as they do.
    final_weights = weights if training.structure.leaves_one_out else training.weights
    n_targets = max(_MIN_TARGETS, _MAX_MEANS // len(columns))
    strongest = np.argsort(-training.y.var(axis=1), kind="stable")[:n_targets]
    encodings, added = [], []
    for target in training.y[strongest]:
        for column in columns:
            n_codes = types.n_levels[column] + 1
            codes = training.X[:, column].astype(np.int64) % n_codes
            means = _shrunk_means(codes, n_codes, target, final_weights)
            encodings.append(TargetEncoding(column, means))
            added.append(np.empty(training.n_rows))
            for fold in np.unique(folds):
                is_own = folds == fold
                means = _shrunk_means(codes, n_codes, target, np.where(is_own, 0, weights))
                added[-1][is_own] = means[codes[is_own]]
            target = target - added[-1]
    sources = types.sources.max() + 1 + np.arange(len(added))
    types = ColumnTypes(np.append(types.sources, sources), np.pad(types.n_levels, (0, len(added))))
    structure = replace(training.structure, column_types=types)
    X = np.column_stack([training.X, *added])
    return replace(training, X=X, structure=structure), tuple(encodings)
