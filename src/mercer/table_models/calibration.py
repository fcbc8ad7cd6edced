"""Fits a model's novelty scores and prediction intervals to its held-out rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import check_consistent_length, column_or_1d

from mercer.estimators.common.inputs import check_weights
from mercer.runtime.arrays import Floats, Indices, Rows, dense
from mercer.runtime.cluster import connected, is_distributed
from mercer.runtime.pairing import check_pairing
from mercer.runtime.resources import Resources
from mercer.table_models.pipeline import TablePipeline
from mercer.tables.cluster_sample import ClusterRows, sample_cluster_rows
from mercer.tables.dataset import Dataset
from mercer.tables.reading import checked_targets
from mercer.tables.schema.messages import listed
from mercer.tables.wrapped import take_rows
from mercer.uncertainty.bounds import BitPatterns, Ranges
from mercer.uncertainty.conformal import Intervals, bounds_of
from mercer.uncertainty.neighbours import Neighbourhood, Novelty
from mercer.uncertainty.new_values import CHANCE_DEVIATIONS, KnownCategories, WholeNumbers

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
        return Novelty(points, np.zeros(X.shape[0]), np.zeros(X.shape[0]))
    return neighbourhood.novelty_of(X, points)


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
    return neighbourhood, Novelty(points[own], distances, novelty_scores)


def intervals_of(
    dataset: Dataset,
    pipeline: TablePipeline,
    held_out: Indices,
    novelty: Novelty,
    predictions: Floats,
    resources: Resources,
) -> list[Intervals]:
    """Return each target's intervals, given the predictions of the held-out rows."""
    fitted = pipeline.preprocessor_.lower_bounds
    predictions = predictions.reshape(len(held_out), -1)
    # A model of several quantiles has that many predictions of one target.
    targets = np.broadcast_to(dataset.targets, (len(dataset.y), predictions.shape[1]))
    lower_bounds = np.broadcast_to(-np.inf if fitted is None else fitted, predictions.shape[1])
    found = []
    for column, target, lower_bound in zip(predictions.T, targets.T, lower_bounds, strict=True):
        low, high = -np.inf, np.inf
        if dataset.config.clean and dataset.dependence.times is None:
            low, high = bounds_of(target[dataset.weights > 0])
        intervals = Intervals.fit(
            novelty,
            column,
            target[held_out],
            weights=dataset.weights[held_out],
            dependence=dataset.dependence.subset(held_out),
            bounds=(max(low, float(lower_bound)), high),
            resources=resources,
        )
        found.append(intervals)
    return found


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
