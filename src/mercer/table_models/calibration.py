"""Fits a model's novelty scores and prediction intervals to its held-out rows."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import check_consistent_length, column_or_1d

from mercer.estimators.common.inputs import check_weights
from mercer.estimators.ensemble import power_of
from mercer.model.ensemble import Ensemble
from mercer.runtime.arrays import Floats, Indices, Rows, dense
from mercer.runtime.cluster import connected, is_distributed
from mercer.runtime.pairing import check_pairing
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.table_models.pipeline import TablePipeline
from mercer.tables.cluster_sample import ClusterRows, sample_cluster_rows
from mercer.tables.dataset import Dataset, ValidatedFit
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.reading import checked_targets
from mercer.tables.schema.messages import listed
from mercer.tables.wrapped import is_linear, kernel_of, take_rows
from mercer.uncertainty import variance
from mercer.uncertainty.bounds import BitPatterns, Ranges
from mercer.uncertainty.conformal import Intervals, bounds_of
from mercer.uncertainty.interval_fit import Process, ValidatedRows, fit_intervals
from mercer.uncertainty.neighbours import Neighbourhood, Novelty
from mercer.uncertainty.new_values import CHANCE_DEVIATIONS, KnownCategories, WholeNumbers
from mercer.uncertainty.variance import KernelVariance

MAX_ROWS = 20_000
"""Of the held-out rows, and again of the training rows. More would change little."""
_MAX_CLASSES = 30


def subsample(count: int) -> Indices:
    """Return up to ``MAX_ROWS`` random positions, ascending."""
    return np.sort(np.random.default_rng(0).permutation(count)[:MAX_ROWS])


def novelty_of(estimator: Any, neighbourhood: Neighbourhood | None, X: Rows) -> Novelty:
    """Return the novelty of preprocessed rows. Without a neighbourhood, it is 0."""
    points = estimator.model_.embedding(X)
    if neighbourhood is None:
        return Novelty(X, points, np.zeros(X.shape[0]), np.zeros(X.shape[0]))
    return neighbourhood.novelty_of(X, points)


def unfamiliar_rows(
    preprocessor: Preprocessor,
    estimator: Any,
    neighbourhood: Neighbourhood,
    X: Any,
    checks: bool = True,
) -> Floats:
    """Return True for each raw row that is novel, or has a blank that is imputed."""
    rows = preprocessor.transform(X, checks)
    with computing():
        is_novel = novelty_of(estimator, neighbourhood, rows).scores > 0
    return is_novel | preprocessor.has_blanks(X)


def _column_importances(pipeline: TablePipeline, X: Floats, targets: Floats) -> Floats:
    """Return each feature's share of the distances or, if larger, of a target's variance.

    A learnt kernel may give most of its distances to one column's fine detail.
    """
    variances = X.var(axis=0)
    products = (targets - targets.mean(axis=0)).T @ (X - X.mean(axis=0)) / len(X)
    squared_correlations = products**2 / (np.outer(targets.var(axis=0), variances) + 1e-300)
    explained = squared_correlations.max(axis=0) - CHANCE_DEVIATIONS**2 / len(X)
    variances = pipeline.estimator_.model_.column_variances(X)
    return np.maximum(variances / (variances.sum() or 1), explained)


def neighbourhood_of(
    dataset: Dataset, pipeline: TablePipeline, held_out: Indices
) -> tuple[Neighbourhood | None, Novelty]:
    """Return the neighbourhood of the training rows, and the novelty of the held-out ones."""
    training = np.flatnonzero(dataset.weights)
    rows = np.union1d(training[subsample(len(training))], held_out)
    X = pipeline.preprocessor_.for_training(take_rows(dataset.encoded, rows))
    points, own = pipeline.estimator_.model_.embedding(X), rows.searchsorted(held_out)
    if points is None:
        return None, novelty_of(pipeline.estimator_, None, X[own])
    if not sparse.issparse(points):
        X = dense(X)
    dependence = dataset.dependence.subset(rows)
    schema, scaling = pipeline.preprocessor_.schema, pipeline.preprocessor_.features
    assert scaling is not None
    ranges, bits, whole_numbers = Ranges.none(), None, None
    targets, importances = dataset.targets[rows], np.zeros(X.shape[1])
    if not sparse.issparse(X):
        roles = np.array([feature.role for feature in schema.features])
        importances = _column_importances(pipeline, X, targets)
        ranges = Ranges.fit(X, np.where(roles == "code", 0.0, importances), dependence.times)
        bits = BitPatterns.fit(X, is_number=roles == "number")
        whole_numbers = WholeNumbers.fit(X, np.where(roles == "number", importances, 0.0), scaling)
    if dataset.has_classes:
        targets = (targets == np.unique(targets)[:_MAX_CLASSES]).astype(float)
    categories = KnownCategories.fit(X, targets, importances, schema, scaling)
    neighbourhood, distances = Neighbourhood.fit(points, dependence, own, ranges, bits)
    neighbourhood = replace(neighbourhood, categories=categories, wholes=whole_numbers)
    novelty_scores = neighbourhood.novelty_scores(X[own], distances)
    return neighbourhood, Novelty(X[own], points[own], distances, novelty_scores)


def _validated_rows(dataset: Dataset, fit: ValidatedFit) -> tuple[Indices, Floats]:
    """Return some rows that were predicted without themselves, and those predictions."""
    rows, predictions = fit.held_out_rows, fit.predictions
    stacked = fit.estimator.fitted_.stacked
    if stacked is not None and len(rows) < MAX_ROWS // 2:
        rows, predictions = stacked.rows, fit.preprocessor.in_units(stacked.scores)
    kept = np.flatnonzero(dataset.weights[rows])
    kept = kept[subsample(len(kept))]
    return rows[kept], predictions.reshape(len(rows), -1)[kept]


def _process(
    dataset: Dataset, pipeline: TablePipeline, target: Floats, rows: Indices
) -> Process | None:
    """Return a Gaussian process of the training rows, if they are few and independent."""
    dependence, estimator = dataset.dependence, pipeline.estimator_
    training = np.flatnonzero(dataset.weights)
    groups, firsts = np.unique(dependence.groups[training], return_index=True)
    if len(groups) > variance.MAX_ROWS or dependence.has_groups or dependence.times is not None:
        return None
    X = pipeline.preprocessor_.for_training(take_rows(dataset.encoded, training[firsts]))
    points = estimator.model_.embedding(X)
    if points is None or sparse.issparse(points):
        return None
    alpha, target = getattr(estimator, "alpha", None), target[training[firsts]]
    if is_linear(estimator) and isinstance(alpha, Real):
        process = KernelVariance.of_ridge(points, target, float(alpha))
    else:
        process = KernelVariance.likeliest(points, target)
    own = groups.searchsorted(dependence.groups[rows])
    return Process(process, *(each[own] for each in process.left_out(target)))


def _bounds(dataset: Dataset, target: Floats, lower_bound: float) -> tuple[float, float]:
    low, high = -np.inf, np.inf
    if dataset.config.clean and dataset.dependence.times is None:
        low, high = bounds_of(target[dataset.weights > 0])
    return max(low, lower_bound), high


def intervals_of(
    dataset: Dataset, fit: ValidatedFit, pipeline: TablePipeline, resources: Resources
) -> tuple[Neighbourhood | None, list[Intervals]]:
    """Return a regressor's neighbourhood, and each target's intervals."""
    rows, predictions = _validated_rows(dataset, fit)
    neighbourhood, novelty = neighbourhood_of(dataset, pipeline, rows)
    estimator, preprocessor = pipeline.estimator_, pipeline.preprocessor_
    dependence = dataset.dependence.subset(rows)
    # In a series, the columns would only tell which weeks happened to go badly.
    has_columns = novelty.points is not None and dependence.times is None
    has_log_link = getattr(estimator.model_, "has_log_link", False)
    validated = ValidatedRows(
        novelty,
        weights=dataset.weights[rows],
        dependence=dependence,
        is_held_out=np.isin(rows, fit.held_out_rows),
        n_levels=np.array([feature.n_levels for feature in preprocessor.schema.features]),
        noise_features=np.arange(novelty.rows.shape[1] * has_columns),
        power=power_of(estimator.loss, estimator.power) if has_log_link else 0.0,
        levels_off=isinstance(estimator.model_, Ensemble) or kernel_of(estimator).decays,
    )
    # A model of several quantiles has that many predictions of one target.
    targets = np.broadcast_to(dataset.targets, (len(dataset.y), predictions.shape[1]))
    lowest = 0.0 if has_log_link else preprocessor.lower_bounds
    lower_bounds = np.broadcast_to(-np.inf if lowest is None else lowest, predictions.shape[1])
    found = []
    for column, target, lower_bound in zip(predictions.T, targets.T, lower_bounds, strict=True):
        bounds = _bounds(dataset, target, float(lower_bound))
        process = _process(dataset, pipeline, target, rows)
        found.append(fit_intervals(validated, column, target[rows], bounds, process, resources))
    return neighbourhood, found


def calibration_rows(
    pipeline: TablePipeline, X: Any, y: Any, sample_weight: Any
) -> tuple[Any, Floats, Floats]:
    """Return the user's rows that have weight, with a column for each target or classes' codes."""
    if is_distributed(X):
        with connected(X):
            random = np.random.RandomState(0)
            draw = partial(ClusterRows.with_sample, has_classes=False, random=random, factor=1)
            _, (X, y, sample_weight) = sample_cluster_rows(draw, X, y, sample_weight)
    check_pairing(X=X, y=y, sample_weight=sample_weight)
    y = np.asarray(y)
    check_consistent_length(X, y)
    weights = check_weights(sample_weight, len(y))
    if not weights.all():
        rows = np.flatnonzero(weights)
        X = take_rows(X.tocsr() if sparse.issparse(X) else X, rows)
        y, weights = y[rows], weights[rows]
    if is_classifier(pipeline):
        return X, _codes(pipeline.classes_, column_or_1d(y)), weights
    y = checked_targets(pipeline.estimator_, y, pipeline.config).reshape(len(y), -1)
    n_targets = len(pipeline.estimator_.model_.intercept)
    if pipeline.estimator_.sorts_scores:
        y = y.repeat(n_targets, axis=1)
    if y.shape[1] != n_targets:
        raise ValueError(f"y has {y.shape[1]} columns, but the model has {n_targets} targets.")
    return X, y, weights


def _codes(classes: Any, labels: Any) -> Indices:
    codes = {label: code for code, label in enumerate(classes.tolist())}
    if unknown := [label for label in dict.fromkeys(labels.tolist()) if label not in codes]:
        raise ValueError(f"y has labels that are not among the model's classes: {listed(unknown)}.")
    return np.array([codes[label] for label in labels.tolist()])
