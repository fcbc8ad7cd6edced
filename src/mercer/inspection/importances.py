"""Permutation importances of the user's columns."""

from typing import Any

import numpy as np

from mercer.model.model import Model
from mercer.runtime.arrays import Floats, Indices, Rows, dense
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.tables.preprocessor import Preprocessor

_MAX_SHUFFLED_COLUMNS = 60
_PREDICTED_ROWS = 6000
_MAX_ROWS = 500
_WIDEST_SHUFFLED_ROWS = 2000


def _shuffled(
    model: Model, X: Floats, sources: Indices, estimates: Floats, resources: Resources
) -> Floats:
    """Return each source's importance. Only the largest ``estimates`` are checked by shuffling."""
    chosen = np.argsort(-estimates, kind="stable")[:_MAX_SHUFFLED_COLUMNS]
    chosen = chosen[estimates[chosen] > 0]
    if not len(chosen):
        return estimates
    X = X[: _PREDICTED_ROWS // len(chosen)]
    shuffled = np.tile(X, (len(chosen) + 1, 1, 1))
    for version, source in zip(shuffled[1:], chosen, strict=True):
        version[:, sources == source] = np.roll(X[:, sources == source], 1, axis=0)
    with computing():
        scores = model.predict(shuffled.reshape(-1, model.width), resources).reshape(
            len(shuffled), -1
        )
    changes = ((scores[1:] - scores[0]) ** 2).mean(axis=1)
    importances = estimates * np.median(changes / estimates[chosen])
    importances[chosen] = changes
    return importances


def _sample(n_rows: int) -> Indices:
    return np.random.default_rng(0).permutation(n_rows)[:_MAX_ROWS]


def _scaled_variances(preprocessor: Preprocessor | None) -> Floats | float:
    """Return the preprocessed columns' variances: 1, or p (1 - p) for a column of 0s and 1s."""
    if preprocessor is None or preprocessor.features is None:
        return 1.0
    mean = preprocessor.features.fill
    is_flag = (preprocessor.features.factor == 1) & (mean > 0) & (mean < 1)
    return np.where(is_flag, mean * (1 - mean), 1.0)


def _importances(
    model: Model,
    preprocessor: Preprocessor | None,
    X: Rows | None,
    sources: Indices,
    resources: Resources,
) -> Floats:
    weights = model.linear_weights()
    squares = np.ones(model.width) if weights is None else (dense(weights) ** 2).sum(axis=0)
    vectors = getattr(model, "vectors", None)
    if X is None and vectors is not None and vectors.shape[0] > 1:
        X = vectors
    if X is None or (model.width > _WIDEST_SHUFFLED_ROWS and weights is not None):
        return np.bincount(sources, squares * _scaled_variances(preprocessor))
    X = dense(X[_sample(X.shape[0])])[:, : model.width].astype(float)
    estimates = np.bincount(sources, squares * model.column_variances(X))
    return _shuffled(model, X, sources, estimates, resources)


def shuffle_importances(
    estimator: Any, preprocessor: Preprocessor | None, resources: Resources, X: Rows | None = None
) -> Floats:
    """Return the mean squared change of the scores as each column is shuffled, as shares of 1.

    The rows are the preprocessed X, or else those that the model holds. With neither, or on very
    wide rows, the shares are of its squared weights. A constant model has zeros.
    """
    model = estimator.model_
    sources, n_inputs = np.arange(model.width), model.width
    if preprocessor is not None:
        sources = np.array([feature.source for feature in preprocessor.schema.features])
        n_inputs = preprocessor.schema.n_inputs
    importances = _importances(model, preprocessor, X, sources, resources)
    importances = np.pad(importances, (0, n_inputs - len(importances)))
    return importances / (importances.sum() or 1)
