"""How much a fitted model rests on each of the user's columns."""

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
    model: Model, X: Floats, sources: Indices, guesses: Floats, resources: Resources
) -> Floats:
    """Shuffle the sources with the largest guesses. The many others share by their guesses."""
    chosen = np.argsort(-guesses, kind="stable")[:_MAX_SHUFFLED_COLUMNS]
    chosen = chosen[guesses[chosen] > 0]
    if not len(chosen):
        return guesses
    X = X[: _PREDICTED_ROWS // len(chosen)]
    copies = np.tile(X, (len(chosen) + 1, 1, 1))
    for copy, source in zip(copies[1:], chosen, strict=True):
        copy[:, sources == source] = np.roll(X[:, sources == source], 1, axis=0)
    with computing():
        scores = model.predict(copies.reshape(-1, model.width), resources).reshape(len(copies), -1)
    moves = ((scores[1:] - scores[0]) ** 2).mean(axis=1)
    importances = guesses * np.median(moves / guesses[chosen])
    importances[chosen] = moves
    return importances


def _sample(n_rows: int) -> Indices:
    return np.random.default_rng(0).permutation(n_rows)[:_MAX_ROWS]


def _scaled_variances(preprocessor: Preprocessor | None) -> Floats | float:
    """A standardised column's is 1. A column of 0s and 1s keeps its own, which its mean tells."""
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
    guesses = np.bincount(sources, squares * model.column_variances(X))
    return _shuffled(model, X, sources, guesses, resources)


def shuffle_importances(
    estimator: Any, preprocessor: Preprocessor | None, resources: Resources, X: Rows | None = None
) -> Floats:
    """Return the mean squared move of the scores when each column is shuffled, as shares of 1.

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
