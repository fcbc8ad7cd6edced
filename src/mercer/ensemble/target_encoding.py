"""Categories with more levels than a batch or a cell can show get their targets' means."""

from dataclasses import replace

import numpy as np

from mercer.ensemble.additive import fit_trends
from mercer.kernel_learning.configs import WIDEST_TREND
from mercer.kernel_learning.segments import MAX_LEVELS
from mercer.kernel_learning.training_set import Layout, Lesson
from mercer.model.ensemble import TargetEncoding, trend_scores
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.folds import folds_of_units

_N_FOLDS = 10
_MIN_TARGETS, _MAX_MEANS = 4, 40
_ROWS_PER_COLUMN = 50
_MIN_RECURRING_SHARE = 0.1


def _shrunk_means(codes: Indices, n_codes: int, target: Floats, weights: Floats) -> Floats:
    """Shrink each level's mean toward the overall one, as far as the noise within levels asks."""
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


def _unexplained(lesson: Lesson, layout: Layout) -> Floats:
    """Return the targets less the other columns' trend, which would be noise in the means."""
    others = np.flatnonzero(layout.n_levels <= MAX_LEVELS)
    if not 0 < len(others) <= min(WIDEST_TREND, len(lesson) // _ROWS_PER_COLUMN):
        return lesson.targets
    lesson = replace(lesson, X=lesson.X[:, others])
    trends = fit_trends(lesson, Layout(layout.sources[others], layout.n_levels[others]))
    return lesson.targets - trend_scores(trends, lesson.X, lesson.targets.shape[1]).T


def _recurs(codes: Floats, folds: Indices) -> bool:
    """Say whether levels span folds. A column that names the groups has no means to learn from."""
    is_known = codes >= 0
    levels = codes[is_known].astype(np.int64)
    n_folds = np.bincount(np.unique(levels * _N_FOLDS + folds[is_known]) // _N_FOLDS)
    return bool(np.count_nonzero(n_folds[levels] > 1) > _MIN_RECURRING_SHARE * len(levels))


def with_level_means(
    lesson: Lesson, layout: Layout, random: np.random.Generator, earlier: Indices | None = None
) -> tuple[Lesson, Layout, tuple[TargetEncoding, ...]]:
    """Append the means. A training row gets those of other folds, so its target is not in them.

    In a series, those come from the ``earlier`` rows alone, since the later ones are to judge.
    """
    columns = np.flatnonzero(layout.n_levels > MAX_LEVELS)
    if not len(columns):
        return lesson, layout, ()
    units = np.arange(len(lesson)) if lesson.blocks is None else lesson.blocks
    folds = folds_of_units(units, _N_FOLDS, random)
    columns = columns[[_recurs(lesson.X[:, column], folds) for column in columns]]
    weights = lesson.weights
    if earlier is not None:
        is_earlier = np.isin(np.arange(len(lesson)), earlier)
        folds = np.where(is_earlier, folds, _N_FOLDS)
        weights = np.where(is_earlier, weights, 0)
    n_targets = max(_MIN_TARGETS, _MAX_MEANS // max(1, len(columns)))
    strongest = np.argsort(-lesson.targets.var(axis=0), kind="stable")[:n_targets]
    tables, added = [], []
    for target in _unexplained(lesson, layout).T[strongest]:
        for column in columns.tolist():
            n_codes = layout.n_levels[column] + 1
            codes = lesson.X[:, column].astype(np.int64) % n_codes
            tables.append(
                TargetEncoding(column, _shrunk_means(codes, n_codes, target, lesson.weights))
            )
            added.append(np.empty(len(lesson)))
            for fold in np.unique(folds):
                is_own = folds == fold
                means = _shrunk_means(codes, n_codes, target, np.where(is_own, 0, weights))
                added[-1][is_own] = means[codes[is_own]]
            target = target - added[-1]
    sources = layout.sources.max() + 1 + np.arange(len(added))
    layout = Layout(np.append(layout.sources, sources), np.pad(layout.n_levels, (0, len(added))))
    return replace(lesson, X=np.column_stack([lesson.X, *added])), layout, tuple(tables)
