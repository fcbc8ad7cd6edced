"""Probabilities for a classifier that has none of its own: Platt scaling of out-of-fold scores."""

from collections.abc import Callable

import numpy as np

from mercer.formulations.formulation import Settings
from mercer.formulations.training import TrainingSet
from mercer.model.link import Link, Scheme
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.cluster import is_distributed
from mercer.runtime.partitions import count_weighted, sample_rows, take, without_rows
from mercer.solvers.folds import N_FOLDS, stratified_folds
from mercer.solvers.sigmoid import fit_sigmoid

FoldScorer = Callable[[Floats, Indices], Floats]
"""Fits with these weights, and scores these training rows."""

_MAX_CLUSTER_ROWS = 100_000
_MIN_ROWS_PER_CLASS = 1000


def _calibration_rows(training: TrainingSet, settings: Settings) -> tuple[Indices, Floats]:
    """Return the rows with weight and their weights, or on a cluster a reweighted sample."""
    codes, weights = training.y, training.weights
    if not is_distributed(weights):
        return weights.nonzero()[0], weights[weights > 0]
    random = settings.random()
    size = max(_MAX_CLUSTER_ROWS // len(training.classes), _MIN_ROWS_PER_CLASS)
    samples = []
    inverse_rates = []
    for code in range(len(training.classes)):
        own_weights = weights * (codes == code)
        samples.append(sample_rows(own_weights, size, random))
        inverse_rates.append(count_weighted(own_weights) / max(1, len(samples[-1])))
    rows = np.sort(np.concatenate(samples))
    return rows, take(weights, rows) * np.take(inverse_rates, take(codes, rows))


def fit_sigmoids(
    training: TrainingSet,
    settings: Settings,
    signs_of: Callable[[Indices], Floats],
    score_fold: FoldScorer,
    n_paired: int = 2,
) -> Floats:
    """Return (slope, offset) pairs, of shape (n_scores, 2). ``signs_of`` maps codes to targets."""
    rows, weights = _calibration_rows(training, settings)
    codes = take(training.y, rows)
    signs = signs_of(codes)
    scores = np.empty_like(signs)
    # Holding out one of its few rows would change a rare class too much, so all are trained on.
    is_rare = np.bincount(codes)[codes] < N_FOLDS
    if is_rare.any():
        scores[:, is_rare] = score_fold(training.weights, rows[is_rare])
    in_folds = np.flatnonzero(~is_rare)
    ranks = settings.random().random_sample(len(in_folds))
    for fold in stratified_folds(codes[in_folds], ranks):
        held_out = rows[in_folds[fold]]
        scores[:, in_folds[fold]] = score_fold(without_rows(training.weights, held_out), held_out)
    problems = zip(scores, signs > 0, strict=True)
    return np.array([fit_sigmoid(*problem, weights, n_paired) for problem in problems])


def link_of(training: TrainingSet, scheme: Scheme, sigmoids: Floats | None) -> Link:
    """Return the link, and warn if its probabilities ignore the scores."""
    is_present = training.classes.is_present
    is_flat = sigmoids is not None and is_present.sum() > 1 and not sigmoids[:, 0].any()
    if is_flat and not training.monitor.limit_reached:
        training.advice.append(
            "Out of fold, the scores say nothing about the classes, so every row gets the same "
            "probabilities. Scale the features, or try other parameters or another kernel."
        )
    return Link(scheme, is_present, sigmoids)
